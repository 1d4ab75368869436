"""Large fp32 matmuls on a CPU go to oneDNN. torch's default, MKL, is a quarter slower on AMD's processors."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import torch

FEWEST_WEIGHTS = 2**16  # below that, the call costs more than it saves
_ALIGNMENT = 64
_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def suits_onednn(features: torch.Tensor, weight: torch.Tensor) -> bool:
    is_plain = features.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _LINEAR is not None and weight.is_cpu and is_plain and weight.numel() >= FEWEST_WEIGHTS


def matmul(features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """As `functional.linear`, with no gradient."""
    if _LINEAR is None or not suits_onednn(features, weight):
        return torch.nn.functional.linear(features, weight, bias)
    result: torch.Tensor = _LINEAR(features, weight, bias, "none", [], "")
    return result


def product_in_fp32(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Of matrices or batches of them, not rounded to their own precision."""
    if left.is_cuda and left.dtype != torch.float32:
        return (torch.bmm if left.dim() == 3 else torch.mm)(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()


def aligned(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """With rows of zeros added. A GPU's fast kernels need aligned sizes, and a vocabulary may be odd, as 50,281 is."""
    missing = -len(weight) % _ALIGNMENT
    return torch.nn.functional.pad(weight.to(dtype), (0, 0, 0, missing)) if missing else weight.to(dtype)


@contextlib.contextmanager
def allowing_tf32(is_wanted: bool) -> Iterator[None]:
    """On a GPU, fp32 matmuls may round their inputs to 10 bits of mantissa and use the tensor cores."""
    if not is_wanted:
        yield
        return
    settings = torch.backends.cuda.matmul
    usual = settings.allow_tf32
    settings.allow_tf32 = True
    try:
        yield
    finally:
        settings.allow_tf32 = usual


def linear_layer(layer: Any, features: torch.Tensor) -> Any:
    """The forward pass of torch's Linear, or of GPT-2's Conv1D, which holds its weight transposed."""
    weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
    if not (suits_onednn(features, weight) and features.numel()):
        return type(layer).forward(layer, features)
    return _Linear.apply(features, weight, layer.bias)  # type: ignore[no-untyped-call]


class _Linear(torch.autograd.Function):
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
            weight_gradient = rows.T @ inputs if weight.is_contiguous() else (inputs.T @ rows).T
        return matmul(gradient, weight.T), weight_gradient, rows.sum(0) if ctx.needs_input_grad[2] else None


@functools.cache
def matmul_rate(
    device: torch.device, dtype: torch.dtype, side: int | None = None, repeats: int = 3, any_library: bool = True
) -> float:
    """Operations a second: the best of several large matmuls, by each library that torch has or by its default."""
    on_cpu = device.type == "cpu"
    side = side or (512 if on_cpu else 8192)
    matrix = torch.linspace(-1, 1, side * side, device=device).view(side, side).to(dtype)
    has_second_library = any_library and on_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available()
    seconds = []
    for operand in [matrix, *([matrix.to_mkldnn()] if has_second_library else [])] * repeats:
        began = time.perf_counter()
        torch.nn.functional.linear(operand, operand)
        torch.get_device_module(device.type).synchronize()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)
