"""Linear layers for sampling on a CPU, which multiply 8-bit integers.

A few of a model's features are far larger than the rest, and rounding a row by their scale would wipe the rest out. So
the inputs and the weights are first given the same rotation, as in QuaRot (Ashkboos et al. 2024). That spreads a large
feature over its block, and leaves the product as it was.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from codexlab.io.errors import require
from codexlab.models.kernels import c_compiler

_LARGEST_BLOCK = 128
_ZERO_LEVEL = 128
_FULL_REACH = 127
_SAFE_REACH = 64  # two products of 255 and 64 still fit in 16 bits
_ROWS = 100  # a usual batch


class Int8Linear:
    """A forward pass with no gradient, for a weight of shape [output, input]."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        outputs, inputs = weight.shape
        self._library = c_compiler.compiled("int8_rows", BLOCK=math.gcd(inputs, _LARGEST_BLOCK))
        has_onednn = hasattr(torch.ops.onednn, "qlinear_prepack")
        require(self._library and has_onednn, "precision int8 needs a C compiler, and a torch with oneDNN.")

        levels, scales = self._rounded(weight, _SAFE_REACH if _sums_overflow() else _FULL_REACH)
        signed_levels = (levels ^ _ZERO_LEVEL).view(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(signed_levels, [_ROWS, inputs])
        self._scales = scales[:, 0]
        self._zero_points = torch.zeros(outputs, dtype=torch.long)
        self._bias = bias

    def __call__(self, features: Tensor) -> Tensor:
        levels, row_scales = self._rounded(features.reshape(-1, features.shape[-1]), _FULL_REACH)
        # oneDNN takes one scale for all the inputs, so the rows' own are applied afterwards.
        inputs = (levels, 1.0, _ZERO_LEVEL)
        weights = (self._packed, self._scales, self._zero_points, None)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(*inputs, *weights, 1.0, 0, torch.float32, "none", [], "")
        outputs *= row_scales
        if self._bias is not None:
            outputs += self._bias
        return outputs.view(*features.shape[:-1], -1)

    def _rounded(self, rows: Tensor, reach: int) -> tuple[Tensor, Tensor]:
        """Return the rotated rows as levels within `reach` of the zero level, and a column of their scales."""
        assert self._library
        rows = rows.contiguous()
        levels = torch.empty(rows.shape, dtype=torch.uint8)
        scales = torch.empty(len(rows), 1)
        c_compiler.call(self._library.int8_rows, (rows, levels, scales), (*rows.shape, reach))
        return levels, scales


@functools.cache
def _sums_overflow() -> bool:
    """Return whether oneDNN clips large products here. Without VNNI, it adds each pair of them in 16 bits."""
    width, largest_level = _LARGEST_BLOCK, _ZERO_LEVEL + _FULL_REACH
    levels = torch.full((_ROWS, width), largest_level, dtype=torch.uint8)
    weight = torch.full((width, width), _FULL_REACH, dtype=torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(weight, [_ROWS, width])
    weights = (packed, torch.ones(width), torch.zeros(width, dtype=torch.long), None)
    sums = torch.ops.onednn.qlinear_pointwise(levels, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], "")
    return bool((sums != width * largest_level * _FULL_REACH).any())


def has_int8_linears(model: Any) -> bool:
    return any(isinstance(module.forward, Int8Linear) for module in model.modules())
