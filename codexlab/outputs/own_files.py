"""The files in a folder that a command may write, and so the only ones that it may remove.

What is replaced is first set aside, so that a command which fails before it has written anything can put it back.
"""

import fnmatch
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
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
    """The files that one command owns in its output folder.

    `patterns` are globs, such as "scores.json" or "train/*.bin". The first part of each is a plain name.
    """

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self._folder = folder
        self._patterns = patterns
        self._aside = folder / REPLACED
        # The files and subfolders that the command owns, directly in the folder.
        self.names = list(dict.fromkeys(pattern.partition("/")[0] for pattern in patterns))

    def existing(self) -> list[Path]:
        """Return the paths that exist, finished or partial."""
        partial = [f"{pattern}.partial" for pattern in [*self._patterns, *self.names]]
        return self._glob([*self._patterns, *partial])

    def results(self) -> list[Path]:
        """Return the finished files, without those that only serve to resume."""
        return _all_files(self._glob(filter(is_result, self._patterns)))

    def state(self) -> dict[Path, tuple[int, int]]:
        """Return each file's size and time of change. The state is empty if nothing has been written."""
        state = {}
        for file in _all_files(self.existing()):
            status = file.stat()
            state[file] = (status.st_size, status.st_mtime_ns)
        return state

    def foreign_names(self, earlier: Row | None) -> list[str]:
        """Return what lies under the command's names although its `earlier` run in this folder did not write it."""
        if earlier is None:
            partial = [f"{name}.partial" for name in self.names]
            unclaimed = [*self.names, *partial, MANIFEST, STARTED]
        else:
            claimed = earlier.get("files", self.names)
            unclaimed = [name for name in self.names if name not in claimed]
        foreign = [name for name in unclaimed if _holds_something(self._folder / name)]
        if earlier and "contents" in earlier and not foreign:
            # A user's file may also match a pattern inside one of the command's subfolders.
            return [name for name in map(self.name_of, self.results()) if name not in earlier["contents"]]
        return foreign

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self._folder))

    def matches(self, path: Path, patterns: Iterable[str]) -> bool:
        name = self.name_of(path)
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)

    def existing_except(self, patterns: Collection[str]) -> list[Path]:
        return [path for path in self.existing() if not self.matches(path, patterns)]

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Move files out of the way, so that `put_back` can restore them for as long as nothing new is written."""
        for path in paths:
            move(path, self._aside / self.name_of(path))

    def set_record_aside(self, started: Row) -> None:
        """Replace the folder's record by `started`.

        The steps are in such an order that a crash never leaves the folder without a record, or the old files under the
        new record.
        """
        is_finished = (self._folder / MANIFEST).exists()
        self._aside.mkdir(exist_ok=True)
        if not is_finished:
            shutil.copyfile(self._folder / STARTED, self._aside / STARTED)
        write_json(self._folder / STARTED, started)
        if is_finished:
            move(self._folder / MANIFEST, self._aside / MANIFEST)

    def put_back(self) -> bool:
        """Restore what was set aside, and return whether there was anything."""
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
        """Delete what was set aside."""
        doomed = partial_name(self._aside)  # it is renamed first, so that a half-deleted folder is never put back
        remove(doomed)
        if self._aside.is_dir():
            remove(self._aside.rename(doomed))

    def recover(self) -> None:
        """After a kill, keep the new work if there is any, and otherwise the old."""
        if not (self._has_new_record() and self.state()):
            self.put_back()
        self.discard()

    def _has_new_record(self) -> bool:
        """Return whether `set_record_aside` ran to its end."""
        if not is_unfinished(self._folder):
            return False
        for name in (MANIFEST, STARTED):
            old_record = self._aside / name
            if old_record.exists():
                return old_record.read_bytes() != (self._folder / STARTED).read_bytes()
        return False

    def back_up_edits(self, changed: Iterable[str]) -> None:
        """Copy the files that have changed since they were written, since they may hold someone's edits."""
        for name in changed:
            path = self._folder / name
            if path.is_file() and path.stat().st_size and path.suffix not in _SHARD_SUFFIXES:
                copy = self._folder / _CHANGED / file_digest(path)[:8] / path.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                warn(f"{path} has changed since it was written. It is kept as {copy}.")

    def archive(self, paths: Iterable[Path], label: str) -> Path:
        """Copy results that are about to be superseded to a folder that no command touches again."""
        folder = self._folder / EARLIER / label
        with atomic(folder) as partial:
            for file in _all_files(paths):
                copy = partial / self.name_of(file)
                copy.parent.mkdir(parents=True, exist_ok=True)
                if file.suffix == ".safetensors":  # weights are never changed in place, so they can be shared
                    link_or_copy(file, copy)
                else:
                    shutil.copyfile(file, copy)
        return folder

    def _glob(self, patterns: Iterable[str]) -> list[Path]:
        matches: set[Path] = set()
        for pattern in patterns:
            matches.update(self._folder.glob(pattern))
        return sorted(matches)


def _all_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        files += files_under(path)
    return files


def _holds_something(path: Path) -> bool:
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    return os.path.lexists(path) and not is_empty_folder
