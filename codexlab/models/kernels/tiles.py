"""Who reads which keys in a decoding step, in tiles of a few rows by a few keys."""

from typing import Generic, NamedTuple, TypeVar

Array = TypeVar("Array")
UNSEEN = -1e30  # a score; finite, so that a tile with nothing to see gets no share, rather than NaN


class Tiles(NamedTuple, Generic[Array]):
    """Tile 0 is empty, so each of these may be padded with zeros."""

    rows: Array  # [tile, lane]
    slots: Array  # [tile, key]
    starts: Array  # [tile]: the position of its first key
    of_row: Array  # [row, part]: the tiles that the row is in
    lanes: Array  # [row]: its place in each of them
