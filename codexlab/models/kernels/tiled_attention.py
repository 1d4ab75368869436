"""A decode step's attention in torch's own operations, for wherever no kernel can read the KV cache in place.

As in flash decoding, every tile gives a partial output and the logsumexp of its scores, by which a row's tiles are
merged. The kernels for tiles take queries as [key head, row, group, feature].
"""

import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.matmul import matmul_in_fp32
from codexlab.models.kernels.tiles import MASKED_SCORE, Tiles, key_positions


class TiledAttention:
    """Computes all tiles, and then merges each row's."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, window: int | None, dtype: torch.dtype):
        self._parts = []
        for tiles in tilings:
            is_visible = (tiles.slots > 0)[:, None]  # [tile, lane, key]
            if window:
                is_in_window = key_positions(tiles)[:, None] > positions[tiles.rows][..., None] - window
                is_visible = is_visible & is_in_window
            lanes = tiles.rows.shape[1]
            use_sparse = lanes == 1 and positions.is_cpu and dtype == torch.float32
            kernel = _SparseTiles(tiles, is_visible) if use_sparse else _DenseTiles(tiles, is_visible)
            # Where each row's partial outputs are among the kernel's, which come tile by tile and lane by lane.
            output_indices = tiles.tiles_of_row * lanes + tiles.lane_of_row[:, None]
            self._parts.append((kernel, output_indices))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> Tensor:
        query = query.transpose(0, 1)
        outputs = []  # each is [key head, row, chunk, group, feature]
        logsumexps = []
        for kernel, output_indices in self._parts:
            output, logsumexp = kernel(query, keys, values, form)
            outputs.append(_gather(output, output_indices))
            logsumexps.append(_gather(logsumexp, output_indices))

        # Weight each partial output by its tile's share of the row's softmax.
        chunk_counts = [output.shape[2] for output in outputs]
        if form.sinks is not None:
            heads, rows, group, _ = query.shape
            logsumexps.append(form.sinks.view(heads, 1, 1, group, 1).expand(-1, rows, -1, -1, -1))
        shares = torch.cat(logsumexps, dim=2).softmax(dim=2)[:, :, : sum(chunk_counts)].split(chunk_counts, dim=2)
        weighted = (output.mul_(share).sum(dim=2) for output, share in zip(outputs, shares, strict=True))
        return functools.reduce(Tensor.add_, weighted).to(query.dtype).transpose(0, 1)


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
        self._mask = torch.where(is_visible, 0.0, MASKED_SCORE)[:, :, None]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> tuple[Tensor, Tensor]:
        query = _gather(query, self._tiles.rows)
        heads, _, lanes, group, _ = query.shape
        # The matmuls' batch dimension is key heads by tiles.
        tile_keys = _gather(keys, self._tiles.slots).flatten(0, 1)
        tile_queries = query.flatten(2, 3).flatten(0, 1)
        products = matmul_in_fp32(tile_queries, tile_keys.mT).view(*query.shape[:-1], -1)
        weights, logsumexp = _softmax_and_logsumexp(form.scores(products).add_(self._mask))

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

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> tuple[Tensor, Tensor]:
        query = query.index_select(1, self._tiles.rows[:, 0])
        pattern, score_indices, scores = self._layout(query.shape[2], keys.shape[0], keys.shape[1])
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 2), keys.flatten(0, 1).T, beta=0)
        weights, logsumexp = _softmax_and_logsumexp(scores.put_(score_indices, form.scores(products.values())))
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
    return _SparseLayout(pattern, score_indices, torch.full(is_visible.shape, MASKED_SCORE))
