"""Changes that are made in place, once a model is loaded, to make it faster or more exact."""

import ctypes
import functools
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from codexlab.models.kernels.matmul import aligned, product_in_fp32

_UNFUSED_GELUS = ("NewGELUActivation", "FastGELUActivation")


def fuse_gelus(model: Any) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ in _UNFUSED_GELUS:
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))


def unround_logits(model: Any) -> None:
    """The model can no longer be trained or moved."""
    head = model.get_output_embeddings()
    is_plain = type(head) is torch.nn.Linear
    if is_plain and head.weight.dtype != torch.float32:
        weight = head.weight.detach()
        matrix = aligned(weight, torch.float32 if weight.is_cpu else weight.dtype)
        head.forward = functools.partial(_logits, matrix, len(weight), head.bias)


def _logits(matrix: torch.Tensor, vocabulary: int, bias: torch.Tensor | None, hidden: torch.Tensor) -> torch.Tensor:
    logits = product_in_fp32(hidden.flatten(0, -2), matrix.T).view(*hidden.shape[:-1], -1)[..., :vocabulary]
    return logits if bias is None else logits + bias


_MOST_PARAMETERS = 10**9  # the packed weights are a second copy


def pack_weights(model: Any, rows: int) -> None:
    """The model can no longer be trained, moved or copied."""
    operators = torch.ops.mkldnn
    has_operators = hasattr(operators, "_reorder_linear_weight") and hasattr(operators, "_linear_pointwise")
    if not has_operators or model.dtype != torch.float32 or model.num_parameters() > _MOST_PARAMETERS:
        return
    for module in model.modules():
        if type(module) in (torch.nn.Linear, Conv1D):
            weight = module.weight.detach()
            packed = operators._reorder_linear_weight(weight.T.contiguous() if type(module) is Conv1D else weight, rows)
            module.forward = functools.partial(_linear, packed, module.bias)


def _linear(packed: torch.Tensor, bias: torch.Tensor | None, features: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(features, packed, bias, "none", [], "")


_TRIM_THRESHOLD = -1
_MOST_MAPPINGS = -4


def keep_freed_memory() -> None:
    """For the rest of the process. With another C library it does nothing."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MOST_MAPPINGS, 0)
        set_option(_TRIM_THRESHOLD, -1)  # never
