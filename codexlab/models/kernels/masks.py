"""transformers asks the device whether a batch is padded or packed, which makes the host wait. We know already."""

import contextlib
from collections.abc import Iterator
from typing import Any

from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS


@contextlib.contextmanager
def known_padding(is_padded: bool) -> Iterator[None]:
    """Tell transformers whether the batch is padded. Pass the model a mask even so, or it looks for packing."""
    original = ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    overrides = {"allow_is_causal_skip": False} if is_padded else {"attention_mask": None}

    def make_mask(*arguments: Any, **options: Any) -> Any:
        return original(*arguments, **(options | overrides))

    ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = make_mask
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
