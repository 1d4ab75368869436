"""On a CPU, a matmul first rearranges its weights. Doing that once saves the most when rows are few."""

import functools
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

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
