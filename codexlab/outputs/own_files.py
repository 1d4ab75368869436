"""The files in a folder that a command may write, and so the only ones that it may remove.

What is replaced is first set aside, so that a command which fails before it has written anything can put it back.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from codexlab.io.files import atomic, files_under, link_or_copy, move, partial_name, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.contents import is_result
from codexlab.outputs.fingerprints import file_digest
from codexlab.outputs.manifest import MANIFEST, REPLACED, STARTED, is_unfinished

EARLIER = "earlier"
_CHANGED = ".changed"
_SHARD_SUFFIXES = (".bin", ".parquet")  # nobody edits these


class OwnFiles:
    """`patterns` are globs, such as "scores.json" or "train/*.bin". Each one's first part is a plain name."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self._folder = folder
        self._patterns = patterns
        self._aside = folder / REPLACED
        self.names = list(dict.fromkeys(pattern.partition("/")[0] for pattern in patterns))

    def existing(self) -> list[Path]:
        """Finished or partial."""
        partial = [f"{pattern}.partial" for pattern in [*self._patterns, *self.names]]
        return self._matching([*self._patterns, *partial])

    def results(self) -> list[Path]:
        return [file for path in self._matching(filter(is_result, self._patterns)) for file in files_under(path)]

    def state(self) -> dict[Path, tuple[int, int]]:
        """It changes whenever one of the files does, and is empty if there is none."""
        statuses = {file: file.stat() for path in self.existing() for file in files_under(path)}
        return {file: (status.st_size, status.st_mtime_ns) for file, status in statuses.items()}

    def in_the_way(self, earlier: Row | None) -> list[str]:
        """What stands under the command's names, and was not written by its `earlier` run here."""
        if earlier is None:
            unclaimed = [*self.names, *(f"{name}.partial" for name in self.names), MANIFEST, STARTED]
        else:
            unclaimed = [name for name in self.names if name not in earlier.get("files", self.names)]
        foreign = [name for name in unclaimed if _holds_something(self._folder / name)]
        if earlier and "contents" in earlier and not foreign:
            return [name for name in map(self.name_of, self.results()) if name not in earlier["contents"]]
        return foreign

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self._folder))

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Undone by `put_back` until `set_record_aside`, and after it unless new files have been written."""
        for path in paths:
            move(path, self._aside / self.name_of(path))

    def set_record_aside(self, started: Row) -> None:
        """In this order, a crash never leaves the folder without a record, or the old files under the new one."""
        is_finished = (self._folder / MANIFEST).exists()
        self._aside.mkdir(exist_ok=True)
        if not is_finished:
            shutil.copyfile(self._folder / STARTED, self._aside / STARTED)
        write_json(self._folder / STARTED, started)
        if is_finished:
            move(self._folder / MANIFEST, self._aside / MANIFEST)

    def put_back(self) -> bool:
        """Return whether anything had been set aside."""
        if not self._aside.is_dir():
            return False
        for record in (MANIFEST, STARTED):  # first, so that `recover` finishes the work after a crash
            if (self._aside / record).exists():
                move(self._aside / record, self._folder / record)
        move(self._aside, self._folder)
        remove(partial_name(self._folder / STARTED))
        if (self._folder / MANIFEST).exists():
            remove(self._folder / STARTED)
        return True

    def discard(self) -> None:
        doomed = partial_name(self._aside)  # so that a half-deleted one is never put back
        remove(doomed)
        if self._aside.is_dir():
            remove(self._aside.rename(doomed))

    def recover(self) -> None:
        """After a kill, keep the new work if there is any, and otherwise the old."""
        records = [self._aside / name for name in (MANIFEST, STARTED) if (self._aside / name).exists()]
        has_begun = records and is_unfinished(self._folder) and not _same_bytes(records[0], self._folder / STARTED)
        if not (has_begun and self.state()):
            self.put_back()
        self.discard()

    def keep_copies(self, changed: Iterable[str]) -> None:
        """A file that has changed since it was written may hold someone's edits."""
        for path in (self._folder / name for name in changed):
            if path.is_file() and path.stat().st_size and path.suffix not in _SHARD_SUFFIXES:
                copy = self._folder / _CHANGED / file_digest(path)[:8] / path.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                warn(f"{path} has changed since it was written. It is kept as {copy}.")

    def keep_earlier(self, paths: Iterable[Path], label: str) -> Path:
        """Copy results that are about to be superseded to a folder that no command touches again."""
        folder = self._folder / EARLIER / label
        with atomic(folder) as partial:
            for file in (file for path in paths for file in files_under(path)):
                copy = partial / self.name_of(file)
                copy.parent.mkdir(parents=True, exist_ok=True)
                # Weights are never changed in place, so they can be shared.
                (link_or_copy if file.suffix == ".safetensors" else shutil.copyfile)(file, copy)
        return folder

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        return sorted({path for pattern in patterns for path in self._folder.glob(pattern)})


def _holds_something(path: Path) -> bool:
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    return os.path.lexists(path) and not is_empty_folder


def _same_bytes(first: Path, second: Path) -> bool:
    return first.read_bytes() == second.read_bytes()
