"""The two files that say what an output folder is."""

import os
from collections.abc import Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import read_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.version import FORMAT_VERSION

MANIFEST, STARTED = "manifest.json", ".started.json"


def is_own_manifest(path: Path) -> bool:
    try:
        return {"format_version", "stage"} <= read_json(path).keys()
    except (CodexlabError, OSError):
        return False


def read_manifest(folder: Path) -> Row | None:
    """The manifest of a finished output folder; None for any other folder."""
    if not is_own_manifest(folder / MANIFEST):
        return None
    manifest = read_json(folder / MANIFEST)
    require(
        manifest["format_version"] <= FORMAT_VERSION,
        f"{folder} has format version {manifest['format_version']}, from a newer codexlab. Upgrade codexlab.",
    )
    return manifest


def finished_outputs(root: Path) -> dict[Path, Row]:
    """The manifests of a folder and of those inside it, by folder."""
    found = {path.parent: read_manifest(path.parent) for path in sorted(root.rglob(MANIFEST))}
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
