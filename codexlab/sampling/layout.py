"""A decoding step as arrays of integers: who reads which keys, padded to one of a few shapes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from codexlab.models.kernels.attention import Tiles
from codexlab.sampling.cache import Slots
from codexlab.sampling.decoder import Branch, Prefix

Shape = tuple[tuple[int, ...], ...]  # of each array
_ROW_ARRAYS = 3


class Tiling(NamedTuple):
    most_lanes: int  # rows in a tile of a prompt
    prompt_keys: int
    own_keys: int | None  # None is one tile a row


TILINGS = {"cpu": Tiling(32, 64, None), "gpu": Tiling(64, 256, 64)}


def lay_out(branches: Sequence[Branch], table: Slots, tiling: Tiling) -> list[Slots]:
    """The last tokens, their positions and their slots; then the tiles of the prompts, and those of the branches."""
    numbers: dict[Prefix, int] = {}
    owners = np.array([numbers.setdefault(branch.prefix, len(numbers)) for branch in branches])
    prompts = np.zeros((len(numbers), max(len(prefix.ids) for prefix in numbers)), np.int64)
    for prefix, number in numbers.items():
        prompts[number, : len(prefix.ids)] = prefix.state
    starts = np.count_nonzero(prompts, axis=1)[owners]
    ids, newest, states = np.array([(each.tokens[-1], len(each.tokens) - 1, each.state) for each in branches]).T
    own = table[states, : newest.max() + 1]
    rows = np.arange(len(branches))
    lanes = min(tiling.most_lanes, 4 ** int(math.log(len(branches) / len(numbers), 4)))
    return [
        *(ids, starts + newest, own[rows, newest]),
        *_tiles(prompts, owners, np.zeros_like(starts), lanes, tiling.prompt_keys),
        *_tiles(own, rows, starts, 1, tiling.own_keys or own.shape[1]),
    ]


def _tiles(table: Slots, owners: Slots, starts: Slots, lanes: int, keys: int) -> Tiles[Slots]:
    """Row i reads the slots `table[owners[i]]`, the first of which is at position `starts[i]`."""
    counts = np.bincount(owners)
    ranks = np.argsort(np.argsort(owners, kind="stable")) - (counts.cumsum() - counts)[owners]
    # A band is as many rows of one owner as a tile has lanes.
    bands_of = -(-counts // lanes)
    bands = (bands_of.cumsum() - bands_of)[owners] + ranks // lanes
    rows = np.zeros((bands_of.sum(), lanes), np.int64)
    rows[bands, ranks % lanes] = np.arange(len(owners))
    chunks = np.pad(table, [(0, 0), (0, -table.shape[1] % keys)]).reshape(len(table), -1, keys)
    is_filled = chunks[owners[rows[:, 0]], :, 0] > 0
    band, chunk = is_filled.nonzero()
    numbers = is_filled.cumsum().reshape(is_filled.shape) * is_filled
    leaders = rows[band, 0]
    filled = (rows[band], chunks[owners[leaders], chunk], starts[leaders] + keys * chunk)
    with_empty = [np.insert(array, 0, 0, axis=0) for array in filled]
    return Tiles(with_empty[0], with_empty[1], with_empty[2], numbers[bands], ranks % lanes)


class FewShapes:
    """Rounds shapes up, to one that has been used if that wastes little."""

    def __init__(self) -> None:
        self._used: list[Shape] = []

    def holding(self, shape: Shape) -> Shape:
        count = shape[0][0]
        rows = _power_of_two(max(16, count)) if count <= 256 else -(-count // 256) * 256
        least = [[_power_of_two(max(64, first)), *map(_power_of_two, rest)] for first, *rest in shape]
        of_rows = [*range(_ROW_ARRAYS), *(_ROW_ARRAYS + tiles + field for tiles in (0, 5) for field in (3, 4))]
        for index in of_rows:
            least[index][0] = rows
        needed = np.concatenate(least)
        for used in sorted(self._used, key=lambda each: sum(map(math.prod, each))):
            sizes = np.concatenate(used)
            if sizes[0] == rows and (needed <= sizes).all() and (sizes <= 2 * needed).all():
                return used
        self._used.append(tuple(map(tuple, least)))
        return self._used[-1]


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def pack(arrays: Sequence[Slots], shape: Shape) -> Slots:
    """One array, so that one copy takes it to the device."""
    padded = [np.zeros(sizes, np.int64) for sizes in shape]
    for target, array in zip(padded, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return np.concatenate(padded, axis=None)


def unpack(packed: torch.Tensor, shape: Shape) -> tuple[list[torch.Tensor], list[Tiles[torch.Tensor]]]:
    parts = packed.split([math.prod(sizes) for sizes in shape])
    arrays = [part.view(sizes) for part, sizes in zip(parts, shape, strict=True)]
    return arrays[:_ROW_ARRAYS], [Tiles(*arrays[_ROW_ARRAYS:-5]), Tiles(*arrays[-5:])]
