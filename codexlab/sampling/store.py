"""Samples on their way into samples.jsonl.

Each process of each run appends to a part file of its own, so no file is ever rewritten and a crash loses little.
A line of a part is [the problem's index, the first sample's number, the samples]. At the end the parts are merged.
"""

import contextlib
import itertools
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.io.errors import require
from codexlab.io.files import atomic_text, remove
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.problems.sample import SAMPLES

PARTS = ".drawn"


class SampleBatch(NamedTuple):
    """One line of a part: consecutive samples of one problem."""

    problem_index: int
    first_number: int
    samples: list[Row]


class _BatchLocation(NamedTuple):
    part: Path
    offset: int  # in bytes
    size: int  # in samples

    def read_samples(self) -> list[Row]:
        with self.part.open("rb") as file:
            file.seek(self.offset)
            return SampleBatch(*json.loads(file.readline())).samples


def add_part(folder: Path, batches: Iterable[SampleBatch]) -> None:
    """Write the batches to a new part, each as soon as it is drawn."""
    path = folder / PARTS / f"{uuid.uuid4().hex}.jsonl"
    for batch in batches:
        path.parent.mkdir(exist_ok=True)  # not before there is work to keep: a failed start must leave nothing
        with path.open("a", encoding="ascii") as file:
            file.write(json.dumps(batch) + "\n")


class PartReader:
    """Follows the parts as they grow."""

    def __init__(self, folder: Path) -> None:
        self._parts = folder / PARTS
        self._offsets: dict[Path, int] = {}

    def new_samples(self) -> Iterator[tuple[int, list[Row]]]:
        """Yield a problem's index and its samples, for each batch that has been stored since the last call."""
        with contextlib.suppress(FileNotFoundError):  # the parts have just been merged
            for part in sorted(self._parts.glob("*")):
                for line in self._new_lines(part):
                    with contextlib.suppress(ValueError):
                        problem_index, _, samples = json.loads(line)
                        yield problem_index, samples

    def _new_lines(self, part: Path) -> Iterator[bytes]:
        with part.open("rb") as file:
            file.seek(self._offsets.get(part, 0))
            for line in file:
                if not line.endswith(b"\n"):  # it is still being written
                    return
                self._offsets[part] = file.tell()
                yield line


class Store:
    """A snapshot of the samples in a folder, merged or not. With `is_even`, all problems must have equally many."""

    def __init__(self, folder: Path, task_ids: Sequence[str], is_even: bool) -> None:
        self._path = folder / SAMPLES
        self._parts = folder / PARTS
        self._merged_counts = _count_merged_samples(self._path, task_ids, is_even)
        self._locations = _index_parts(self._parts)

    def count(self, problem_index: int) -> int:
        unmerged = sum(location.size for location in self._unmerged_batches(problem_index))
        return self._merged_counts[problem_index] + unmerged

    def merge(self) -> None:
        """Rewrite samples.jsonl with each problem's new samples after its earlier ones, and delete the parts."""
        if self._locations:
            earlier_lines = _read_lines(self._path)
            with atomic_text(self._path) as merged:
                for problem_index, count in enumerate(self._merged_counts):
                    merged.writelines(line.decode() for line in itertools.islice(earlier_lines, count))
                    for location in self._unmerged_batches(problem_index):
                        merged.writelines(map(to_line, location.read_samples()))
        remove(self._parts)

    def _unmerged_batches(self, problem_index: int) -> Iterator[_BatchLocation]:
        """Yield the batches that continue the merged samples without a gap. This skips any that were drawn twice."""
        number = self._merged_counts[problem_index]
        while location := self._locations.get((problem_index, number)):
            yield location
            number += location.size


def _count_merged_samples(path: Path, task_ids: Sequence[str], is_even: bool) -> list[int]:
    stored_ids = []
    counts = []
    if path.exists():
        id_of_each_row = (row.get("task_id") for _, row in read_jsonl(path))
        for task_id, rows in itertools.groupby(id_of_each_row):
            stored_ids.append(task_id)
            counts.append(sum(1 for _ in rows))
    if not counts:
        return [0] * len(task_ids)
    has_right_counts = not is_even or len(set(counts)) == 1
    require(
        stored_ids == list(task_ids) and has_right_counts,
        f"{path} has been edited: it no longer has the lines that were drawn for each problem. Delete it.",
    )
    return counts


def _index_parts(parts: Path) -> dict[tuple[int, int], _BatchLocation]:
    """Return where each batch is, by its problem's index and its first sample's number."""
    locations = {}
    for part in sorted(parts.glob("*")):
        offset = 0
        for line in _read_lines(part):
            with contextlib.suppress(ValueError):  # a line that a crash cut short is drawn again
                problem_index, first_number, samples = json.loads(line)
                locations[problem_index, first_number] = _BatchLocation(part, offset, len(samples))
            offset += len(line)
    return locations


def _read_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from file
