"""Recognises that a device has run out of memory, and says what to do about it."""

import contextlib
import gc
from collections.abc import Iterator

import torch

from codexlab.io.errors import CodexlabError


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)  # the second is a CPU's


def free_cached_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def out_of_memory_error(has_tried_checkpointing: bool = True) -> CodexlabError:
    first_advice = "" if has_tried_checkpointing else "--gradient_checkpointing, "
    return CodexlabError(
        f"The device is out of memory. Try {first_advice}a lower --context_length, --lora.rank 16, "
        "--lora.quantize nf4, or more devices with the launcher config fsdp2. Any checkpoint is intact."
    )


@contextlib.contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    """Wrap work whose memory no smaller micro-batch would lower, such as loading a model or updating its weights."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise out_of_memory_error() from None
        raise
