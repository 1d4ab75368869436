"""Changes that are made in place, once a model is loaded, to make it faster or more exact."""

import ctypes
import functools
from collections.abc import Iterable
from typing import Any

import torch

from codexlab.models.kernels.cpu_linears import fastest_forwards, int8_forwards
from codexlab.models.kernels.matmul import matmul_in_fp32, pad_vocabulary
from codexlab.models.kernels.rms_norm import fused_forwards

_UNFUSED_GELUS = ("NewGELUActivation", "FastGELUActivation")
# Options of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def fuse_gelus(model: Any) -> None:
    """Use torch's GELU. GPT-2 and GPT-Neo spell it out in several operations, each with a result to store."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ in _UNFUSED_GELUS:
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))


def use_fp32_logits(model: Any) -> None:
    """Make a bf16 model give fp32 logits. Afterwards the model cannot be trained or moved.

    bf16 keeps 8 bits, so it rounds large logits by more than they differ.
    """
    head = model.get_output_embeddings()
    is_plain_linear = type(head) is torch.nn.Linear
    if not is_plain_linear or head.weight.dtype == torch.float32:
        return
    weight = head.weight.detach()
    dtype = torch.float32 if weight.is_cpu else weight.dtype
    head.forward = functools.partial(_fp32_logits, pad_vocabulary(weight, dtype), len(weight), head.bias)


def _fp32_logits(
    padded_weight: torch.Tensor, vocabulary: int, bias: torch.Tensor | None, hidden: torch.Tensor
) -> torch.Tensor:
    padded_logits = matmul_in_fp32(hidden.flatten(0, -2), padded_weight.T)
    logits = padded_logits.view(*hidden.shape[:-1], -1)[..., :vocabulary]
    if bias is not None:
        logits = logits + bias
    return logits


def fuse_for_sampling(model: Any, uses_int8: bool = False) -> list[Any]:
    """Give the norms, and on a CPU the linear layers, faster forward passes. Return the layers, for `unfuse`.

    Until then, the model cannot be trained, moved or copied.
    """
    forwards = fused_forwards(model)
    if model.device.type == "cpu":
        forwards |= int8_forwards(model) if uses_int8 else fastest_forwards(model)
    for layer, forward in forwards.items():
        layer.forward = forward
    return list(forwards)


def unfuse(layers: Iterable[Any]) -> None:
    """Give the layers their own forward passes back, which frees any copies of their weights."""
    for layer in layers:
        del layer.forward


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the rest of the process. With another C library this does nothing.

    By default glibc hands large blocks back to the kernel, so every step faults its tensors' pages in anew.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never trim
