"""Choosing whole groups to hold out, and keeping held-out problems and their projects out of a corpus."""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from codexlab.io.jsonl import read_jsonl, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.registry import problems_from
from codexlab.problems.sets import locate_problems

HELDOUT_FILES = "heldout_files.jsonl"  # beside problems.jsonl: a digest of each Python file of the held-out projects
Group = TypeVar("Group")


def source_digest(text: str) -> str:
    """Return a digest that ignores white space, so that a file has the same one in a folder, an archive or a table."""
    return hashlib.sha256(b"".join(text.encode(errors="replace").split())).hexdigest()[:24]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    problems: list[Problem]
    projects_by_file: dict[str, str]  # by the file's `source_digest`
    paths: list[Path]

    @classmethod
    def of(cls, sources: Sequence[str]) -> "HeldOut":
        """Read the held-out split of each dataset, and the digests of its projects' files where it lists them."""
        problems: list[Problem] = []
        projects_by_file = {}
        paths = []
        for source in sources:
            located = locate_problems(source)
            paths.append(located.path)
            heldout_rows = ((place, row) for place, row in located.rows if row.get("split") == HELDOUT)
            problems.extend(problems_from(heldout_rows))
            digests_path = located.path.with_name(HELDOUT_FILES)
            if digests_path.is_file():
                for place, row in read_jsonl(digests_path):
                    projects_by_file[text_field(row, "digest", place)] = text_field(row, "project", place)
        return cls(problems, projects_by_file, paths)

    def fingerprint(self) -> str:
        return digest([sorted(self.projects_by_file), [problem.fingerprint() for problem in self.problems]])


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
