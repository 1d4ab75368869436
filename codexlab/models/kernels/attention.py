"""One step's attention over a pool of keys and values, in tiles of a few rows by a few keys.

Every tile gives a result and the logarithm of its normaliser, by which a row's tiles are joined. Scores stay in fp32.
Queries are [key head, row, query of that head, feature]; the pool is [key head, slot, feature]. Slot 0 is padding.
"""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from codexlab.models.kernels.matmul import product_in_fp32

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


class TiledAttention:
    """What is the same for every layer is worked out once."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None, dtype: torch.dtype):
        self._parts = []
        for tiles in tilings:
            is_seen = (tiles.slots > 0)[:, None]
            if window:
                keys = tiles.starts[:, None, None] + torch.arange(tiles.slots.shape[1], device=positions.device)
                is_seen = is_seen & (keys > positions[tiles.rows][..., None] - window)
            lanes = tiles.rows.shape[1]
            on_cpu = _Sparse if lanes == 1 else _Flash
            kernel = on_cpu if positions.is_cpu and dtype == torch.float32 else _Dense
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


class _Flash:
    """A CPU's fused kernel, which keeps the scores in its cache."""

    def __init__(self, tiles: Tiles[Tensor], is_seen: Tensor) -> None:
        self._tiles = tiles
        # The empty tile is skipped.
        mask = torch.where(is_seen[1:], 0.0, _UNSEEN)[None]
        self._mask = functools.cache(lambda group: mask.repeat_interleave(group if mask.shape[2] > 1 else 1, dim=2))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Pair:
        group = query.shape[2]
        query = _take(query, self._tiles.rows[1:]).flatten(2, 3)
        keys, values = (_take(each, self._tiles.slots[1:]) for each in (keys, values))
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        result, normaliser = fused(query, keys, values, attn_mask=self._mask(group), scale=scale)
        result = torch.nn.functional.pad(result, (0, 0, 0, 0, 1, 0))
        normaliser = torch.nn.functional.pad(normaliser, (0, 0, 1, 0), value=_UNSEEN)
        return result.reshape(len(keys), -1, group, values.shape[-1]), normaliser.reshape(len(keys), -1, group, 1)


class _Sparse:
    """A CPU is slow at many tiny matrix products, half of them padding. Sparse kernels visit only what is there."""

    def __init__(self, tiles: Tiles[Tensor], is_seen: Tensor) -> None:
        self._tiles = tiles
        self._layout = functools.cache(functools.partial(_sparse_layout, tiles.slots, is_seen))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Pair:
        query = query.index_select(1, self._tiles.rows[:, 0])
        pattern, places, scores = self._layout(query.shape[2], keys.shape[:2])
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 2), keys.flatten(0, 1).T, beta=0, alpha=scale)
        weights, normaliser = _softmax(scores.view(-1).scatter_(0, places, products.values()).view_as(scores))
        result = torch.nn.functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights.view(-1).gather(0, places),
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
