"""Attention over one row of sequences that stand end to end, for a CPU.

transformers would hide them from one another with a mask, whose cost is the square of the whole row. Where it can, this
runs a kernel in C, since on AMD's processors torch's own reaches only a sixth of the speed of a matmul.
"""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from codexlab.models.kernels import c_compiler
from codexlab.models.kernels.attention_form import AttentionForm, causal_attention

_FEATURE_MULTIPLE = 32


class PackedAttention:
    """An `Attend` that takes each sequence by itself."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = list(lengths)
        self._starts = torch.tensor([0, *itertools.accumulate(lengths)])

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
        if self._suits_c(query, key, value, form):
            by_token = [tensor[0].transpose(0, 1).contiguous() for tensor in (query, key, value)]
            output: Tensor = _Kernel.apply(*by_token, self._starts, max(self._lengths), form.scale)  # type: ignore[no-untyped-call]
            return output[None]

        queries, keys, values = (tensor.split(self._lengths, dim=2) for tensor in (query, key, value))
        outputs = []
        for sequence_query, sequence_key, sequence_value in zip(queries, keys, values, strict=True):
            outputs.append(causal_attention(sequence_query, sequence_key, sequence_value, form).transpose(1, 2))
        return torch.cat(outputs, dim=1)

    def _suits_c(self, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> bool:
        if not form.is_plain_softmax or form.dropout or (form.window and form.window < max(self._lengths)):
            return False
        if {query.dtype, key.dtype, value.dtype} != {torch.float32} or torch.is_autocast_enabled("cpu"):
            return False
        batch, _, tokens, features = query.shape
        has_its_shapes = key.shape == value.shape and (batch, tokens, features) == (1, sum(self._lengths), key.shape[3])
        return has_its_shapes and features % _FEATURE_MULTIPLE == 0 and _library(features) is not None


def _library(features: int) -> ctypes.CDLL | None:
    return c_compiler.compiled("packed_attention", FEATURES=features)


class _Kernel(torch.autograd.Function):
    """The queries, keys, values and outputs are [token, head, feature]."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, starts: Tensor, longest: int, scale: float) -> Any:
        tokens, heads, features = query.shape
        ctx.library = _library(features)
        ctx.numbers = (len(starts) - 1, heads, key.shape[1], longest), (scale,)
        output, logsumexps = torch.zeros_like(query), query.new_empty(tokens, heads)
        c_compiler.call(ctx.library.forward, (query, key, value, starts, output, logsumexps), *ctx.numbers)
        ctx.save_for_backward(query, key, value, starts, output, logsumexps)
        return output

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        saved = ctx.saved_tensors
        query, key, *_ = saved
        query_gradient, key_gradient, value_gradient = gradients = [torch.zeros_like(query) for _ in range(3)]
        c_compiler.call(ctx.library.backward, (*saved, output_gradient.contiguous(), *gradients), *ctx.numbers)

        by_key_head = (len(key), key.shape[1], -1, key.shape[2])
        key_gradient = key_gradient.view(by_key_head).sum(dim=2)
        value_gradient = value_gradient.view(by_key_head).sum(dim=2)
        return query_gradient, key_gradient, value_gradient, None, None, None
