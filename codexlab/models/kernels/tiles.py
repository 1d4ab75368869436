"""How a decode step's attention over a paged KV cache is cut up. Every kernel for that attention takes this form.

A tile is a few rows of the batch (the tile's lanes) by a few keys. The rows that share their tiles are a band, and a
band's tiles have consecutive numbers, in the order of their keys.

Queries are [row, key head, group, feature], where a group is the query heads that share a key head. The cache's keys
and values are [key head, slot, feature]. Slot 0 is padding.
"""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Array = TypeVar("Array")
KeysAndValues = tuple[Tensor, Tensor]
MASKED_SCORE = -1e30  # finite, so that a tile with no visible key gets a share of zero, rather than NaN


class Tiles(NamedTuple, Generic[Array]):
    """Tile 0 is empty, so each of these arrays may be padded with zeros."""

    rows: Array  # [tile, lane]: the rows of the batch that the tile serves
    slots: Array  # [tile, key]: the slots that the tile reads
    starts: Array  # [tile]: the position of the tile's first key
    tiles_of_row: Array  # [row, chunk]: the tiles that the row is in
    lane_of_row: Array  # [row]: the row's lane in each of them


def key_positions(tiles: Tiles[Tensor]) -> Tensor:
    return tiles.starts[:, None] + torch.arange(tiles.slots.shape[1], device=tiles.slots.device)
