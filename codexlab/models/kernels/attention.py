"""A decode step's attention over a paged KV cache.

The work is cut into tiles, each a few rows of the batch (the tile's lanes) by a few keys. As in flash decoding, every
tile gives a partial output and the logsumexp of its scores, by which a row's tiles are merged. Scores stay in fp32.

Queries are [key head, row, group, feature], where a group is the query heads that share a key head. The cache's keys
and values are [key head, slot, feature]. Slot 0 is padding.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from codexlab.models.kernels.matmul import matmul_in_fp32
from codexlab.models.kernels.paged_attention import PagedAttention, has_paged_kernel

Array = TypeVar("Array")
KeysAndValues = tuple[Tensor, Tensor]
_Kernel = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # takes the query, the keys, the values and the scale
_MASKED_SCORE = -1e30  # finite, so that a tile with no visible key gets a share of zero, rather than NaN


def without_cudnn_attention() -> contextlib.AbstractContextManager[object]:
    """Use this where lengths vary: cuDNN, which torch prefers on an H100, builds a plan for each new length."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


class Tiles(NamedTuple, Generic[Array]):
    """Tile 0 is empty, so each of these arrays may be padded with zeros."""

    rows: Array  # [tile, lane]: the rows of the batch that the tile serves
    slots: Array  # [tile, key]: the slots that the tile reads
    starts: Array  # [tile]: the position of the tile's first key
    tiles_of_row: Array  # [row, chunk]: the tiles that the row is in
    lane_of_row: Array  # [row]: the row's lane in each of them


class DecodeAttention:
    """The attention of one step. Indices and masks are computed once, and shared by all layers."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor) -> None:
        self._tilings = tilings
        self._positions = positions
        self._kernels: dict[tuple[int | None, bool], _Kernel] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        is_paged = has_paged_kernel(query, values)
        variant = (window, is_paged)
        if variant not in self._kernels:
            if is_paged:
                self._kernels[variant] = PagedAttention(self._visible_slots(window))
            else:
                self._kernels[variant] = _TiledAttention(self._tilings, self._positions, window, query.dtype)
        return self._kernels[variant](query, keys, values, scale)

    def _visible_slots(self, window: int | None) -> Tensor:
        """Return the slots that each row reads, as [row, key], with 0 for padding and for keys outside the window."""
        parts = []
        for tiles in self._tilings:
            slots = tiles.slots[tiles.tiles_of_row]
            if window:
                key_positions = _key_positions(tiles)[tiles.tiles_of_row]
                slots *= key_positions > self._positions[:, None, None] - window
            parts.append(slots.flatten(1))
        return torch.cat(parts, dim=1)


def _key_positions(tiles: Tiles[Tensor]) -> Tensor:
    return tiles.starts[:, None] + torch.arange(tiles.slots.shape[1], device=tiles.slots.device)


class _TiledAttention:
    """Attention in torch's own operations: computes all tiles, and then merges each row's."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None, dtype: torch.dtype):
        self._parts = []
        for tiles in tilings:
            is_visible = (tiles.slots > 0)[:, None]  # [tile, lane, key]
            if window:
                is_in_window = _key_positions(tiles)[:, None] > positions[tiles.rows][..., None] - window
                is_visible = is_visible & is_in_window
            lanes = tiles.rows.shape[1]
            use_sparse = lanes == 1 and positions.is_cpu and dtype == torch.float32
            kernel = _SparseTiles(tiles, is_visible) if use_sparse else _DenseTiles(tiles, is_visible)
            # Where each row's partial outputs are among the kernel's, which come tile by tile and lane by lane.
            output_indices = tiles.tiles_of_row * lanes + tiles.lane_of_row[:, None]
            self._parts.append((kernel, output_indices))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        outputs = []  # each is [key head, row, chunk, group, feature]
        logsumexps = []
        for kernel, output_indices in self._parts:
            output, logsumexp = kernel(query, keys, values, scale)
            outputs.append(_gather(output, output_indices))
            logsumexps.append(_gather(logsumexp, output_indices))

        # Weight each partial output by its tile's share of the row's softmax.
        chunk_counts = [output.shape[2] for output in outputs]
        shares = torch.cat(logsumexps, dim=2).softmax(dim=2).split(chunk_counts, dim=2)
        weighted = (output.mul_(share).sum(dim=2) for output, share in zip(outputs, shares, strict=True))
        return functools.reduce(Tensor.add_, weighted).to(query.dtype)


def _gather(tensor: Tensor, indices: Tensor) -> Tensor:
    """Return `tensor[:, indices]`."""
    return torch.unflatten(tensor.index_select(1, indices.flatten()), 1, indices.shape)


def _softmax_and_logsumexp(scores: Tensor) -> tuple[Tensor, Tensor]:
    weights = scores.softmax(dim=-1)
    logsumexp = scores.amax(dim=-1, keepdim=True) - weights.amax(dim=-1, keepdim=True).log()
    return weights, logsumexp


class _DenseTiles:
    """Computes each tile's output and logsumexp with batched matmuls."""

    def __init__(self, tiles: Tiles[Tensor], is_visible: Tensor) -> None:
        self._tiles = tiles
        self._mask = torch.where(is_visible, 0.0, _MASKED_SCORE)[:, :, None]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        query = _gather(query, self._tiles.rows)
        heads, _, lanes, group, _ = query.shape
        # The matmuls' batch dimension is key heads by tiles.
        tile_keys = _gather(keys, self._tiles.slots).flatten(0, 1)
        tile_queries = query.flatten(2, 3).flatten(0, 1)
        products = matmul_in_fp32(tile_queries, tile_keys.mT).view(*query.shape[:-1], -1)
        weights, logsumexp = _softmax_and_logsumexp(torch.add(self._mask, products, alpha=scale))

        weights = weights.view(len(tile_keys), lanes * group, -1).to(values.dtype)
        tile_values = _gather(values, self._tiles.slots).flatten(0, 1)
        output = matmul_in_fp32(weights, tile_values)
        return output.view(heads, -1, group, values.shape[-1]), logsumexp.flatten(1, 2)


class _SparseLayout(NamedTuple):
    pattern: Tensor  # a CSR matrix of queries by keys, with an entry for each visible key
    score_indices: Tensor  # where each entry's score goes in `scores`
    scores: Tensor  # [key head, tile, group, key]; the other elements stay masked


class _SparseTiles:
    """Computes tiles of one lane with sparse kernels. A CPU is slow at many tiny matmuls, half of them padding."""

    def __init__(self, tiles: Tiles[Tensor], is_visible: Tensor) -> None:
        self._tiles = tiles
        self._layout = functools.cache(functools.partial(_sparse_layout, tiles.slots, is_visible))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        query = query.index_select(1, self._tiles.rows[:, 0])
        pattern, score_indices, scores = self._layout(query.shape[2], keys.shape[0], keys.shape[1])
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 2), keys.flatten(0, 1).T, beta=0, alpha=scale)
        weights, logsumexp = _softmax_and_logsumexp(scores.put_(score_indices, products.values()))
        # An embedding bag is a weighted sum of chosen rows, here of the values.
        output = torch.nn.functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights.take(score_indices),
            include_last_offset=True,
        )
        return output.view(*query.shape[:3], -1), logsumexp


def _sparse_layout(slots: Tensor, is_visible: Tensor, group: int, heads: int, cache_size: int) -> _SparseLayout:
    is_visible = is_visible.expand(heads, -1, group, -1)
    head_offsets = cache_size * torch.arange(heads).view(-1, 1, 1, 1)
    columns = (slots[:, None] + head_offsets).expand_as(is_visible)
    score_indices = is_visible.flatten().nonzero()[:, 0]
    keys_per_query = is_visible.sum(dim=-1).flatten()
    row_starts = torch.nn.functional.pad(keys_per_query.cumsum(0), (1, 0))
    size = (len(keys_per_query), heads * cache_size)
    with warnings.catch_warnings(action="ignore"):  # torch warns that sparse tensors are in beta
        pattern = torch.sparse_csr_tensor(
            row_starts, columns.take(score_indices), torch.zeros(len(score_indices)), size, check_invariants=False
        )
    return _SparseLayout(pattern, score_indices, torch.full(is_visible.shape, _MASKED_SCORE))
