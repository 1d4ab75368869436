"""Holding out whole groups: a corpus's repositories, or a dataset's projects."""

import math
from collections.abc import Iterable
from typing import TypeVar

Group = TypeVar("Group")


def choose_groups(sizes: Iterable[tuple[Group, float]], target: float, most: float = math.inf) -> dict[Group, float]:
    """Take groups in the order given until they reach `target`, and return them with their sizes.

    A group is skipped if it would bring the total above `most`, or far above `target`.
    """
    chosen = {}
    total = 0.0
    for group, size in sizes:
        if total >= target:
            break
        if total + size <= min(1.5 * target, most):  # one giant must not swallow the split
            chosen[group] = size
            total += size
    return chosen
