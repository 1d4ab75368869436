"""Writing files atomically, so that a crash cannot leave one half written; moving and removing them."""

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
    """Return one path or several as a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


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
    if partial.is_dir():
        for child in partial.rglob("*"):
            flush_to_disk(child)
    else:
        flush_to_disk(partial)
    move(partial, path)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move(source: Path, target: Path) -> None:
    """Merge `source` into `target` if both are folders, and otherwise replace `target`."""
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
    """Return the files at any depth in a folder, or the path itself if it is a file."""
    if path.is_dir():
        return sorted(child for child in path.rglob("*") if child.is_file())
    return [path] if path.is_file() else []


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
