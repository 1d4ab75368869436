"""Reading and unpacking tar and zip archives, without trusting the paths or the sizes that they state."""

import dataclasses
import functools
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.text import open_binary

ARCHIVE_SUFFIX = re.compile(r"\.(zip|whl|tgz|tbz2|txz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)
_MAX_EXPANSION = 200
ALWAYS_ALLOWED = 2**28  # bytes that even the smallest archive may expand to
_LARGEST_HEADER = 2**20
_LONGEST_LINK = 4096
_LARGEST_FILE = 2**26
_CHUNK = 2**20
_EXPANDS_TOO_MUCH = f"it expands to over {_MAX_EXPANSION} times its size"


@dataclasses.dataclass(frozen=True)
class Member:
    """A regular file, or a link whose content is its target.

    `read` takes a limit, and works only until the next member is asked for.
    """

    name: str
    size: int  # as the archive claims it
    read: Callable[[int], bytes]
    is_link: bool = False


def safe_path(name: str) -> PurePosixPath:
    """Return a member's name as a relative path that cannot lead out of its folder."""
    parts = name.replace("\\", "/").split("/")
    return PurePosixPath(*(part for part in parts if part not in ("", ".", "..")))


def is_archive_url(name: str) -> bool:
    location = re.split("[?#]", name)[0]
    return bool(re.match("https?://", name) and ARCHIVE_SUFFIX.search(location))


def archive_members(path: Path, with_links: bool = False) -> Iterator[Member]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(path)
    allowance = ALWAYS_ALLOWED + _MAX_EXPANSION * path.stat().st_size
    members = _zip_members(path, allowance) if is_zip else _tar_members(path, allowance)
    return (member for member in members if with_links or not member.is_link)


def unpack_project(archive: Path, folder: Path) -> Path:
    """Unpack a project's source, and return its folder: an archive usually wraps the project in one."""
    unpack(archive_members(archive, with_links=True), folder)
    entries = list(folder.iterdir())
    require(entries, "it holds no files")
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def unpack(members: Iterable[Member], folder: Path) -> None:
    """Write the members, all inside the folder. A link to one of the project's own files or folders becomes a copy."""
    folder.mkdir(parents=True, exist_ok=True)
    links = {}
    for member in members:
        name = safe_path(member.name)
        path = folder / name
        if member.is_link:
            links[path] = posixpath.normpath(name.parent / os.fsdecode(member.read(_LONGEST_LINK)))
        elif member.size < _LARGEST_FILE and not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # it may be a hard link to a file that others share
            path.write_bytes(member.read(_LARGEST_FILE))
    _copy_link_targets(links, folder)


def _copy_link_targets(links: dict[Path, str], folder: Path) -> None:
    bytes_left = _LARGEST_FILE
    for path, target in [*links.items(), *links.items()]:  # twice, since a link may lead to another
        original = folder / target
        leads_outside = target.startswith(("/", ".."))
        if leads_outside or path.exists() or path.is_relative_to(original):
            continue
        for file in filter(Path.is_file, [original, *original.rglob("*")]):
            copy = path / file.relative_to(original)
            bytes_left -= file.stat().st_size + _LONGEST_LINK
            require(bytes_left > 0, "its links stand for too many files")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


class _BoundedStream:
    """The file that tarfile reads headers from. It only goes forward, and no header can make it read without bound."""

    def __init__(self, file: IO[bytes], allowance: int) -> None:
        self._file = file
        self._allowance = allowance
        self._position = 0

    def tell(self) -> int:
        return self._position

    def take(self, size: int) -> bytes:
        data = self._file.read(size)
        self._position += len(data)
        require(self._position <= self._allowance, _EXPANDS_TOO_MUCH)
        return data

    def read(self, size: int) -> bytes:
        require(0 <= size <= _LARGEST_HEADER, "it has a header of over a megabyte")
        return self.take(size)

    def seek(self, position: int) -> None:
        require(position >= self._position, "a header points backwards")
        while position > self._position:
            require(self.take(min(_CHUNK, position - self._position)), "it is cut short")

    def read_member(self, size: int, limit: int) -> bytes:
        data = self.take(min(size, limit))
        if len(data) < min(size, limit):
            raise EOFError("it is cut short")
        return data


def _tar_members(path: Path, allowance: int) -> Iterator[Member]:
    with open_binary(path) as file:
        stream: Any = _BoundedStream(file, allowance)
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            while member := archive.next():
                # tarfile would keep every header in memory.
                archive.members.clear()  # type: ignore[attr-defined]
                if member.isreg() and not member.issparse():
                    yield Member(member.name, member.size, functools.partial(stream.read_member, member.size))
                elif member.issym():
                    yield Member(member.name, 0, functools.partial(_read_link, member.linkname), is_link=True)
            # tarfile takes a damaged or missing header for the end. The real end is zeros, then the checksum.
            require(stream.tell() == archive.offset + tarfile.BLOCKSIZE, "it is cut short")
        while rest := stream.take(_CHUNK):
            require(not rest.strip(b"\0"), "it has a damaged header, or more after its end")


def _read_link(target: str, limit: int) -> bytes:
    return os.fsencode(target)[:limit]


def _zip_members(path: Path, allowance: int) -> Iterator[Member]:
    def read(member: zipfile.ZipInfo, limit: int) -> bytes:
        nonlocal allowance
        # zipfile cannot bound what the other methods expand to.
        require(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "only deflate is read in a zip")
        try:
            with archive.open(member) as file:
                data = file.read(limit)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise CodexlabError(first_line(error)) from None
        allowance -= len(data)
        return data

    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            require(allowance >= 0, _EXPANDS_TOO_MUCH)
            if not member.is_dir():
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                yield Member(member.filename, member.file_size, functools.partial(read, member), is_link)
