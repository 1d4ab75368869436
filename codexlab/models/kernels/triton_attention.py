"""Paged attention for a GPU, as one kernel in Triton. torch's kernels would first gather a copy of the cache."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.tiles import MASKED_SCORE, Tiles

_SMALLEST_BLOCK = 16  # of a matmul
_SHARED_QUERIES_PER_BLOCK = 64
_KEY_BYTES_PER_BLOCK = 2**14


class Bands(NamedTuple):
    """Tiles, for a kernel that takes a whole band at a time. The row in a band's first lane leads it."""

    tile_rows: Tensor
    slots: Tensor
    starts: Tensor
    lane_of_row: Tensor
    first_tiles: Tensor  # [row]
    key_counts: Tensor  # [row]: the keys in all its tiles


def bands_of(tiles: Tiles[Tensor]) -> Bands:
    key_counts = (tiles.slots > 0).sum(dim=1)[tiles.tiles_of_row].sum(dim=1)
    first_tiles = tiles.tiles_of_row[:, 0].contiguous()
    return Bands(tiles.rows, tiles.slots, tiles.starts, tiles.lane_of_row, first_tiles, key_counts)


class TritonAttention:
    """Runs the kernel once for each tiling. Each run goes on from the outputs of the one before."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor) -> None:
        self._bands = [bands_of(tiles) for tiles in tilings]
        self._positions = positions

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> Tensor:
        rows, heads, group, features = query.shape
        value_features = values.shape[2]
        outputs = query.new_zeros(rows, heads, group, value_features, dtype=torch.float32)
        logsumexps = query.new_full((rows, heads, group), MASKED_SCORE, dtype=torch.float32)
        if form.sinks is not None:
            logsumexps.copy_(form.sinks.view(heads, group))

        tensors = (self._positions, query.contiguous(), keys.contiguous(), values.contiguous(), outputs, logsumexps)
        for bands in self._bands:
            lanes = bands.tile_rows.shape[1]
            constants = kernel_constants(lanes, group, features, value_features, query.dtype, form)
            sizes = (heads, keys.shape[1], lanes, bands.slots.shape[1])
            grid = (rows, heads, math.ceil(lanes * group / constants["QUERY_BLOCK"]))
            paged_attention[grid](*bands, *tensors, *sizes, form.scale, **constants)
        return outputs.to(query.dtype)


def kernel_constants(
    lanes: int, group: int, features: int, value_features: int, dtype: torch.dtype, form: AttentionForm
) -> dict[str, Any]:
    """Return the arguments that the kernel is compiled for."""
    feature_block = _block_for(features)
    keys_that_fit = _KEY_BYTES_PER_BLOCK // (feature_block * dtype.itemsize)
    is_exact = dtype == torch.float32 and not torch.backends.cuda.matmul.allow_tf32
    return {
        "GROUP": group,
        "FEATURES": features,
        "VALUE_FEATURES": value_features,
        "WINDOW": form.window or 0,
        "SOFTCAP": form.softcap or 0.0,
        "MASKED": MASKED_SCORE,
        "PRECISION": "ieee" if is_exact else "tf32",
        "QUERY_BLOCK": _SMALLEST_BLOCK if lanes == 1 else _SHARED_QUERIES_PER_BLOCK,
        "KEY_BLOCK": min(max(keys_that_fit, _SMALLEST_BLOCK), 64),
        "FEATURE_BLOCK": feature_block,
        "VALUE_BLOCK": _block_for(value_features),
    }


def _block_for(size: int) -> int:
    """A block's sides are powers of two."""
    return max(1 << (size - 1).bit_length(), _SMALLEST_BLOCK)


# These sizes change from step to step, and each specialisation would be compiled anew.
@triton.jit(do_not_specialize=["cache_size", "lanes", "keys_per_tile"])  # type: ignore[untyped-decorator]
def paged_attention(  # type: ignore[no-untyped-def]
    tile_rows,
    slots,
    starts,
    lane_of_row,
    first_tiles,
    key_counts,
    positions,
    queries,
    keys,
    values,
    outputs,
    logsumexps,
    heads,
    cache_size,
    lanes,
    keys_per_tile,
    scale,
    GROUP: tl.constexpr,
    FEATURES: tl.constexpr,
    VALUE_FEATURES: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    MASKED: tl.constexpr,
    PRECISION: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
):
    """One program takes a block of one band's queries in one key head, and goes through all the band's keys."""
    leader = tl.program_id(0)
    head = tl.program_id(1).to(tl.int64)
    tile = tl.load(first_tiles + leader)
    if (tl.load(lane_of_row + leader) != 0) | (tile == 0):
        return

    # Find the block's queries. An unused lane names row 0, whose own lane is the first.
    index_in_band = tl.program_id(2) * QUERY_BLOCK + tl.arange(0, QUERY_BLOCK)
    lane = index_in_band // GROUP
    row = tl.load(tile_rows + tile * lanes + lane, mask=lane < lanes, other=0)
    is_query = tl.load(lane_of_row + row) == lane
    index = (row * heads + head) * GROUP + index_in_band % GROUP
    feature = tl.arange(0, FEATURE_BLOCK)[None, :]
    value_feature = tl.arange(0, VALUE_BLOCK)[None, :]
    query_mask = is_query[:, None] & (feature < FEATURES)
    query = tl.load(queries + index[:, None] * FEATURES + feature, mask=query_mask, other=0.0)

    # The softmax goes on from the earlier keys, as if they were one key with their logsumexp for its score.
    output_pointers = outputs + index[:, None] * VALUE_FEATURES + value_feature
    output_mask = is_query[:, None] & (value_feature < VALUE_FEATURES)
    sums = tl.load(output_pointers, mask=output_mask, other=0.0)
    peak = tl.load(logsumexps + index, mask=is_query, other=MASKED)
    total = tl.full([QUERY_BLOCK], 1.0, tl.float32)

    key_count = tl.load(key_counts + leader).to(tl.int32)
    first_visible = tl.zeros([QUERY_BLOCK], tl.int32)
    if WINDOW > 0:
        first_visible = (tl.load(positions + row) - tl.load(starts + tile) - WINDOW + 1).to(tl.int32)
    first_key = tl.maximum(tl.min(tl.where(is_query, first_visible, key_count), axis=0), 0)

    for block_start in range(first_key, key_count, KEY_BLOCK):
        key_index = block_start + tl.arange(0, KEY_BLOCK)
        is_key = key_index < key_count
        slot = tl.load(slots + tile * keys_per_tile + key_index, mask=is_key, other=0)
        place = (head * cache_size + slot)[:, None]
        key = tl.load(keys + place * FEATURES + feature, mask=is_key[:, None] & (feature < FEATURES), other=0.0)
        value_mask = is_key[:, None] & (value_feature < VALUE_FEATURES)
        value = tl.load(values + place * VALUE_FEATURES + value_feature, mask=value_mask, other=0.0)

        scores = tl.dot(query, tl.trans(key), input_precision=PRECISION) * scale
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # that is tanh, which the interpreter lacks
        is_visible = is_key[None, :] & (key_index[None, :] >= first_visible[:, None])
        scores = tl.where(is_visible, scores, MASKED)

        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        shrinkage = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        total = total * shrinkage + tl.sum(weights, axis=1)
        sums = sums * shrinkage[:, None] + tl.dot(weights.to(value.dtype), value, input_precision=PRECISION)
        peak = new_peak

    tl.store(output_pointers, sums / total[:, None], mask=output_mask)
    tl.store(logsumexps + index, peak + tl.log(total), mask=is_query)
