"""The .py files under a folder."""

import functools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.sources.documents import Document, Part, Reading, Stamper, decoded, storable
from codexlab.outputs.fingerprints import digest
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_SMALLEST_FILE = 1024  # what opening a file costs, in bytes of work


def python_parts(root: Path, files: Iterable[Path], reading: Reading) -> Iterator[Part]:
    stamper = Stamper()
    origin = _origins(root, reading.wants_license)
    skipped = len(str(root / "x")) - 1
    entries: list[tuple[str, str, str]] = []
    stamps: list[str] = []
    size = 0

    def part() -> Part:
        listing = zlib.compress(json.dumps(entries).encode())  # the plan holds every path in memory
        return Part(str(root), digest([entries, stamps]), size, functools.partial(_read, root, listing, reading))

    for path in files:
        file_size, stamp = stamper.stamp(path)
        entries.append((str(path)[skipped:], *origin(path.parent)))
        stamps.append(stamp)
        size += max(_SMALLEST_FILE, file_size if file_size < reading.most_bytes else 0)
        if size >= reading.part_bytes:
            yield part()
            entries = []
            stamps = []
            size = 0
    if entries:
        yield part()


def _origins(root: Path, wants_license: bool) -> Callable[[Path], tuple[str, str]]:
    """A folder's repository is the outermost project around it, else the subfolder of `root` that it lies in."""

    @functools.lru_cache(maxsize=256)
    def project(folder: Path) -> Path | None:
        if folder != root and (outer := project(folder.parent)):
            return outer
        marks = (*_PROJECT_MARKS, "__init__.py") if folder == root else _PROJECT_MARKS
        return folder if any((folder / mark).exists() for mark in marks) else None

    @functools.lru_cache(maxsize=256)
    def license_of(folder: Path) -> str:
        texts = [_start_of(path) for path in sorted(folder.iterdir()) if is_license_file(path.name) and path.is_file()]
        return identify(texts) if texts or folder == root else license_of(folder.parent)

    @functools.lru_cache(maxsize=256)
    def origin(folder: Path) -> tuple[str, str]:
        inner = project(folder) or root.joinpath(*folder.relative_to(root).parts[:1])
        return str(root.name / inner.relative_to(root)), license_of(folder) if wants_license else ""

    return origin


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LICENSE_BYTES)
    except OSError:
        return b""


def _read(root: Path, listing: bytes, reading: Reading) -> Iterator[Document]:
    for name, repo, license in json.loads(zlib.decompress(listing)):
        path = root / name
        names = (storable(repo), storable(name))
        try:
            if not path.is_file():  # opening a pipe would wait for ever
                yield Document(*names, unusable="unreadable")
            elif (size := path.stat().st_size) >= reading.most_bytes:
                yield Document(*names, unusable="too_large", size=size)
            else:
                yield decoded(*names, path.read_bytes(), license)
        except OSError as error:
            yield Document(*names, unusable="unreadable", detail=error.strerror or "")
