"""A decode step's attention over a paged KV cache: chooses a kernel for each layer. Scores always stay in fp32."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from codexlab.models.kernels import c_attention
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.tiled_attention import TiledAttention
from codexlab.models.kernels.tiles import MASKED_SCORE, Bands, Tiles

# Takes the bands, the rows' positions, the queries, keys and values, the form, and each query's output and logsumexp
# so far. It reads the cache in place, and updates the last two by the bands' keys.
PagedKernel = Callable[[Bands, Tensor, Tensor, Tensor, Tensor, AttentionForm, Tensor, Tensor], None]


class DecodeAttention:
    """The attention of one step. Indices and masks are computed once, and shared by all layers."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, uses_triton: bool) -> None:
        self._tilings = tilings
        self._positions = positions
        self._uses_triton = uses_triton
        self._tiled: dict[int | None, TiledAttention] = {}  # by the window

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> Tensor:
        if self._uses_triton:
            from codexlab.models.kernels import triton_attention

            return self._attend_in_place(triton_attention.attend, query, keys, values, form)
        if c_attention.suits(query, values):
            return self._attend_in_place(c_attention.attend, query, keys, values, form)

        if form.window not in self._tiled:
            self._tiled[form.window] = TiledAttention(self._tilings, self._positions, form.window, query.dtype)
        return self._tiled[form.window](query.transpose(0, 1), keys, values, form).transpose(0, 1)

    @functools.cached_property
    def _bands(self) -> list[Bands]:
        return [Bands.of(tiles) for tiles in self._tilings]

    def _attend_in_place(
        self, kernel: PagedKernel, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm
    ) -> Tensor:
        rows, heads, group, _ = query.shape
        outputs = query.new_zeros(rows, heads, group, values.shape[2], dtype=torch.float32)
        logsumexps = query.new_full((rows, heads, group), MASKED_SCORE, dtype=torch.float32)
        if form.sinks is not None:
            logsumexps.copy_(form.sinks.view(heads, group))

        query, keys, values = query.contiguous(), keys.contiguous(), values.contiguous()
        for bands in self._bands:
            kernel(bands, self._positions, query, keys, values, form, outputs, logsumexps)
        return outputs.to(query.dtype)
