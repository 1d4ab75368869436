"""One step's attention over a pool of keys and values, in tiles of a few rows by a few keys.

Every tile gives a result and the logarithm of its normaliser, by which a row's tiles are joined. Scores stay in fp32.
Queries are [key head, row, query of that head, feature]; the pool is [key head, slot, feature]. Slot 0 is padding.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from codexlab.models.kernels.matmul import product_in_fp32
from codexlab.models.kernels.paged_attention import PagedAttention, can_attend

Array = TypeVar("Array")
Pair = tuple[Tensor, Tensor]
_UNSEEN = -1e30  # finite, so that a tile with nothing to see gets no share, rather than NaN


def without_planning() -> contextlib.AbstractContextManager[object]:
    """For lengths that vary. cuDNN, which torch prefers on an H100, builds a plan for each new one."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


class Tiles(NamedTuple, Generic[Array]):
    """Tile 0 is empty, so each of these may be padded with zeros."""

    rows: Array  # [tile, lane]
    slots: Array  # [tile, key]
    starts: Array  # [tile]: the position of its first key
    of_row: Array  # [row, part]: the tiles that the row is in
    lanes: Array  # [row]: its place in each of them


Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class StepAttention:
    """What is the same for every layer is worked out once."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor) -> None:
        self._tilings = tilings
        self._positions = positions
        self._kernels: dict[tuple[int | None, bool], Attention] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        is_paged = can_attend(query, values)
        if (window, is_paged) not in self._kernels:
            self._kernels[window, is_paged] = (
                PagedAttention(self._slots_of_rows(window))
                if is_paged
                else _Tiled(self._tilings, self._positions, window, query.dtype)
            )
        return self._kernels[window, is_paged](query, keys, values, scale)

    def _slots_of_rows(self, window: int | None) -> Tensor:
        parts = []
        for tiles in self._tilings:
            slots = tiles.slots[tiles.of_row]
            if window:
                slots *= _positions_of_keys(tiles)[tiles.of_row] > self._positions[:, None, None] - window
            parts.append(slots.flatten(1))
        return torch.cat(parts, dim=1)


def _positions_of_keys(tiles: Tiles[Tensor]) -> Tensor:
    return tiles.starts[:, None] + torch.arange(tiles.slots.shape[1], device=tiles.slots.device)


class _Tiled:
    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None, dtype: torch.dtype):
        self._parts = []
        for tiles in tilings:
            is_seen = (tiles.slots > 0)[:, None]
            if window:
                is_seen = is_seen & (_positions_of_keys(tiles)[:, None] > positions[tiles.rows][..., None] - window)
            lanes = tiles.rows.shape[1]
            kernel = _Sparse if lanes == 1 and positions.is_cpu and dtype == torch.float32 else _Dense
            self._parts.append((kernel(tiles, is_seen), tiles.of_row * lanes + tiles.lanes[:, None]))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        results = []
        normalisers = []
        for kernel, places in self._parts:
            result, normaliser = kernel(query, keys, values, scale)
            results.append(_take(result, places))
            normalisers.append(_take(normaliser, places))
        shares = torch.cat(normalisers, dim=2).softmax(dim=2).split([each.shape[2] for each in results], dim=2)
        weighted = (result.mul_(share).sum(dim=2) for result, share in zip(results, shares, strict=True))
        return functools.reduce(Tensor.add_, weighted).to(query.dtype)


def _take(tensor: Tensor, indices: Tensor) -> Tensor:
    return torch.unflatten(tensor.index_select(1, indices.flatten()), 1, indices.shape)


def _softmax(scores: Tensor) -> Pair:
    weights = scores.softmax(dim=-1)
    return weights, scores.amax(dim=-1, keepdim=True) - weights.amax(dim=-1, keepdim=True).log()


class _Dense:
    def __init__(self, tiles: Tiles[Tensor], is_seen: Tensor) -> None:
        self._tiles = tiles
        self._mask = torch.where(is_seen, 0.0, _UNSEEN)[:, :, None]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Pair:
        query = _take(query, self._tiles.rows)
        heads, _, lanes, group, _ = query.shape
        keys = _take(keys, self._tiles.slots).flatten(0, 1)
        products = product_in_fp32(query.flatten(2, 3).flatten(0, 1), keys.mT)
        weights, normaliser = _softmax(torch.add(self._mask, products.view(*query.shape[:-1], -1), alpha=scale))
        weights = weights.view(len(keys), lanes * group, -1).to(values.dtype)
        result = product_in_fp32(weights, _take(values, self._tiles.slots).flatten(0, 1))
        return result.view(heads, -1, group, values.shape[-1]), normaliser.flatten(1, 2)


class _Sparse:
    """A CPU is slow at many tiny matrix products, half of them padding. Sparse kernels visit only what is there."""

    def __init__(self, tiles: Tiles[Tensor], is_seen: Tensor) -> None:
        self._tiles = tiles
        self._layout = functools.cache(functools.partial(_sparse_layout, tiles.slots, is_seen))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Pair:
        query = query.index_select(1, self._tiles.rows[:, 0])
        pattern, places, scores = self._layout(query.shape[2], keys.shape[:2])
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 2), keys.flatten(0, 1).T, beta=0, alpha=scale)
        weights, normaliser = _softmax(scores.put_(places, products.values()))
        result = torch.nn.functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights.take(places),
            include_last_offset=True,
        )
        return result.view(*query.shape[:3], -1), normaliser


def _sparse_layout(slots: Tensor, is_seen: Tensor, group: int, pool: torch.Size) -> tuple[Tensor, Tensor, Tensor]:
    """Which keys each query meets, where those scores go in a padded matrix, and that matrix."""
    heads, room = pool
    is_seen = is_seen.expand(heads, -1, group, -1)
    columns = (slots[:, None] + room * torch.arange(heads).view(-1, 1, 1, 1)).expand_as(is_seen)
    places = is_seen.flatten().nonzero()[:, 0]
    starts = torch.nn.functional.pad(is_seen.sum(dim=-1).flatten().cumsum(0), (1, 0))
    size = (len(starts) - 1, heads * room)
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        pattern = torch.sparse_csr_tensor(
            starts, columns.take(places), torch.zeros(len(places)), size, check_invariants=False
        )
    return pattern, places, torch.full(is_seen.shape, _UNSEEN)
