"""Finding duplicates across shards. Files are numbered in input order, and each group keeps its first."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.corpus.minhash import PERMUTATIONS

FileNumbers = NDArray[np.int64]
GROUPS = "groups.npy"
_ROW_BYTES = 2 * PERMUTATIONS
_ROWS_AT_ONCE = 2**14


def find_exact_duplicates(digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return which files have the same digest as an earlier file."""
    order = np.lexsort((digests[:, 1], digests[:, 0]))
    is_repeat = np.zeros(len(order), np.bool_)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        # In sorted order, equal digests are neighbours. The chunks overlap by one, so every pair is compared.
        rows = order[start : start + _ROWS_AT_ONCE + 1]
        is_repeat[rows[1:]] = (digests[rows[1:]] == digests[rows[:-1]]).all(axis=1)
    return is_repeat


def group_by_bands(signatures: Path, bands: list[slice], jaccard: float, folder: Path) -> None:
    """Group the files that share one of these bands and whose whole signatures are similar, and save the groups."""
    count = signatures.stat().st_size // _ROW_BYTES
    groups = np.arange(count)
    for band in bands:
        first, second = _candidate_pairs(_band_keys(signatures, band, count))
        is_similar = np.zeros(len(first), np.bool_)
        ungrouped = np.flatnonzero(groups[first] != groups[second])
        for start in range(0, len(ungrouped), _ROWS_AT_ONCE):
            pairs = ungrouped[start : start + _ROWS_AT_ONCE]
            # The file is mapped anew for each chunk, to let go of the pages that the last chunk touched.
            rows = np.memmap(signatures, np.uint16, "r", shape=(count, PERMUTATIONS))
            is_similar[pairs] = (rows[first[pairs]] == rows[second[pairs]]).mean(axis=1) >= jaccard
        join(groups, first[is_similar], second[is_similar])
    np.save(folder / GROUPS, groups)


def join(groups: FileNumbers, first: FileNumbers, second: FileNumbers) -> None:
    """Merge the groups of each pair of files, in place: a union-find over whole arrays.

    `groups` holds, for each file, the lowest number in its group.
    """
    while True:
        is_apart = groups[first] != groups[second]
        if not is_apart.any():
            return
        first = first[is_apart]
        second = second[is_apart]
        # Point each pair's higher group at the lower one. Of several pairs with one higher group, one wins a round.
        first_groups = groups[first]
        second_groups = groups[second]
        np.minimum.at(groups, np.maximum(first_groups, second_groups), np.minimum(first_groups, second_groups))
        # Follow the pointers, until every file points straight at the first file of its group.
        followed = groups[groups]
        while not np.array_equal(followed, groups):
            groups[:] = followed
            followed = groups[groups]


def _band_keys(signatures: Path, band: slice, count: int) -> NDArray[np.uint64]:
    """Hash each file's band into one number."""
    keys = np.empty(count, np.uint64)
    weights = np.random.default_rng(0).bit_generator.random_raw(band.stop - band.start) | np.uint64(1)
    with signatures.open("rb") as file:
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = np.frombuffer(file.read(_ROWS_AT_ONCE * _ROW_BYTES), np.uint16).reshape(-1, PERMUTATIONS)
            keys[start : start + len(rows)] = rows[:, band].astype(np.uint64) @ weights
    return keys


def _candidate_pairs(keys: NDArray[np.uint64]) -> tuple[FileNumbers, FileNumbers]:
    """Pair each file with the previous file and with the first file that has its key. All pairs would be quadratic."""
    order = np.argsort(keys, kind="stable")
    keys.sort()
    # These are positions in the sorted keys.
    repeated = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    previous = repeated - 1
    earliest = np.searchsorted(keys, keys[repeated])
    is_new_pair = earliest != previous
    first = order[np.concatenate([repeated, repeated[is_new_pair]])]
    second = order[np.concatenate([previous, earliest[is_new_pair]])]
    return first, second
