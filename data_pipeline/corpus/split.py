"""Choosing the held-out files, by hashes alone: neither order nor sharding changes the choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.heldout import choose_groups

_FEWEST_REPOSITORIES = 20


def hold_out(keys: NDArray[Any], is_kept: NDArray[np.bool_], fraction: float) -> tuple[NDArray[np.bool_], str]:
    """Which files, and whether they were chosen by "repository" or by "file"."""
    by_file = is_kept & (keys["digest"][:, 0] / 2**64 < fraction)
    has_repo = is_kept & (keys["repo"] != 0)
    repos = np.unique(keys["repo"][has_repo])
    if len(repos) < _FEWEST_REPOSITORIES:
        return by_file, "file"
    sizes = np.bincount(np.searchsorted(repos, keys["repo"][has_repo]), keys["bytes"][has_repo])
    target = fraction * sizes.sum()
    chosen = choose_groups(zip(repos, sizes, strict=True), target)
    if sum(chosen.values()) < target / 4:
        return by_file, "file"
    return np.where(has_repo, np.isin(keys["repo"], np.array([*chosen], np.uint64)), by_file), "repository"
