"""A GPU's attention over tiles, as Triton kernels that read the pool in place. torch's kernels copy the keys first."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from codexlab.models.kernels.tiles import UNSEEN, Tiles

_UNSEEN = tl.constexpr(UNSEEN)
_KEYS_AT_ONCE = tl.constexpr(64)
_SMALLEST_SIDE = 16  # of a product on the tensor cores
_MOST_QUERIES = 64
_NO_WINDOW = 2**31 - 1


class TritonAttention:
    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None) -> None:
        self._tilings = tilings
        self._positions = positions
        self._window = window or _NO_WINDOW
        # The lanes of all tilings lie in one buffer, and these are each row's.
        places = []
        self._firsts = [0]
        for tiles in tilings:
            places.append(self._firsts[-1] + tiles.of_row * tiles.rows.shape[1] + tiles.lanes[:, None])
            self._firsts.append(self._firsts[-1] + tiles.rows.numel())
        self._places = torch.cat(places, dim=1)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        heads, count, group, features = query.shape
        queries = query.transpose(0, 1).contiguous()
        results = queries.new_empty(self._firsts[-1], heads, group, features, dtype=torch.float32)
        normalisers = results.new_empty(results.shape[:-1])
        width = max(_SMALLEST_SIDE, triton.next_power_of_2(features))
        for tiles, first in zip(self._tilings, self._firsts, strict=False):
            lanes = tiles.rows.shape[1]
            block = _SMALLEST_SIDE if lanes * group <= _SMALLEST_SIDE else _MOST_QUERIES
            _attend_in_tiles[len(tiles.rows), heads, triton.cdiv(lanes * group, block)](
                *(queries, keys, values, self._positions, tiles.rows, tiles.slots, tiles.starts, results, normalisers),
                *(first, lanes, tiles.slots.shape[1], keys.shape[1], self._window, scale),
                *(heads, group, features, width, block),
            )
        joined = torch.empty_like(queries)
        block = min(_SMALLEST_SIDE, triton.next_power_of_2(heads * group))
        _join_tiles[count, triton.cdiv(heads * group, block)](
            results, normalisers, self._places, joined, self._places.shape[1], heads * group, features, width, block
        )
        return joined.transpose(0, 1)


@triton.jit(do_not_specialize=["first", "lanes", "length", "pool", "window"])  # type: ignore[untyped-decorator]
def _attend_in_tiles(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    results: tl.tensor,
    normalisers: tl.tensor,
    first: tl.tensor,
    lanes: tl.tensor,
    length: tl.tensor,
    pool: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    heads: tl.constexpr,
    group: tl.constexpr,
    features: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """A block of one tile's queries of one key head, with a running softmax over the tile's keys."""
    tile = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1).to(tl.int64)
    number = tl.program_id(2) * block + tl.arange(0, block)
    is_query = number < lanes * group
    lane = tile * lanes + number // group
    row = tl.load(rows + lane, is_query, 0)
    feature = tl.arange(0, width)[None, :]
    is_value = is_query[:, None] & (feature < features)
    own = head * group + number % group
    query = tl.load(queries + (row * heads * group + own)[:, None] * features + feature, is_value, 0.0)
    before_window = tl.load(positions + row) - window - tl.load(starts + tile)
    peak = tl.full([block], _UNSEEN, tl.float32)
    total = tl.zeros([block], tl.float32)
    result = tl.zeros([block, width], tl.float32)
    for start in range(0, length, _KEYS_AT_ONCE):
        key = start + tl.arange(0, _KEYS_AT_ONCE)
        slot = tl.load(slots + tile * length + key, key < length, 0)
        stored = (head * pool + slot)[:, None] * features + feature
        is_stored = (slot > 0)[:, None] & (feature < features)
        scores = scale * tl.dot(query, tl.trans(tl.load(keys + stored, is_stored, 0.0)), input_precision="ieee")
        scores = tl.where((slot > 0)[None, :] & (key[None, :] > before_window[:, None]), scores, _UNSEEN)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - higher[:, None])
        kept = tl.exp(peak - higher)
        value = tl.load(values + stored, is_stored, 0.0)
        result = result * kept[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        total = total * kept + tl.sum(weights, 1)
        peak = higher
    place = (first + lane) * heads * group + own
    tl.store(results + place[:, None] * features + feature, result / total[:, None], is_value)
    tl.store(normalisers + place, peak + tl.log(total), is_query)


@triton.jit(do_not_specialize=["parts"])  # type: ignore[untyped-decorator]
def _join_tiles(
    results: tl.tensor,
    normalisers: tl.tensor,
    places: tl.tensor,
    joined: tl.tensor,
    parts: tl.tensor,
    heads: tl.constexpr,
    features: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """A block of one row's query heads. Each tile counts by its share of the normalisers."""
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1) * block + tl.arange(0, block)
    feature = tl.arange(0, width)[None, :]
    is_value = (head < heads)[:, None] & (feature < features)
    peak = tl.full([block], _UNSEEN, tl.float32)
    total = tl.zeros([block], tl.float32)
    result = tl.zeros([block, width], tl.float32)
    for part in range(parts):
        place = tl.load(places + row * parts + part) * heads + head
        normaliser = tl.load(normalisers + place, head < heads, 0.0)
        higher = tl.maximum(peak, normaliser)
        share = tl.exp(normaliser - higher)
        kept = tl.exp(peak - higher)
        added = tl.load(results + place[:, None] * features + feature, is_value, 0.0)
        result = result * kept[:, None] + added * share[:, None]
        total = total * kept + share
        peak = higher
    tl.store(joined + (row * heads + head)[:, None] * features + feature, result / total[:, None], is_value)
