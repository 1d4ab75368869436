"""Matrix multiplication: its precision, its library and its speed.

Large fp32 matmuls on a CPU go to oneDNN where it is faster than torch's default, MKL. Which one wins differs even
among AMD's processors, so they are timed.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import torch

from codexlab.models.kernels.choosing import Ways, fastest

FEWEST_WEIGHTS = 2**16  # below that, the call costs more than it saves
_ALIGNMENT = 64
_ONEDNN_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def suits_onednn(features: torch.Tensor, weight: torch.Tensor) -> bool:
    if _ONEDNN_LINEAR is None or not weight.is_cpu or weight.numel() < FEWEST_WEIGHTS:
        return False
    return features.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def matmul(features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Compute `functional.linear` with the fastest library. The result may have no gradient."""
    if suits_onednn(features, weight) and _is_onednn_faster():
        return onednn_linear(features, weight, bias)
    return torch.nn.functional.linear(features, weight, bias)


def onednn_linear(features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    assert _ONEDNN_LINEAR
    result: torch.Tensor = _ONEDNN_LINEAR(features, weight, bias, "none", [], "")
    return result


@functools.cache
def _is_onednn_faster() -> bool:
    """Time the three products that train a small model's linear layer."""

    def make_ways() -> Ways:
        inputs, weight, gradient = torch.ones(512, 768), torch.ones(2048, 768), torch.ones(512, 2048)
        operands = [(inputs, weight), (gradient, weight.T), (gradient.T, inputs.T)]
        return {
            "torch": lambda: [torch.nn.functional.linear(*pair) for pair in operands],
            "onednn": lambda: [onednn_linear(*pair) for pair in operands],
        }

    return fastest("training", make_ways) == "onednn"


def sum_of_outer_products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Compute `left.T @ right` with the fastest library. A weight's gradient is such a sum over the tokens."""
    return matmul(left.T, right.contiguous().T)


def matmul_in_fp32(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Multiply two matrices, or batches of them, without rounding the product to their own precision."""
    if left.is_cuda and left.dtype != torch.float32:
        multiply = torch.bmm if left.dim() == 3 else torch.mm
        return multiply(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()


def pad_vocabulary(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Cast a head's weight and add rows of zeros. A GPU's fast kernels need aligned sizes, which 50,281 is not."""
    weight = weight.to(dtype)
    missing_rows = -len(weight) % _ALIGNMENT
    if missing_rows:
        weight = torch.nn.functional.pad(weight, (0, 0, 0, missing_rows))
    return weight


@contextlib.contextmanager
def allowing_tf32(is_wanted: bool) -> Iterator[None]:
    """Let a GPU's fp32 matmuls round their inputs to 10 bits of mantissa and use the tensor cores."""
    if not is_wanted:
        yield
        return
    settings = torch.backends.cuda.matmul
    was_allowed = settings.allow_tf32
    settings.allow_tf32 = True
    try:
        yield
    finally:
        settings.allow_tf32 = was_allowed


def linear_layer(layer: Any, features: torch.Tensor) -> Any:
    """Run the forward pass of torch's Linear, or of GPT-2's Conv1D, which holds its weight transposed."""
    weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
    if not suits_onednn(features, weight) or features.numel() == 0 or not _is_onednn_faster():
        return type(layer).forward(layer, features)
    return _OneDnnLinear.apply(features, weight, layer.bias)  # type: ignore[no-untyped-call]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        ctx.save_for_backward(features if weight.requires_grad else None, weight)
        return matmul(features, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        features, weight = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        weight_gradient = None
        if features is not None:
            inputs = features.flatten(0, -2)
            # The gradient gets the weight's own layout in memory.
            if weight.is_contiguous():
                weight_gradient = sum_of_outer_products(rows, inputs)
            else:
                weight_gradient = sum_of_outer_products(inputs, rows).T
        features_gradient = matmul(gradient, weight.T)
        bias_gradient = rows.sum(0) if ctx.needs_input_grad[2] else None
        return features_gradient, weight_gradient, bias_gradient


@functools.cache
def measure_matmul_flops(
    device: torch.device, dtype: torch.dtype, side: int | None = None, repeats: int = 3, any_library: bool = True
) -> float:
    """Measure FLOP/s, as the best of several large matmuls. `any_library` tries oneDNN beside torch's default."""
    on_cpu = device.type == "cpu"
    side = side or (512 if on_cpu else 8192)
    matrix = torch.linspace(-1, 1, side * side, device=device).view(side, side).to(dtype)
    operands = [matrix]
    if any_library and on_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        operands.append(matrix.to_mkldnn())
    seconds = []
    for operand in operands * repeats:
        began = time.perf_counter()
        torch.nn.functional.linear(operand, operand)
        torch.get_device_module(device.type).synchronize()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)
