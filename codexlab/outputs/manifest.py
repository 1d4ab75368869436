"""A folder's record of how it was made: manifest.json once it is finished, and .started.json until then."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import read_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.version import FORMAT_VERSION

MANIFEST = "manifest.json"
STARTED = ".started.json"
REPLACED = ".codexlab-replaced"  # the folder in which old files wait while a command replaces them
_MANIFEST_START = re.compile(rb'\{\s*"format_version": \d+,\s*"stage": "')
_REQUIRED_KEYS = ("config", "inputs", "counts", "files")


def is_own_manifest(path: Path) -> bool:
    """Return whether codexlab wrote this file, even if it is damaged. Other tools write files of this name too."""
    try:
        with path.open("rb") as file:
            if _MANIFEST_START.match(file.read(100)):
                return True
        return {"format_version", "stage"} <= read_json(path).keys()
    except (CodexlabError, OSError):
        return False


class DamagedManifest(CodexlabError):
    """`record` holds the entries that can still be read."""

    def __init__(self, message: str, record: Row | None = None) -> None:
        super().__init__(message)
        self.record = record or {}


def read_manifest(folder: Path) -> Row | None:
    """Return the manifest of a finished output folder, or None for any other folder."""
    path = folder / MANIFEST
    if not is_own_manifest(path):
        return None
    message = f"{path} is damaged. Restore it, or run the command that made it again."
    try:
        manifest = read_json(path)
    except CodexlabError:
        raise DamagedManifest(message, _salvage_entries(path)) from None
    version = manifest["format_version"]
    require(
        isinstance(version, int) and version <= FORMAT_VERSION,
        f"{folder} has format version {version}, from a newer codexlab. Upgrade codexlab.",
    )
    if not all(isinstance(manifest.get(key), dict | list) for key in _REQUIRED_KEYS):
        raise DamagedManifest(message, {"stage": manifest["stage"]})
    return manifest


def _salvage_entries(path: Path) -> Row:
    """Return the whole entries of a manifest that is cut short. Those that identify the output come first in it."""
    whole = path.read_bytes().rpartition(b',\n  "')[0]
    try:
        entries = json.loads(whole + b"}")
    except (ValueError, RecursionError):
        return {}
    return _as_unfinished(entries)


def _as_unfinished(record: Row) -> Row:
    return {key: value for key, value in record.items() if key not in ("counts", "contents")}


def finished_outputs(root: Path) -> dict[Path, Row]:
    """Return the manifests of a folder and of the folders inside it, by folder."""
    manifests = {}
    for path in sorted(root.rglob(MANIFEST)):
        folder = path.parent
        if folder.name == REPLACED:
            continue
        if manifest := read_manifest(folder):
            manifests[folder] = manifest
    return manifests


def is_unfinished(folder: Path) -> bool:
    return (folder / STARTED).is_file() and not (folder / MANIFEST).is_file()


def visible_files(root: Path, skipped_folders: set[str]) -> Iterator[Path]:
    """Yield a folder's files in a fixed order, without hidden ones, virtual environments or codexlab's own output."""
    for folder, subfolders, names in os.walk(root, onerror=lambda error: warn(f"a folder is left out: {error}")):
        is_output = STARTED in names or (MANIFEST in names and is_own_manifest(Path(folder, MANIFEST)))
        if Path(folder) != root and (is_output or "pyvenv.cfg" in names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in skipped_folders)
        for name in sorted(names):
            if not name.startswith("."):
                yield Path(folder, name)


def earlier_record(folder: Path) -> Row | None:
    """Return what can be read of a folder's record, or None if it has none. Only a finished folder's has `counts`."""
    try:
        manifest = read_manifest(folder)
    except DamagedManifest as damage:
        return damage.record
    if manifest or not is_unfinished(folder):
        return manifest
    with contextlib.suppress(CodexlabError):
        started = read_json(folder / STARTED)
        if {"stage", "config", "inputs"} <= started.keys():
            return _as_unfinished(started)
    return None


def written_in(folders: Iterable[Path]) -> list[Path]:
    """Return the files and subfolders that commands have written in these folders."""
    paths = []
    for folder in folders:
        record = earlier_record(folder) or {}
        paths += [folder / name for name in record.get("files", ())]
    return paths
