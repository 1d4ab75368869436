"""What a finished folder's files held when they were written, and whether they still do."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import file_digest, file_digests
from codexlab.outputs.manifest import read_manifest
from codexlab.outputs.migrations.unlisted_contents import fault_of_form, faults_by_counts

# People edit these on purpose, so they need only be there and, if they are JSON, be valid.
_EDITABLE: tuple[str, ...] = ("README.md", "chat_template.jinja", "config.json")
_EDITABLE += ("adapter_config.json", "generation_config.json", "tokenizer_config.json")
_OPTIONAL = ("model/README.md", "adapter/README.md")  # not worth training again for


def is_result(name: str) -> bool:
    """Hidden files and checkpoints only serve to resume, and can be deleted from a finished folder."""
    return not name.startswith((".", "checkpoints"))


def list_contents(folder: Path, files: Iterable[Path]) -> dict[str, Row]:
    """The manifest's `contents`: by its path in the folder, each file's size and digest."""
    contents = {
        str(path.relative_to(folder)): {"bytes": path.stat().st_size, "sha256": sha256}
        for path, sha256 in file_digests(list(files)).items()
    }
    return dict(sorted(contents.items()))


def damaged_files(folder: Path, manifest: Row, under: str = ".") -> dict[str, str]:
    """What is wrong with each, by its path in the folder."""
    if "contents" not in manifest:
        names = [name for name in manifest["files"] if is_result(name) and Path(name).is_relative_to(under)]
        return dict(fault for name in names for fault in faults_by_counts(folder, name, manifest))
    listed = [name for name in manifest["contents"] if Path(name).is_relative_to(under) and name not in _OPTIONAL]
    file_digests([folder / name for name in listed if "sha256" in manifest["contents"][name]])  # all at once
    faults = {name: _fault(folder / name, manifest["contents"][name]) for name in listed}
    return {name: fault for name, fault in faults.items() if fault}


def changed_files(folder: Path, manifest: Row) -> list[str]:
    """Damaged, or edited."""
    if "contents" not in manifest:
        return list(damaged_files(folder, manifest))
    return [name for name, entry in manifest["contents"].items() if _difference(folder / name, entry)]


def require_intact(path: Path) -> None:
    """`path` is an output folder, or a file or folder in one. Any other path passes."""
    absolute = Path(os.path.abspath(path))
    for folder in [absolute, *absolute.parents[:2]]:
        if manifest := read_manifest(folder):
            faults = damaged_files(folder, manifest, str(absolute.relative_to(folder)))
            require(
                not faults,
                f"{folder} is damaged: {describe_damage(faults)}. Run the `{manifest['stage']}` command that made it "
                "again, to repair it. If you changed it on purpose, copy the files elsewhere and give the copy.",
            )
            return


def describe_damage(faults: Mapping[str, str]) -> str:
    shown = [f"{name} {fault}" for name, fault in itertools.islice(faults.items(), 3)]
    more = len(faults) - len(shown)
    return "; ".join(shown + ([f"and {more:,} more"] if more else []))


def _fault(path: Path, entry: Row) -> str | None:
    return fault_of_form(path) if path.name in _EDITABLE else _difference(path, entry)


def _difference(path: Path, entry: Row) -> str | None:
    if not path.is_file():
        return "is missing"
    size = path.stat().st_size
    if size != entry["bytes"]:
        return f"has {size:,} bytes where {entry['bytes']:,} were written"
    if "sha256" in entry and file_digest(path) != entry["sha256"]:
        return "has changed since it was written"
    return None
