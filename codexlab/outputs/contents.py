"""Listing a finished folder's files with their sizes and digests, and checking later that they are intact."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import read_json
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import file_digest, file_digests
from codexlab.outputs.manifest import read_manifest
from codexlab.outputs.migrations.unlisted_contents import damage_by_counts

# People edit these on purpose, so they need only be there and, if they are JSON, be valid.
_EDITABLE = (
    "README.md",
    "chat_template.jinja",
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "tokenizer_config.json",
)
_OPTIONAL = ("model/README.md", "adapter/README.md")  # not worth training again for
_DAMAGED_FILES_SHOWN = 3


def is_result(name: str) -> bool:
    """Hidden files and checkpoints are not results: they only serve to resume, and can be deleted afterwards."""
    return not name.startswith((".", "checkpoints"))


def list_contents(folder: Path, files: Iterable[Path]) -> dict[str, Row]:
    """Return the manifest's `contents`: each file's size and digest, by its path in the folder."""
    contents = {}
    for path, sha256 in file_digests(list(files)).items():
        contents[str(path.relative_to(folder))] = {"bytes": path.stat().st_size, "sha256": sha256}
    return dict(sorted(contents.items()))


def damaged_files(folder: Path, manifest: Row, under: str = ".") -> dict[str, str]:
    """Return what is wrong with each damaged file at or below `under`, by its path in the folder."""
    damage = {}
    if "contents" not in manifest:
        for name in manifest["files"]:
            if is_result(name) and Path(name).is_relative_to(under):
                damage.update(damage_by_counts(folder, name, manifest["counts"]))
        return damage

    contents = manifest["contents"]
    names = [name for name in contents if Path(name).is_relative_to(under) and name not in _OPTIONAL]
    # Hash the files in parallel first. The checks below then find the digests cached.
    file_digests([folder / name for name in names if "sha256" in contents[name]])
    for name in names:
        if problem := _damage(folder / name, contents[name]):
            damage[name] = problem
    return damage


def changed_files(folder: Path, manifest: Row) -> list[str]:
    """Return the paths in the folder of the files that are damaged or have been edited."""
    if "contents" not in manifest:
        return list(damaged_files(folder, manifest))
    return [name for name, entry in manifest["contents"].items() if _difference(folder / name, entry)]


def require_intact(path: Path) -> None:
    """Raise if `path` is a damaged output folder, or a damaged file or folder in one. Any other path passes."""
    absolute = Path(os.path.abspath(path))
    for folder in [absolute, *absolute.parents[:2]]:
        if manifest := read_manifest(folder):
            damage = damaged_files(folder, manifest, str(absolute.relative_to(folder)))
            require(
                not damage,
                f"{folder} is damaged: {describe_damage(damage)}. Run the `{manifest['stage']}` command that made it "
                "again, to repair it. If you changed it on purpose, copy the files elsewhere and give the copy.",
            )
            return


def describe_damage(damage: Mapping[str, str]) -> str:
    clauses = [f"{name} {problem}" for name, problem in damage.items()]
    if len(clauses) > _DAMAGED_FILES_SHOWN:
        clauses[_DAMAGED_FILES_SHOWN:] = [f"and {len(clauses) - _DAMAGED_FILES_SHOWN:,} more"]
    return "; ".join(clauses)


def _damage(path: Path, entry: Row) -> str | None:
    if path.name not in _EDITABLE or not path.is_file():
        return _difference(path, entry)
    if path.suffix == ".json":
        try:
            read_json(path)
        except (CodexlabError, OSError):
            return "cannot be read"
    return None


def _difference(path: Path, entry: Row) -> str | None:
    """Return how a file differs from its entry in the manifest's `contents`, or None if it does not."""
    if not path.is_file():
        return "is missing"
    size = path.stat().st_size
    if size != entry["bytes"]:
        return f"has {size:,} bytes where {entry['bytes']:,} were written"
    if "sha256" in entry and file_digest(path) != entry["sha256"]:
        return "has changed since it was written"
    return None
