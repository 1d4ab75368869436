"""The code that problems are made from: a project's files with the calls recorded in them, or a corpus's repository."""

import collections
import dataclasses
import gzip
import re
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath

from codexlab.data_pipeline.factory.record.origins import UNKNOWN, Origin
from codexlab.data_pipeline.factory.record.storage import (
    CALLS,
    SUMMARY,
    UNREADABLE,
    Recordings,
    SourceFile,
    read_recordings,
)
from codexlab.io.errors import require
from codexlab.io.files import read_json
from codexlab.io.jsonl import Row
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.corpus_files import shard_columns
from codexlab.outputs.manifest import visible_files
from codexlab.problems.problem import HELDOUT
from codexlab.pysource.decoding import decode_source
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file, stated_license
from codexlab.screening.personal import without_personal_values
from codexlab.screening.secrets import redact

_LARGEST_FILE = 2**20
_LARGEST_PROJECT = 2**28
_ROOTS = ("src", "lib", "python")
_NOT_ITS_OWN = {"__pycache__", "site-packages", "dist-packages", "node_modules", "build", "dist", "third_party"}
_NOT_ITS_OWN |= {"_vendor", "vendor", "vendored", "_vendored", "extern", "externals", "doc", "docs", "benchmarks"}
_OF_TESTS = re.compile(r"_?(tests?|testing|conftest|setup|idle_test|tests?_.*|.*_tests?)")


@dataclasses.dataclass(frozen=True)
class Codebase:
    recordings: Recordings
    origin: Origin | None
    libraries: dict[str, Origin] = dataclasses.field(default_factory=dict)  # by top-level module
    split: str = ""
    folder_licenses: dict[str, str] = dataclasses.field(default_factory=dict)  # by module

    def license_of(self, file: SourceFile) -> str:
        """As for a corpus: the file's own, else its nearest folder's, else its project's."""
        return stated_license(file.text) or self.folder_licenses.get(file.module) or self.origin_of(file)[1]

    def origin_of(self, file: SourceFile) -> Origin:
        top = file.module.partition(".")[0]
        return (file.in_project and self.origin) or self.libraries.get(top) or (top, UNKNOWN)


def recorded_codebase(folder: Path) -> Iterator[Codebase]:
    summary = read_json(folder / SUMMARY)
    with gzip.open(folder / CALLS, "rt") as lines:
        recordings = read_recordings(lines)
    licenses = summary.get("folder_licenses", {})
    yield Codebase(recordings, summary.get("origin"), summary.get("libraries", {}), folder_licenses=licenses)


def corpus_codebases(shard: Path) -> Iterator[Codebase]:
    """What Codex was not trained on, Codex-S is not trained on either."""
    repositories: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for batch in shard_columns(shard, ["repo", "path", "content"]):
        for repository, path, text in zip(batch["repo"], batch["path"], redact(batch["content"]), strict=True):
            repositories[without_url_secrets(repository)][path] = without_personal_values(text)
    for repository, texts in repositories.items():
        name = PurePosixPath(repository).name if repository.startswith("/") else repository.removeprefix("pypi:")
        package = PurePosixPath(PurePosixPath(name).name if "__init__.py" in texts else "")
        found = (_source_file(package / path, text) for path, text in texts.items())
        files = {each.module: each for each in found if each}
        yield Codebase(Recordings(files), (name, UNKNOWN), split=HELDOUT if shard.parent.name == HELDOUT else "")


def file_rows(root: Path, module: str = "") -> Iterator[Row]:
    """A folder's or a file's Python, in the recorder's form. With `module`, the rest only lends it helpers."""
    base = _import_root(root, module)
    paths = [root] if root.is_file() else visible_files(root, _NOT_ITS_OWN)
    inside = (each for each in paths if each.suffix == ".py" and each.resolve().is_relative_to(root.resolve()))
    sizes = {path: path.stat().st_size for path in inside if path.is_file()}
    require(
        sum(sizes.values()) <= _LARGEST_PROJECT,
        f"it has over {_LARGEST_PROJECT // 2**20} MiB of Python. Pass it through `corpus build`, and mine that",
    )
    for path, size in sizes.items():
        text = decode_source(path.read_bytes()) if size < _LARGEST_FILE else None
        text = UNREADABLE if text is None else text
        if file := _source_file(path.relative_to(base), text, is_named=path == root):
            yield vars(file) | {"in_project": not module or f"{file.module}.".startswith(f"{module}.")}


def folder_licenses(root: Path, module: str = "") -> dict[str, str]:
    """By module, for the files in or under a subfolder that has licence files of its own."""
    paths = [] if root.is_file() else list(visible_files(root, _NOT_ITS_OWN))
    texts: dict[Path, list[bytes]] = collections.defaultdict(list)
    for path in paths:
        if is_license_file(path.name) and path.parent != root and path.is_file():
            with path.open("rb") as file:
                texts[path.parent].append(file.read(LICENSE_BYTES))
    by_folder = {folder: identify(held) for folder, held in texts.items()}
    by_module = {}
    for path in (path for path in paths if path.suffix == ".py"):
        nearest = next((folder for folder in path.parents if folder in by_folder), None)
        if nearest and (source := _source_file(path.relative_to(_import_root(root, module)), "")):
            by_module[source.module] = by_folder[nearest]
    return by_module


def _import_root(root: Path, module: str) -> Path:
    return root.parent if root.is_file() or module or (root / "__init__.py").exists() else root


def _source_file(path: PurePath, text: str, is_named: bool = False) -> SourceFile | None:
    *folders, name = [part.encode(errors="replace").decode() for part in path.with_suffix("").parts] or [""]
    if not is_named and (_NOT_ITS_OWN.intersection(folders) or any(map(_OF_TESTS.fullmatch, [*folders, name]))):
        return None
    package = folders[1:] if folders and folders[0] in _ROOTS else folders
    module = ".".join(package if name == "__init__" and package else [*package, name])
    return SourceFile(module, ".".join(package), text, {}, in_project=True)
