"""Samples on their way into samples.jsonl. Each process of each run adds a file of its own, so none is ever rewritten.

A line is [the problem's position, the first sample's number, the samples].
"""

import contextlib
import itertools
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import atomic_text, remove
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.problems.sample import SAMPLES

PARTS = ".drawn"


def add_part(folder: Path, batches: Iterable[tuple[int, int, list[Row]]]) -> None:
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
        """By the problem's position, those that have been stored since the last call."""
        with contextlib.suppress(FileNotFoundError):  # they have just been merged
            for part in sorted(self._parts.glob("*")):
                with part.open("rb") as file:
                    file.seek(self._offsets.get(part, 0))
                    while (line := file.readline()).endswith(b"\n"):
                        self._offsets[part] = file.tell()
                        with contextlib.suppress(ValueError):
                            position, _, samples = json.loads(line)
                            yield position, samples


class Store:
    """What a folder holds at the time when this is made."""

    def __init__(self, folder: Path, task_ids: Sequence[str], is_even: bool) -> None:
        self._path = folder / SAMPLES
        self._parts = folder / PARTS
        listed = (row.get("task_id") for _, row in (read_jsonl(self._path) if self._path.exists() else ()))
        runs = [(task_id, sum(1 for _ in run)) for task_id, run in itertools.groupby(listed)]
        self._merged = [count for _, count in runs] or [0] * len(task_ids)
        require(
            [task_id for task_id, _ in runs] in ([], list(task_ids)) and not (is_even and len(set(self._merged)) > 1),
            f"{self._path} has been edited: it no longer has the lines that were drawn for each problem. Delete it.",
        )
        self._places: dict[tuple[int, int], tuple[Path, int, int]] = {}
        for part in sorted(self._parts.glob("*")):
            offset = 0
            for line in _lines(part):
                try:
                    position, first, samples = json.loads(line)
                    self._places[position, first] = (part, offset, len(samples))
                except ValueError:
                    pass  # cut short by a crash, and so drawn again
                offset += len(line)

    def count(self, position: int) -> int:
        return self._merged[position] + sum(count for _, _, count in self._chain(position))

    def merge(self) -> None:
        if self._places:
            earlier = _lines(self._path)
            with atomic_text(self._path) as merged:
                for position, count in enumerate(self._merged):
                    merged.writelines(line.decode() for line in itertools.islice(earlier, count))
                    for part, offset, _ in self._chain(position):
                        with part.open("rb") as file:
                            file.seek(offset)
                            merged.writelines(map(to_line, json.loads(file.readline())[2]))
        remove(self._parts)

    def _chain(self, position: int) -> Iterator[tuple[Path, int, int]]:
        """The lines that follow on from one another. Those already merged, or drawn twice, are in no chain."""
        number = self._merged[position]
        while place := self._places.get((position, number)):
            yield place
            number += place[2]


def _lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from file
