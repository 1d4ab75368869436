"""The two files that say what an output folder is."""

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
REPLACED = ".codexlab-replaced"
_OPENING = re.compile(rb'\{\s*"format_version": \d+,\s*"stage": "')
_KEYS = ("config", "inputs", "counts", "files")


def is_own_manifest(path: Path) -> bool:
    """Damaged or not. Other tools write files of this name too."""
    try:
        with path.open("rb") as file:
            return bool(_OPENING.match(file.read(100))) or {"format_version", "stage"} <= read_json(path).keys()
    except (CodexlabError, OSError):
        return False


class DamagedManifest(CodexlabError):
    """`record` holds the entries that can still be read."""

    def __init__(self, message: str, record: Row | None = None) -> None:
        super().__init__(message)
        self.record = record or {}


def read_manifest(folder: Path) -> Row | None:
    """The manifest of a finished output folder; None for any other folder."""
    path = folder / MANIFEST
    if not is_own_manifest(path):
        return None
    damaged = f"{path} is damaged. Restore it, or run the command that made it again."
    try:
        manifest = read_json(path)
    except CodexlabError:
        raise DamagedManifest(damaged, _whole_entries(path)) from None
    version = manifest["format_version"]
    require(
        isinstance(version, int) and version <= FORMAT_VERSION,
        f"{folder} has format version {version}, from a newer codexlab. Upgrade codexlab.",
    )
    if not all(isinstance(manifest.get(key), dict | list) for key in _KEYS):
        raise DamagedManifest(damaged, {"stage": manifest["stage"]})
    return manifest


def _whole_entries(path: Path) -> Row:
    """Of a manifest that is cut short. What identifies the output stands first."""
    whole = path.read_bytes().rpartition(b',\n  "')[0]
    try:
        entries = json.loads(whole + b"}")
    except (ValueError, RecursionError):
        return {}
    return _unfinished(entries)


def _unfinished(record: Row) -> Row:
    return {key: value for key, value in record.items() if key not in ("counts", "contents")}


def finished_outputs(root: Path) -> dict[Path, Row]:
    """The manifests of a folder and of those inside it, by folder."""
    folders = (path.parent for path in sorted(root.rglob(MANIFEST)) if path.parent.name != REPLACED)
    found = {folder: read_manifest(folder) for folder in folders}
    return {folder: manifest for folder, manifest in found.items() if manifest}


def is_unfinished(folder: Path) -> bool:
    return (folder / STARTED).is_file() and not (folder / MANIFEST).is_file()


def visible_files(root: Path, skipped_folders: set[str]) -> Iterator[Path]:
    """A folder's files in a fixed order, leaving out hidden ones, virtual environments and codexlab's own output."""
    for folder, subfolders, names in os.walk(root, onerror=lambda error: warn(f"a folder is left out: {error}")):
        is_output = STARTED in names or (MANIFEST in names and is_own_manifest(Path(folder, MANIFEST)))
        if Path(folder) != root and (is_output or "pyvenv.cfg" in names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in skipped_folders)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def earlier_record(folder: Path) -> Row | None:
    """What a command has left of how it made the folder. Only a finished one's has `counts`."""
    try:
        manifest = read_manifest(folder)
    except DamagedManifest as damage:
        return damage.record
    if manifest or not is_unfinished(folder):
        return manifest
    with contextlib.suppress(CodexlabError):
        started = read_json(folder / STARTED)
        if {"stage", "config", "inputs"} <= started.keys():
            return _unfinished(started)
    return None


def written_in(folders: Iterable[Path]) -> list[Path]:
    """The files and folders that commands have written in these."""
    return [folder / name for folder in folders for name in (earlier_record(folder) or {}).get("files", ())]
