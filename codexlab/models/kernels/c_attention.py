"""Paged attention for a CPU, as one kernel in C. torch's kernels take several passes, and copy the keys first.

Each row reads its prompt's keys for itself. They come from the processor's cache while its own are fetched from memory,
so a pass that shares them between rows saves nothing.
"""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from codexlab.models.kernels import c_compiler
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.tiles import MASKED_SCORE, Tiles, key_positions


def suits_c(query: Tensor, values: Tensor) -> bool:
    if not query.is_cpu or query.dtype != torch.float32 or values.dtype != torch.float32:
        return False
    return query.shape[3] == values.shape[2] and _library(query) is not None


class CAttention:
    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None) -> None:
        parts = []
        for tiles in tilings:
            slots = tiles.slots[tiles.tiles_of_row]
            if window:
                slots *= key_positions(tiles)[tiles.tiles_of_row] > positions[:, None, None] - window
            parts.append(slots.flatten(1))
        slots = torch.cat(parts, dim=1)  # [row, key], with 0 for padding and for keys outside the window

        is_visible = slots > 0
        self._slots = slots[is_visible]  # all rows' slots, end to end
        self._row_starts = torch.nn.functional.pad(is_visible.sum(dim=1).cumsum(0), (1, 0))
        self._max_keys = slots.shape[1]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> Tensor:
        library = _library(query)
        assert library
        rows, heads, group, _ = query.shape
        sinks = query.new_full((heads, group), MASKED_SCORE) if form.sinks is None else form.sinks.float()
        inputs = [tensor.contiguous() for tensor in (query, keys, values, sinks)]
        outputs = torch.empty_like(inputs[0])
        c_compiler.call(
            library.paged_attention,
            (*inputs, self._slots, self._row_starts, outputs),
            (rows, heads, keys.shape[1], self._max_keys),
            (form.scale, form.softcap or 0),
        )
        return outputs


def _library(query: Tensor) -> ctypes.CDLL | None:
    _, _, group, features = query.shape
    return c_compiler.compiled("c_attention", GROUP=group, FEATURES=features)
