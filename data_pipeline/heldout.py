"""Holding out whole groups: a corpus's repositories, or a dataset's projects."""

import math
from collections.abc import Iterable
from typing import TypeVar

Group = TypeVar("Group")


def choose_groups(sizes: Iterable[tuple[Group, float]], target: float, most: float = math.inf) -> dict[Group, float]:
    """Take groups in the order given until they reach `target`, and return them with their sizes."""
    chosen = {}
    held = 0.0
    for group, size in sizes:
        if held >= target:
            break
        if held + size <= min(1.5 * target, most):  # one giant must not swallow the split
            chosen[group] = size
            held += size
    return chosen
