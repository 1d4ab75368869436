"""transformers asks the device whether a batch is padded or packed, which makes the host wait. We know already."""

import contextlib
from collections.abc import Iterator
from typing import Any

from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS


@contextlib.contextmanager
def known_padding(is_padded: bool) -> Iterator[None]:
    """The model must be given a mask even so, or it looks for packed sequences."""
    usual = ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    known = {"allow_is_causal_skip": False} if is_padded else {"attention_mask": None}

    def mask(*arguments: Any, **options: Any) -> Any:
        return usual(*arguments, **options | known)

    ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = mask
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
