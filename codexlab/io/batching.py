"""Cutting a stream into batches by size, so that memory stays flat."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batches_by_size(items: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Yield lists of items. A batch ends with the item that brings its size to `enough`, and no batch is empty."""
    batch = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= enough:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
