"""Changes that are made in place, once a model is loaded, to make it faster or more exact."""

import ctypes
import functools
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from codexlab.models.kernels.matmul import matmul_in_fp32, pad_vocabulary

_UNFUSED_GELUS = ("NewGELUActivation", "FastGELUActivation")
_MAX_PARAMETERS_TO_PACK = 10**9  # the packed weights are a second copy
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


def pack_weights(model: Any, batch_size: int) -> None:
    """Store the weights in oneDNN's layout. Until they are unpacked, the model cannot be trained, moved or copied.

    On a CPU, every matmul first rearranges its weights. Doing that once saves the most when the batch is small.
    """
    onednn = torch.ops.mkldnn
    has_operators = hasattr(onednn, "_reorder_linear_weight") and hasattr(onednn, "_linear_pointwise")
    if not has_operators or model.dtype != torch.float32 or model.num_parameters() > _MAX_PARAMETERS_TO_PACK:
        return
    for module in model.modules():
        if type(module) not in (torch.nn.Linear, Conv1D):
            continue
        weight = module.weight.detach()
        if type(module) is Conv1D:
            weight = weight.T.contiguous()
        packed = onednn._reorder_linear_weight(weight, batch_size)
        module.forward = functools.partial(_packed_linear, packed, module.bias)


def unpack_weights(model: Any) -> None:
    """Undo `pack_weights`, and free the packed copies."""
    for module in model.modules():
        if getattr(module.forward, "func", None) is _packed_linear:
            del module.forward


def _packed_linear(packed: torch.Tensor, bias: torch.Tensor | None, features: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(features, packed, bias, "none", [], "")


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the rest of the process. With another C library this does nothing.

    By default glibc hands large blocks back to the kernel, so every step faults its tensors' pages in anew.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never trim
