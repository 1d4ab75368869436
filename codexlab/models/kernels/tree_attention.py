"""Attention over prefix trees, in which each token sees only itself and its ancestors.

The trees' tokens stand in one row, in depth-first order. So a token's descendants are the tokens that follow it, up to
its `subtree_end`:

    p - q -+- a - b        tokens        p q a b c
           +- c            subtree ends  5 5 4 4 5
"""

import dataclasses

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codexlab.models.kernels.attention_form import AttentionForm, masked_attention
from codexlab.models.kernels.transfer import to_device

# One mask over the whole row would cost the square of all the samples' tokens. A block of queries needs only its own
# keys and those of its first token's ancestors. A GPU prefers few, large blocks.
QUERIES_PER_BLOCK = {"cpu": 192, "gpu": 1024}


@dataclasses.dataclass(frozen=True)
class _Block:
    keys: Tensor  # the indices of the tokens that some query of the block sees
    mask: Tensor  # [query, key]
    query_positions: Tensor
    key_positions: Tensor


class TreeAttention:
    """An `Attend` for one row of trees. `positions` holds each token's depth."""

    def __init__(self, subtree_ends: NDArray[np.int64], positions: NDArray[np.int64], device: torch.device) -> None:
        self._block_size = QUERIES_PER_BLOCK["cpu" if device.type == "cpu" else "gpu"]
        self._blocks: list[_Block] = []
        for start in range(0, len(positions), self._block_size):
            queries = np.arange(start, min(start + self._block_size, len(positions)))
            keys = np.flatnonzero(subtree_ends[: queries[-1] + 1] > start)
            is_ancestor = (keys <= queries[:, None]) & (queries[:, None] < subtree_ends[keys])
            arrays = (keys, is_ancestor, positions[queries], positions[keys])
            self._blocks.append(_Block(*(to_device(array, device) for array in arrays)))
        self._key_indices = torch.cat([block.keys for block in self._blocks])
        self._key_counts = [len(block.keys) for block in self._blocks]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
        # Each tensor is gathered once and then split, so that the backward pass adds up its gradient once too.
        queries = query.split(self._block_size, dim=2)
        keys = key.index_select(2, self._key_indices).split(self._key_counts, dim=2)
        values = value.index_select(2, self._key_indices).split(self._key_counts, dim=2)

        outputs = []
        for block, block_query, block_key, block_value in zip(self._blocks, queries, keys, values, strict=True):
            mask = block.mask
            if form.window:
                mask = mask & (block.query_positions[:, None] - block.key_positions < form.window)
            outputs.append(masked_attention(block_query, block_key, block_value, mask, form).transpose(1, 2))
        return torch.cat(outputs, dim=1)
