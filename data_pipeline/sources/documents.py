"""A source file as text, and the pieces of a source that workers read."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from codexlab.pysource.decoding import decode_source


@dataclasses.dataclass(frozen=True)
class Document:
    repo: str
    path: str
    content: str = ""
    license: str = ""  # an SPDX expression, where one was asked for and found
    unusable: str | None = None  # why there is no text to judge
    size: int = 0  # of an unusable file, where it is known
    detail: str = ""
    is_transient: bool = False  # whether what made it unreadable is a failure of a download that is worth trying again


@dataclasses.dataclass(frozen=True)
class Reading:
    most_bytes: int  # of one file as stored
    wants_license: bool
    part_bytes: int


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    stamp: str  # changes whenever the documents do
    size: int  # an estimate, for grouping parts into shards
    read: Callable[[], Iterator[Document]]  # must survive pickling
    source: str = ""  # as the user named it, if it is fetched; it may hold a password
    failure: str = ""  # of looking it up, if that may pass


def is_python(name: str) -> bool:
    return name.lower().endswith(".py")


def storable(name: str) -> str:
    """A name that is not UTF-8 would not fit in Parquet."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def decoded(repo: str, path: str, data: bytes, license: str = "") -> Document:
    if (text := decode_source(data)) is None:
        return Document(repo, path, unusable="binary" if b"\0" in data else "undecodable", size=len(data))
    return Document(repo, path, text, license)


_BYTES_BY_CONTENT = 2**28


class Stamper:
    """A source's first 256 MiB go by content, so that a copy counts as the same; the rest by size and time."""

    def __init__(self) -> None:
        self._allowance = _BYTES_BY_CONTENT

    def stamp(self, path: Path) -> tuple[int, str]:
        """The file's size, and its stamp."""
        try:
            status = path.stat()
            if not path.is_file():
                return 0, "unreadable"
            if status.st_size > self._allowance:
                return status.st_size, f"{status.st_size} {status.st_mtime_ns}"
            self._allowance -= status.st_size
            with path.open("rb", buffering=0) as file:
                if status.st_size < 2**20:
                    return status.st_size, hashlib.sha256(file.read()).hexdigest()
                return status.st_size, hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return 0, "unreadable"
