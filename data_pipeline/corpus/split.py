"""Choosing the held-out files, by their contents alone: neither order nor sharding changes the choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.screening.heldout import choose_groups

Mask = NDArray[np.bool_]  # one value for each file
_MIN_REPOSITORIES = 20
_MOST_FUNCTIONS = 0.25  # the share of all documented functions that is held out for their own sake
_TOLERANCE = 4  # a split may be this many times smaller or larger than was asked for


def hold_out(keys: NDArray[Any], is_kept: Mask, fraction: float) -> tuple[Mask, str]:
    """Return which of the kept files are held out, and whether they were chosen by "repository" or by "file".

    `keys` holds a record of `scan.KEY` for each file.
    """
    by_hash = is_kept & (keys["digest"][:, 0] / 2**64 < fraction)
    has_repo = is_kept & (keys["repo"] != 0)
    repos = _choose_repositories(keys, has_repo, fraction)
    if repos is not None:
        return np.where(has_repo, np.isin(keys["repo"], repos), by_hash), "repository"

    # Among few files, the hashes may choose none, or most of the text.
    total_bytes = int(keys["bytes"][is_kept].sum())
    target = fraction * total_bytes
    heldout_bytes = int(keys["bytes"][by_hash].sum())
    is_near_target = target / _TOLERANCE <= heldout_bytes <= target * _TOLERANCE
    if fraction == 1 or (is_near_target and heldout_bytes < total_bytes):
        return by_hash, "file"
    return _choose_by_size(keys, is_kept, target), "file"


def hold_out_functions(
    keys: NDArray[Any], is_kept: Mask, functions: NDArray[np.int64], wanted: int, fraction: float
) -> Mask | None:
    """Choose files with about `wanted` documented functions, and then others until `fraction` of the bytes is reached.

    `functions` holds each file's number. Return None if no file that could be held out has any.
    """
    size_by_file = _sizes_of_candidates(keys, is_kept)
    functions_by_file = {file: int(functions[file]) for file in size_by_file if functions[file]}
    if not functions_by_file:
        return None
    target = min(wanted, _MOST_FUNCTIONS * int(functions[is_kept].sum()))
    chosen = list(choose_groups(functions_by_file.items(), target))
    if not chosen:  # every file has too many
        chosen.append(min(functions_by_file, key=functions_by_file.__getitem__))

    bytes_left = fraction * int(keys["bytes"][is_kept].sum())
    for file in chosen:
        bytes_left -= size_by_file.pop(file)
    chosen += choose_groups(size_by_file.items(), bytes_left)
    is_heldout = np.zeros_like(is_kept)
    is_heldout[chosen] = True
    return is_heldout


def _sizes_of_candidates(keys: NDArray[Any], is_kept: Mask) -> dict[int, int]:
    """Return the sizes of the files in the order of their hashes, without the largest, which is always trained on."""
    files = np.flatnonzero(is_kept)
    if len(files) < 2:
        return {}
    files = files[np.argsort(keys["digest"][files, 0])]
    size_by_file = dict(zip(files.tolist(), keys["bytes"][files].tolist(), strict=True))
    del size_by_file[max(size_by_file, key=size_by_file.__getitem__)]
    return size_by_file


def _choose_repositories(keys: NDArray[Any], has_repo: Mask, fraction: float) -> NDArray[np.uint64] | None:
    """Return the hashes of the repositories to hold out, or None if they are too few or too uneven in size."""
    repos = np.unique(keys["repo"][has_repo])  # in the order of their hashes, which is as good as random
    if len(repos) < _MIN_REPOSITORIES:
        return None
    repo_of_file = np.searchsorted(repos, keys["repo"][has_repo])
    sizes = np.bincount(repo_of_file, weights=keys["bytes"][has_repo])
    target = fraction * sizes.sum()
    chosen = choose_groups(zip(repos, sizes, strict=True), target)
    if sum(chosen.values()) < target / _TOLERANCE:
        return None
    return np.array(list(chosen), np.uint64)


def _choose_by_size(keys: NDArray[Any], is_kept: Mask, target: float) -> Mask:
    """Choose files that together come near `target` bytes: at least one, if that leaves one to train on."""
    is_heldout = np.zeros_like(is_kept)
    size_by_file = _sizes_of_candidates(keys, is_kept)
    chosen = choose_groups(size_by_file.items(), target)
    is_heldout[list(chosen)] = True
    too_large = [file for file in size_by_file if file not in chosen]
    if too_large and sum(chosen.values()) < target / _TOLERANCE:
        is_heldout[min(too_large, key=size_by_file.__getitem__)] = True
    return is_heldout
