"""What every kind of source gives: parts, each with a stamp, which workers read as documents."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from codexlab.pysource.decoding import decode_source

_BYTES_STAMPED_BY_CONTENT = 2**28
_SMALL_FILE = 2**20  # quicker to read whole than through `hashlib.file_digest`


@dataclasses.dataclass(frozen=True)
class Document:
    """One source file, or the reason why it has no text."""

    repo: str
    path: str
    content: str = ""
    license: str = ""  # an SPDX expression, where one was asked for and found
    unusable: str | None = None  # why there is no text to judge, as dropped.jsonl names it
    size: int = 0  # of an unusable file, where it is known
    detail: str = ""
    is_transient: bool = False  # whether it is unreadable through a failed download that is worth retrying


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    max_file_bytes: int  # a file of this size or more, as it is stored, is not read
    wants_license: bool
    part_bytes: int  # the size to aim for when a source is cut into parts

    @property
    def download_bytes(self) -> int:
        """The size that is assumed for a download, since the real one is not known in advance."""
        return self.part_bytes // 4


@dataclasses.dataclass(frozen=True)
class Part:
    """A piece of a source that one worker reads from start to end."""

    name: str
    stamp: str  # changes whenever the documents do
    size: int  # an estimate, for grouping parts into shards
    read: Callable[[], Iterator[Document]]  # must survive pickling
    source: str = ""  # as the user named it, if it is fetched; it may hold a password
    failure: str = ""  # why it could not be looked up, if that failure is transient


def is_python(name: str) -> bool:
    return name.lower().endswith(".py")


def storable(name: str) -> str:
    """Replace the characters of a file's name that are not UTF-8, which Parquet cannot store."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def decode_document(repo: str, path: str, data: bytes, license: str = "") -> Document:
    text = decode_source(data)
    if text is None:
        reason = "binary" if b"\0" in data else "undecodable"
        return Document(repo, path, unusable=reason, size=len(data))
    return Document(repo, path, text, license)


class Stamper:
    """Makes the stamps that tell whether a source's local files have changed.

    The first 256 MiB are stamped by content, so that a copy counts as the same. The rest is stamped by size and time,
    so that hundreds of gigabytes are not read twice.
    """

    def __init__(self) -> None:
        self._bytes_left = _BYTES_STAMPED_BY_CONTENT

    def stamp(self, path: Path) -> tuple[int, str]:
        """Return the file's size and its stamp."""
        try:
            status = path.stat()
            if not path.is_file():
                return 0, "unreadable"
            if status.st_size > self._bytes_left:
                return status.st_size, f"{status.st_size} {status.st_mtime_ns}"
            self._bytes_left -= status.st_size
            with path.open("rb", buffering=0) as file:
                if status.st_size < _SMALL_FILE:
                    return status.st_size, hashlib.sha256(file.read()).hexdigest()
                return status.st_size, hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return 0, "unreadable"
