"""Writing that a crash cannot leave half done."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError
from codexlab.io.json_limits import LONGEST_ROW, parse_json
from codexlab.io.jsonl import Row, to_line
from codexlab.io.text import read_limited

StrPath = str | os.PathLike[str]


def as_names(paths: Sequence[StrPath] | StrPath) -> list[str]:
    """One path or several, as a list."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def partial_name(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):  # on a read-only disk, even removing nothing fails
        path.unlink(missing_ok=True)


def publish(partial: Path, path: Path) -> None:
    """Give a finished file or folder its real name, once its bytes are on disk.

    A folder that is already there keeps its other files, which may be the user's.
    """
    for file in partial.rglob("*") if partial.is_dir() else [partial]:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    move(partial, path)


def move(source: Path, target: Path) -> None:
    """Into `target` if both are folders, and otherwise over it."""
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for child in sorted(source.iterdir()):
            move(child, target / child.name)
        source.rmdir()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)  # a rename, unless a link leads to another disk


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def files_under(path: Path) -> list[Path]:
    """A folder's files, or the file itself."""
    return sorted(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]))


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block succeeds."""
    partial = partial_name(path)
    remove(partial)
    try:
        yield partial
        publish(partial, path)
    finally:
        remove(partial)


@contextlib.contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        yield file


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    with atomic_text(path) as file:
        file.write(json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic_text(path) as file:
        file.writelines(map(to_line, rows))


def read_json(path: Path) -> Row:
    try:
        value = parse_json(read_limited(path, LONGEST_ROW))
    except ValueError as error:
        raise CodexlabError(f"{path} is not valid JSON ({error}). Restore it, or delete its folder.") from None
    if not isinstance(value, dict):
        raise CodexlabError(f"{path} does not hold a JSON object. Restore it, or delete its folder.")
    return value
