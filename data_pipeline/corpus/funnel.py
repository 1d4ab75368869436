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
_EXAMPLES = 3
# In the order of the steps.
_REASONS = ["unreadable", "not_python", "undecodable", "binary", "empty", "too_large", "auto_generated", "longest_line"]
_REASONS += ["mean_line_length", "low_alphanumeric", "license", "license_unknown", "benchmark"]
_REASONS += ["exact_duplicate", "near_duplicate"]


class Funnel:
    def __init__(self) -> None:
        self.files: collections.Counter[str] = collections.Counter()
        self.bytes: collections.Counter[str] = collections.Counter()
        self.faults: list[str] = []  # the first few things that could not be read
        self.unreached: list[str] = []  # the downloads that failed for a reason that may pass

    def add(self, outcome: str, size: int) -> None:
        self.files[outcome] += 1
        self.bytes[outcome] += size

    def drop(self, listing: TextIO, repo: str, path: str, size: int, reason: str, detail: str = "") -> None:
        self.add(reason, size)
        listing.write(to_line({"path": path, "repo": repo, "reason": reason, "bytes": size, "detail": detail}))
        if reason == "unreadable" and len(self.faults) < _EXAMPLES:
            self.faults.append(printable(f"{path}: {detail or 'not a regular file'}"))

    def save(self, folder: Path) -> None:
        write_json(folder / _COUNTS, vars(self))

    @classmethod
    def of(cls, folders: Iterable[Path]) -> Self:
        total = cls()
        for folder in folders:
            counts = read_json(folder / _COUNTS)
            total.files.update(counts["files"])
            total.bytes.update(counts["bytes"])
            total.faults = [*total.faults, *counts["faults"]][:_EXAMPLES]
            total.unreached += counts.get("unreached", [])
        return total

    def summary(self) -> Row:
        reasons = [reason for reason in _REASONS if self.files[reason]]
        splits = ["train", "heldout"]
        return {
            "files_read": sum(self.files[outcome] for outcome in reasons + splits),
            "bytes_read": sum(self.bytes[outcome] for outcome in reasons + splits),
            "dropped": {reason: self.files[reason] for reason in reasons},
            "dropped_bytes": {reason: self.bytes[reason] for reason in reasons},
            "redacted_files": self.files["redacted"],
            **{f"{split}_{unit}": vars(self)[unit][split] for split in splits for unit in ("files", "bytes")},
        }


def is_final(scanned: Path) -> bool:
    """Whether a second scan would give the same. The first release did not note which failures may pass."""
    counts = read_json(scanned / _COUNTS)
    return not counts.get("unreached", counts["faults"])


def counts_digest(scanned: Path) -> str:
    """It tells a shard's scan from an earlier one in which a download failed."""
    return file_digest(scanned / _COUNTS)
