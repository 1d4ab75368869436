"""Held-out problems, and the projects that they are from, as things to keep out of a corpus."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.jsonl import read_jsonl, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.registry import problems_from
from codexlab.problems.sets import locate_problems

HELDOUT_FILES = "heldout_files.jsonl"  # beside problems.jsonl: a digest of each Python file of the held-out projects


def source_digest(text: str) -> str:
    """The same for a file from a folder, an archive or a table, whatever its line endings."""
    return hashlib.sha256(b"".join(text.encode(errors="replace").split())).hexdigest()[:24]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    problems: list[Problem]
    projects_by_file: dict[str, str]  # by the file's digest
    paths: list[Path]

    @classmethod
    def of(cls, sources: Sequence[str]) -> "HeldOut":
        held = cls([], {}, [])
        for source in sources:
            _, path, rows, _ = locate_problems(source)
            held.paths.append(path)
            held.problems.extend(problems_from((place, row) for place, row in rows if row.get("split") == HELDOUT))
            listed = path.with_name(HELDOUT_FILES)
            for place, row in read_jsonl(listed) if listed.is_file() else ():
                held.projects_by_file[text_field(row, "digest", place)] = text_field(row, "project", place)
        return held

    def fingerprint(self) -> str:
        return digest([sorted(self.projects_by_file), [problem.fingerprint() for problem in self.problems]])
