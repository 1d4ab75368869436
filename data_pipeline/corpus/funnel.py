"""Counting files and bytes by what became of them."""

import collections
from collections.abc import Iterable
from pathlib import Path
from typing import Self, TextIO

from codexlab.io.errors import printable
from codexlab.io.files import read_json, write_json
from codexlab.io.jsonl import Row, to_line
from codexlab.outputs.fingerprints import file_digest

DROPPED = "dropped.jsonl"
_COUNTS = "counts.json"
_READ_ERRORS_SHOWN = 3
# The reasons for dropping a file, in the order of the steps.
_REASONS = (
    "unreadable",
    "not_python",
    "undecodable",
    "binary",
    "empty",
    "too_large",
    "auto_generated",
    "longest_line",
    "mean_line_length",
    "low_alphanumeric",
    "license",
    "license_unknown",
    "benchmark",
    "heldout_project",
    "exact_duplicate",
    "near_duplicate",
)


class Funnel:
    """The counts of one task, or of a whole build. A file's outcome is its split, or the reason for dropping it."""

    def __init__(self) -> None:
        self.files: collections.Counter[str] = collections.Counter()
        self.bytes: collections.Counter[str] = collections.Counter()
        self.read_errors: list[str] = []  # only the first few
        self.unreached: list[str] = []  # the downloads that had a transient failure

    def add(self, outcome: str, size: int) -> None:
        self.files[outcome] += 1
        self.bytes[outcome] += size

    def drop(self, listing: TextIO, repo: str, path: str, size: int, reason: str, detail: str = "") -> None:
        """Count a dropped file, and write its row to `listing`."""
        self.add(reason, size)
        listing.write(to_line({"path": path, "repo": repo, "reason": reason, "bytes": size, "detail": detail}))
        if reason == "unreadable" and len(self.read_errors) < _READ_ERRORS_SHOWN:
            self.read_errors.append(printable(f"{path}: {detail or 'not a regular file'}"))

    def save(self, folder: Path) -> None:
        counts = {"files": self.files, "bytes": self.bytes, "faults": self.read_errors, "unreached": self.unreached}
        write_json(folder / _COUNTS, counts)

    @classmethod
    def total(cls, folders: Iterable[Path]) -> Self:
        """Add up the funnels that tasks have saved in these folders."""
        total = cls()
        for folder in folders:
            counts = read_json(folder / _COUNTS)
            total.files.update(counts["files"])
            total.bytes.update(counts["bytes"])
            total.read_errors = [*total.read_errors, *counts["faults"]][:_READ_ERRORS_SHOWN]
            total.unreached += counts["unreached"]
        return total

    def summary(self) -> Row:
        reasons = [reason for reason in _REASONS if self.files[reason]]
        outcomes = [*reasons, "train", "heldout"]
        return {
            "files_read": sum(self.files[outcome] for outcome in outcomes),
            "bytes_read": sum(self.bytes[outcome] for outcome in outcomes),
            "dropped": {reason: self.files[reason] for reason in reasons},
            "dropped_bytes": {reason: self.bytes[reason] for reason in reasons},
            "redacted_files": self.files["redacted"],
            "train_files": self.files["train"],
            "train_bytes": self.bytes["train"],
            "heldout_files": self.files["heldout"],
            "heldout_bytes": self.bytes["heldout"],
        }


def is_complete_scan(scan: Path) -> bool:
    """Return whether no download had a transient failure, so that a second scan would give the same."""
    return not read_json(scan / _COUNTS)["unreached"]


def counts_digest(scan: Path) -> str:
    """Return a digest that tells a shard's scan from an earlier scan in which a download failed."""
    return file_digest(scan / _COUNTS)
