"""The .py files under a folder."""

import functools
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions, Stamper, decode_document, storable
from codexlab.outputs.fingerprints import digest
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_SMALLEST_FILE = 1024  # what opening a file costs, in bytes of work


class _Origin(NamedTuple):
    repo: str
    license: str


def python_parts(root: Path, files: Iterable[Path], options: ReadOptions) -> Iterator[Part]:
    """Group the files, which lie under `root`, into parts of about `part_bytes`."""
    stamper = Stamper()
    origin_of = _origin_finder(root, options.wants_license)
    root_length = len(os.path.join(root, ""))  # slicing a string is far quicker than `Path.relative_to`
    entries: list[tuple[str, str, str]] = []
    stamps: list[str] = []
    size = 0

    def make_part() -> Part:
        listing = zlib.compress(json.dumps(entries).encode())  # compressed, since the plan holds every path in memory
        read = functools.partial(_read_files, root, listing, options)
        return Part(str(root), digest([entries, stamps]), size, read)

    for path in files:
        file_size, stamp = stamper.stamp(path)
        origin = origin_of(path.parent)
        entries.append((str(path)[root_length:], origin.repo, origin.license))
        stamps.append(stamp)
        if file_size >= options.max_file_bytes:  # it will not be read
            file_size = 0
        size += max(_SMALLEST_FILE, file_size)
        if size >= options.part_bytes:
            yield make_part()
            entries = []
            stamps = []
            size = 0
    if entries:
        yield make_part()


def _origin_finder(root: Path, wants_license: bool) -> Callable[[Path], _Origin]:
    """Return a cached function that gives the repository and the licence of a folder under `root`.

    The repository is the outermost project around the folder, or else the subfolder of `root` that it lies in.
    """

    @functools.lru_cache(maxsize=256)
    def outermost_project(folder: Path) -> Path | None:
        if folder == root:
            return root if _is_project(root) or (root / "__init__.py").exists() else None
        if outer := outermost_project(folder.parent):
            return outer
        return folder if _is_project(folder) else None

    @functools.lru_cache(maxsize=256)
    def nearest_license(folder: Path) -> str:
        files = [path for path in sorted(folder.iterdir()) if is_license_file(path.name) and path.is_file()]
        if files or folder == root:
            return identify([_read_license(path) for path in files])
        return nearest_license(folder.parent)

    @functools.lru_cache(maxsize=256)
    def origin_of(folder: Path) -> _Origin:
        if project := outermost_project(folder):
            repo_parts = project.relative_to(root).parts
        else:
            repo_parts = folder.relative_to(root).parts[:1]
        license = nearest_license(folder) if wants_license else ""
        return _Origin(str(Path(root.name, *repo_parts)), license)

    return origin_of


def _is_project(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _PROJECT_MARKS)


def _read_license(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LICENSE_BYTES)
    except OSError:
        return b""


def _read_files(root: Path, listing: bytes, options: ReadOptions) -> Iterator[Document]:
    for name, repo, license in json.loads(zlib.decompress(listing)):
        path = root / name
        repo = storable(repo)
        name = storable(name)
        try:
            if not path.is_file():  # opening a pipe would wait for ever
                yield Document(repo, name, unusable="unreadable")
                continue
            size = path.stat().st_size
            if size >= options.max_file_bytes:
                yield Document(repo, name, unusable="too_large", size=size)
            else:
                yield decode_document(repo, name, path.read_bytes(), license)
        except OSError as error:
            yield Document(repo, name, unusable="unreadable", detail=error.strerror or "")
