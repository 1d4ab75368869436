"""An environment's archive, NAME.tar.gz: a project's source, and the versions of what it needs.

The archive holds `environment.json`, and the project's files under `project/FOLDER/`. NAME ends with a digest of them
all, so the same project has the same name on every machine, and a changed archive no longer fits its name.
"""

import dataclasses
import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.environments.lists import PIN
from codexlab.io.archives import archive_members, unpack
from codexlab.io.errors import CodexlabError, first_line, is_disk_full, require
from codexlab.io.files import files_under, read_json, remove

SUFFIX = ".tar.gz"
DESCRIPTION = "environment.json"
PROJECT = "project"
_DIGEST_CHARACTERS = 16
_LONGEST_LABEL = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """What an archive says about its project.

    Attributes:
        project: The project's name and perhaps its version, such as "shop 1.0".
        folder: The name of the project's folder, which matters if that folder is itself a package.
        pins: NAME==VERSION for each package to install.
        builds: Whether the project is built as a wheel.
    """

    project: str
    folder: str = "source"
    pins: tuple[str, ...] = ()
    builds: bool = False


class _Name:
    """Works out an archive's name from its members, which may come in any order."""

    def __init__(self, description: Description) -> None:
        words = re.findall(r"[A-Za-z0-9][A-Za-z0-9._]*", description.project)
        self._label = "-".join(words)[:_LONGEST_LABEL] or "project"
        self._entries: list[bytes] = []

    def add(self, path: str, content: bytes) -> None:
        self._entries.append(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())

    def __str__(self) -> str:
        digest = hashlib.sha256(b"".join(sorted(self._entries))).hexdigest()
        return f"{self._label}-{digest[:_DIGEST_CHARACTERS]}"


def write_archive(description: Description, files: Iterable[tuple[str, bytes]], folder: Path) -> str:
    """Write NAME.tar.gz in the folder, and return NAME. `files` gives each path in the project with its content."""
    name = _Name(description)
    partial = folder / f"environment{SUFFIX}.partial"
    try:
        # No time, owner, mode or file name of this machine's goes into the headers.
        with (
            partial.open("wb") as file,
            gzip.GzipFile(filename="", fileobj=file, mode="wb", compresslevel=6, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
        ):
            for path, content in _members(description, files):
                header = tarfile.TarInfo(path)
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))
                name.add(path, content)
        partial.rename(folder / f"{name}{SUFFIX}")
    finally:
        remove(partial)
    return str(name)


def _members(description: Description, files: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    yield DESCRIPTION, json.dumps(vars(description), indent=2).encode() + b"\n"
    for path, content in files:
        yield f"{PROJECT}/{description.folder}/{path}", content


def unpack_archive(name: str, archive: Path, folder: Path) -> Description:
    """Unpack an archive, which may have come from anyone, and check that it is the one of that name."""
    try:
        unpack(archive_members(archive), folder)
        description = read_description(folder)
        actual_name = _Name(description)
        for path in files_under(folder):
            is_expected = path == folder / DESCRIPTION or path.is_relative_to(folder / PROJECT / description.folder)
            require(is_expected, "it holds a file outside its project")
            actual_name.add(str(path.relative_to(folder)), path.read_bytes())
        require(str(actual_name) == name, "its content does not match its name")
    except (CodexlabError, OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        if is_disk_full(error):
            raise
        cause = first_line(error).replace(f"{folder}/", "")
        raise CodexlabError(f"{archive} is damaged ({cause}). Copy it again, or make the dataset anew.") from None
    return description


def read_description(folder: Path) -> Description:
    """Read the description in an unpacked archive."""
    require((folder / DESCRIPTION).is_file(), f"it has no {DESCRIPTION}")
    row = read_json(folder / DESCRIPTION)
    project, name, pins, builds = (row.get(key) for key in ("project", "folder", "pins", "builds"))
    if not (isinstance(project, str) and isinstance(name, str) and isinstance(pins, list) and isinstance(builds, bool)):
        raise CodexlabError(f"its {DESCRIPTION} is not complete")
    require(name not in ("", ".", "..") and "/" not in name, "its project's folder has a path for a name")
    # A pin goes to the installer, to which a URL or a path would mean something else.
    require(all(isinstance(pin, str) and PIN.fullmatch(pin) for pin in pins), "a pin is not NAME==VERSION")
    return Description(project=project, folder=name, pins=tuple(pins), builds=builds)
