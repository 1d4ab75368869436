"""Choosing the held-out files, by hashes and sizes alone: neither order nor sharding changes the choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.screening.heldout import choose_groups

Mask = NDArray[np.bool_]  # one value for each file
_MIN_REPOSITORIES = 20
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
    files = np.flatnonzero(is_kept)
    if len(files) < 2:
        return is_heldout
    files = files[np.argsort(keys["digest"][files, 0])]
    size_by_file = dict(zip(files.tolist(), keys["bytes"][files].tolist(), strict=True))
    del size_by_file[max(size_by_file, key=size_by_file.__getitem__)]  # the largest is always trained on

    chosen = choose_groups(size_by_file.items(), target)
    is_heldout[list(chosen)] = True
    too_large = [file for file in size_by_file if file not in chosen]
    if too_large and sum(chosen.values()) < target / _TOLERANCE:
        is_heldout[min(too_large, key=size_by_file.__getitem__)] = True
    return is_heldout
