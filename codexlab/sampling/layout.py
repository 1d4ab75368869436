"""A decode step's attention metadata: arrays of integers that say which KV cache slots each row of the batch reads.

A row reads its prompt's keys and then its own. Rows with one prompt read that prompt together, so the two parts are
tiled separately. `models/kernels/tiles.py` describes tiles.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from codexlab.models.kernels.tiles import Tiles
from codexlab.sampling.decoder import Branch
from codexlab.sampling.kv_cache import IntArray

StepShape = tuple[tuple[int, ...], ...]  # the shape of each of a step's arrays

# A step's arrays are the token ids, their positions and their slots; the prompts' Tiles; and the branches' Tiles.
_PROMPT_TILES_START = 3
_BRANCH_TILES_START = _PROMPT_TILES_START + len(Tiles._fields)
_ARRAY_NAMES = ("ids", "positions", "new_slots", *Tiles._fields, *Tiles._fields)
_ARRAYS_BY_ROW = ("ids", "positions", "new_slots", "tiles_of_row", "lane_of_row")


class TileSizes(NamedTuple):
    max_lanes: int  # rows in a tile of a prompt
    prompt_keys: int  # keys in a tile of a prompt
    branch_keys: int | None  # keys in a tile of generated tokens; None puts all of a row's in one tile


TILE_SIZES = {"cpu": TileSizes(32, 64, None), "gpu": TileSizes(64, 256, 64)}


class StepInputs(NamedTuple):
    """A step's arrays, on the device."""

    ids: torch.Tensor  # [row]: the token to decode
    positions: torch.Tensor  # [row]
    new_slots: torch.Tensor  # [row]: where that token's key and value go
    prompt_tiles: Tiles[torch.Tensor]
    branch_tiles: Tiles[torch.Tensor]


def build_step_arrays(branches: Sequence[Branch], block_table: IntArray, sizes: TileSizes) -> list[IntArray]:
    """Return the arrays of `StepInputs` in order, on the host. Row i of the batch decodes `branches[i]`."""
    # Number the distinct prompts, and make a table of their slots.
    prefixes = [branch.prefix for branch in branches]
    prompt_numbers = {prefix: number for number, prefix in enumerate(dict.fromkeys(prefixes))}
    prompt_of_row = np.array(list(map(prompt_numbers.get, prefixes)))
    longest_prompt = max(len(prefix.ids) for prefix in prompt_numbers)
    prompt_slots = np.zeros((len(prompt_numbers), longest_prompt), np.int64)
    for prefix, number in prompt_numbers.items():
        prompt_slots[number, : len(prefix.ids)] = prefix.state
    prompt_lengths = np.count_nonzero(prompt_slots, axis=1)[prompt_of_row]

    rows = np.arange(len(branches))
    ids = np.array([branch.tokens[-1] for branch in branches])
    last_index = np.array([len(branch.tokens) for branch in branches]) - 1
    table_rows = [branch.state for branch in branches]
    branch_slots = block_table[table_rows, : last_index.max() + 1]
    positions = prompt_lengths + last_index
    new_slots = branch_slots[rows, last_index]

    # Rounded down to a power of four, so that steps come in few shapes.
    rows_per_prompt = len(branches) / len(prompt_numbers)
    lanes = min(sizes.max_lanes, 4 ** int(math.log(rows_per_prompt, 4)))
    prompt_tiles = _make_tiles(prompt_slots, prompt_of_row, np.zeros_like(prompt_lengths), lanes, sizes.prompt_keys)
    branch_tiles = _make_tiles(branch_slots, rows, prompt_lengths, 1, sizes.branch_keys or branch_slots.shape[1])
    return [ids, positions, new_slots, *prompt_tiles, *branch_tiles]


def _make_tiles(slot_table: IntArray, owners: IntArray, starts: IntArray, lanes: int, keys: int) -> Tiles[IntArray]:
    """Cut attention into tiles of `lanes` rows by `keys` keys.

    Row i reads the slots `slot_table[owners[i]]`, the first of which is at position `starts[i]`.
    """
    # Split each owner's rows into bands of `lanes` rows.
    rows_per_owner = np.bincount(owners)
    index_when_sorted = np.argsort(np.argsort(owners, kind="stable"))
    index_in_owner = index_when_sorted - _offsets(rows_per_owner)[owners]
    bands_per_owner = (rows_per_owner + lanes - 1) // lanes
    band_of_row = _offsets(bands_per_owner)[owners] + index_in_owner // lanes
    lane_of_row = index_in_owner % lanes
    band_rows = np.zeros((bands_per_owner.sum(), lanes), np.int64)
    band_rows[band_of_row, lane_of_row] = np.arange(len(owners))

    # Split each owner's slots into chunks of `keys` slots.
    padding = -slot_table.shape[1] % keys
    chunks = np.pad(slot_table, [(0, 0), (0, padding)]).reshape(len(slot_table), -1, keys)

    # A tile is a band with one of its owner's chunks, unless that chunk is all padding. Tiles are numbered from 1.
    band_owners = owners[band_rows[:, 0]]
    is_tile = chunks[band_owners, :, 0] > 0  # [band, chunk]
    tile_numbers = is_tile.cumsum().reshape(is_tile.shape) * is_tile
    band, chunk = is_tile.nonzero()
    first_rows = band_rows[band, 0]
    return Tiles(
        rows=_prepend_empty_tile(band_rows[band]),
        slots=_prepend_empty_tile(chunks[owners[first_rows], chunk]),
        starts=_prepend_empty_tile(starts[first_rows] + keys * chunk),
        tiles_of_row=tile_numbers[band_of_row],
        lane_of_row=lane_of_row,
    )


def _offsets(counts: IntArray) -> IntArray:
    """Return where each group starts, if groups of these sizes are laid end to end."""
    offsets: IntArray = counts.cumsum() - counts
    return offsets


def _prepend_empty_tile(array: IntArray) -> IntArray:
    return np.insert(array, 0, 0, axis=0)


class ShapeBuckets:
    """Rounds steps up to a few shapes, since each shape needs a CUDA graph of its own."""

    def __init__(self) -> None:
        self._buckets: list[StepShape] = []

    def round_up(self, shape: StepShape) -> StepShape:
        """Return the smallest shape already in use that holds `shape` with little waste, or else a new one."""
        padded = _pad_shape(shape)
        needed = np.concatenate(padded)
        for bucket in sorted(self._buckets, key=_total_size):
            sizes = np.concatenate(bucket)
            has_same_rows = sizes[0] == needed[0]
            if has_same_rows and (needed <= sizes).all() and (sizes <= 2 * needed).all():
                return bucket
        self._buckets.append(padded)
        return padded


def _pad_shape(shape: StepShape) -> StepShape:
    padded_rows = _pad_rows(shape[0][0])
    padded = []
    for name, (length, *other_sizes) in zip(_ARRAY_NAMES, shape, strict=True):
        padded_length = padded_rows if name in _ARRAYS_BY_ROW else _next_power_of_two(max(64, length))
        padded.append((padded_length, *map(_next_power_of_two, other_sizes)))
    return tuple(padded)


def _pad_rows(rows: int) -> int:
    if rows <= 256:
        return _next_power_of_two(max(16, rows))
    return math.ceil(rows / 256) * 256


def _total_size(shape: StepShape) -> int:
    return sum(map(math.prod, shape))


def _next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def pack(arrays: Sequence[IntArray], shape: StepShape) -> IntArray:
    """Pad the arrays with zeros to `shape` and join them, so that one copy takes them all to the device."""
    padded_arrays = []
    for array, sizes in zip(arrays, shape, strict=True):
        padded = np.zeros(sizes, np.int64)
        corner = tuple(map(slice, array.shape))
        padded[corner] = array
        padded_arrays.append(padded)
    return np.concatenate(padded_arrays, axis=None)


def unpack(packed: torch.Tensor, shape: StepShape) -> StepInputs:
    parts = packed.split([math.prod(sizes) for sizes in shape])
    arrays = [part.view(sizes) for part, sizes in zip(parts, shape, strict=True)]
    ids, positions, new_slots = arrays[:_PROMPT_TILES_START]
    prompt_tiles = Tiles(*arrays[_PROMPT_TILES_START:_BRANCH_TILES_START])
    branch_tiles = Tiles(*arrays[_BRANCH_TILES_START:])
    return StepInputs(ids, positions, new_slots, prompt_tiles, branch_tiles)
