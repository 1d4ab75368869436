"""Choosing the held-out files, by hashes and sizes alone: neither order nor sharding changes the choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.heldout import choose_groups

_FEWEST_REPOSITORIES = 20
_TOLERANCE = 4  # a split may be this many times smaller or larger than was asked for


def hold_out(keys: NDArray[Any], is_kept: NDArray[np.bool_], fraction: float) -> tuple[NDArray[np.bool_], str]:
    """Which files, and whether they were chosen by "repository" or by "file"."""
    by_hash = is_kept & (keys["digest"][:, 0] / 2**64 < fraction)
    has_repo = is_kept & (keys["repo"] != 0)
    repos = np.unique(keys["repo"][has_repo])
    if len(repos) >= _FEWEST_REPOSITORIES:
        sizes = np.bincount(np.searchsorted(repos, keys["repo"][has_repo]), keys["bytes"][has_repo])
        target = fraction * sizes.sum()
        chosen = choose_groups(zip(repos, sizes, strict=True), target)
        if sum(chosen.values()) >= target / _TOLERANCE:
            return np.where(has_repo, np.isin(keys["repo"], np.array([*chosen], np.uint64)), by_hash), "repository"

    # Among few files, the hashes may choose none, or most of the text.
    total = int(keys["bytes"][is_kept].sum())
    target = fraction * total
    held = int(keys["bytes"][by_hash].sum())
    is_fair = target / _TOLERANCE <= held <= target * _TOLERANCE and held < total
    return (by_hash if is_fair or fraction == 1 else _by_size(keys, is_kept, target)), "file"


def _by_size(keys: NDArray[Any], is_kept: NDArray[np.bool_], target: float) -> NDArray[np.bool_]:
    """Files that together come near `target` bytes: at least one, if that leaves one to train on."""
    is_held = np.zeros_like(is_kept)
    kept = np.flatnonzero(is_kept)
    if len(kept) < 2:
        return is_held
    kept = kept[np.argsort(keys["digest"][kept, 0])]
    sizes = keys["bytes"][kept].astype(np.int64)
    others = np.arange(len(kept)) != sizes.argmax()  # the largest is always trained on
    candidates = dict(zip(kept[others].tolist(), sizes[others].tolist(), strict=True))
    chosen = choose_groups(candidates.items(), target)
    too_large = [file for file in candidates if file not in chosen]
    if too_large and sum(chosen.values()) < target / _TOLERANCE:
        chosen[min(too_large, key=candidates.__getitem__)] = 0
    is_held[list(chosen)] = True
    return is_held
