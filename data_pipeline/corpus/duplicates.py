"""Finding duplicates across shards. Files are numbered in input order, and each group keeps its first."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.corpus.minhash import PERMUTATIONS

Numbers = NDArray[np.int64]
GROUPS = "groups.npy"
_ROW_BYTES = 2 * PERMUTATIONS
_ROWS_AT_ONCE = 2**14


def repeats(digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which rows equal an earlier one."""
    order = np.lexsort((digests[:, 1], digests[:, 0]))
    is_repeat = np.zeros(len(order), np.bool_)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE + 1]
        is_repeat[rows[1:]] = (digests[rows[1:]] == digests[rows[:-1]]).all(axis=1)
    return is_repeat


def group_by_bands(signatures: Path, bands: list[slice], jaccard: float, folder: Path) -> None:
    """Join the files that share one of these bands and whose whole signatures confirm it."""
    count = signatures.stat().st_size // _ROW_BYTES
    groups = np.arange(count)
    for band in bands:
        first, second = _candidates(_band_keys(signatures, band, count))
        is_similar = np.zeros(len(first), np.bool_)
        doubtful = np.flatnonzero(groups[first] != groups[second])
        for start in range(0, len(doubtful), _ROWS_AT_ONCE):
            pairs = doubtful[start : start + _ROWS_AT_ONCE]
            rows = np.memmap(signatures, np.uint16, "r", shape=(count, PERMUTATIONS))  # anew, to let go of its pages
            is_similar[pairs] = (rows[first[pairs]] == rows[second[pairs]]).mean(axis=1) >= jaccard
        join(groups, first[is_similar], second[is_similar])
    np.save(folder / GROUPS, groups)


def join(groups: Numbers, first: Numbers, second: Numbers) -> None:
    """Merge each pair's groups. `groups` holds, for each file, the lowest number in its group."""
    while (apart := groups[first] != groups[second]).any():
        first = first[apart]
        second = second[apart]
        ours = groups[first]
        theirs = groups[second]
        np.minimum.at(groups, np.maximum(ours, theirs), np.minimum(ours, theirs))
        while not np.array_equal(leaders := groups[groups], groups):
            groups[:] = leaders


def _band_keys(signatures: Path, band: slice, count: int) -> NDArray[np.uint64]:
    keys = np.empty(count, np.uint64)
    weights = np.random.default_rng(0).bit_generator.random_raw(band.stop - band.start) | np.uint64(1)
    with signatures.open("rb") as file:
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = np.frombuffer(file.read(_ROWS_AT_ONCE * _ROW_BYTES), np.uint16).reshape(-1, PERMUTATIONS)
            keys[start : start + len(rows)] = rows[:, band].astype(np.uint64) @ weights
    return keys


def _candidates(keys: NDArray[np.uint64]) -> tuple[Numbers, Numbers]:
    """Each file with the first and with the previous that has its key: all pairs would be quadratic."""
    order = np.argsort(keys, kind="stable")
    keys.sort()
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    earliest = np.searchsorted(keys, keys[later])
    distinct = earliest != later - 1
    return order[np.concatenate([later, later[distinct]])], order[np.concatenate([later - 1, earliest[distinct]])]
