"""Finding a project's own modules, in a folder or in a corpus's shard. Tests, docs and vendored code are left out."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath

from codexlab.data_pipeline.factory.records import UNKNOWN, UNREADABLE, Origin, Recording, SourceFile
from codexlab.data_pipeline.sources.own_code import FOREIGN_FOLDERS, is_own_code
from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.corpus_files import shard_columns
from codexlab.outputs.manifest import visible_files
from codexlab.problems.problem import HELDOUT
from codexlab.pysource.decoding import decode_source
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file
from codexlab.screening.personal import without_personal_values
from codexlab.screening.secrets import redact

_LARGEST_FILE = 2**20
_LARGEST_PROJECT = 2**28
_SOURCE_ROOTS = ("src", "lib", "python")


def corpus_recordings(shard: Path) -> Iterator[Recording]:
    """Yield each repository of the shard. What Codex was not trained on, Codex-S is not trained on either."""
    repositories: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for batch in shard_columns(shard, ["repo", "path", "content"]):
        for repository, path, text in zip(batch["repo"], batch["path"], redact(batch["content"]), strict=True):
            repositories[without_url_secrets(repository)][path] = without_personal_values(text)

    split = HELDOUT if shard.parent.name == HELDOUT else ""
    for repository, texts in repositories.items():
        is_local_folder = repository.startswith("/")
        name = PurePosixPath(repository).name if is_local_folder else repository.removeprefix("pypi:")
        # A repository that is itself a package is imported under its own name.
        package = PurePosixPath(name).name if "__init__.py" in texts else ""
        files = {}
        for path, text in texts.items():
            if file := _own_module(PurePosixPath(package, path), text):
                files[file.module] = file
        yield Recording(files, origin=Origin(name, UNKNOWN), split=split)


def file_rows(root: Path, module: str = "") -> Iterator[Row]:
    """Yield a folder's or a file's modules, as the recorder prints them.

    With `module`, only that one and those below it count as the project. The others only supply helpers.
    """
    sizes = _python_file_sizes(root)
    require(
        sum(sizes.values()) <= _LARGEST_PROJECT,
        f"it has over {_LARGEST_PROJECT // 2**20} MiB of Python. Pass it through `corpus build`, and mine that",
    )
    import_root = _import_root(root, module)
    for path, size in sizes.items():
        text = decode_source(path.read_bytes()) if size < _LARGEST_FILE else None
        if text is None:
            text = UNREADABLE
        if file := _own_module(path.relative_to(import_root), text, is_named_by_user=path == root):
            in_project = not module or f"{file.module}.".startswith(f"{module}.")
            inner_path = path.name if path == root else str(path.relative_to(root))
            yield vars(dataclasses.replace(file, in_project=in_project, path=inner_path))


def folder_licenses(root: Path, module: str = "") -> dict[str, str]:
    """Return the licence of each module in or under a subfolder that has licence files of its own."""
    if root.is_file():
        return {}
    paths = list(visible_files(root, FOREIGN_FOLDERS))
    license_texts: dict[Path, list[bytes]] = collections.defaultdict(list)
    for path in paths:
        if is_license_file(path.name) and path.parent != root and path.is_file():
            with path.open("rb") as file:
                license_texts[path.parent].append(file.read(LICENSE_BYTES))
    by_folder = {folder: identify(texts) for folder, texts in license_texts.items()}

    import_root = _import_root(root, module)
    by_module = {}
    for path in paths:
        licensed_parents = [folder for folder in path.parents if folder in by_folder]
        if path.suffix != ".py" or not licensed_parents:
            continue
        if source := _own_module(path.relative_to(import_root), ""):
            by_module[source.module] = by_folder[licensed_parents[0]]
    return by_module


def _python_file_sizes(root: Path) -> dict[Path, int]:
    """A link that leads out of the project is not followed."""
    paths = [root] if root.is_file() else visible_files(root, FOREIGN_FOLDERS)
    sizes = {}
    for path in paths:
        if path.suffix == ".py" and path.resolve().is_relative_to(root.resolve()) and path.is_file():
            sizes[path] = path.stat().st_size
    return sizes


def _import_root(root: Path, module: str) -> Path:
    """Return the folder from which the project's modules are named."""
    is_module_or_package = root.is_file() or module or (root / "__init__.py").exists()
    return root.parent if is_module_or_package else root


def _own_module(path: PurePath, text: str, is_named_by_user: bool = False) -> SourceFile | None:
    """Return the file under its module's name, or None if it is a test or not the project's own code."""
    parts = [part.encode(errors="replace").decode() for part in path.with_suffix("").parts]
    *folders, name = parts or [""]
    if not (is_own_code(path) or is_named_by_user):
        return None

    if folders and folders[0] in _SOURCE_ROOTS:
        del folders[0]
    is_package = name == "__init__" and folders
    module = ".".join(folders if is_package else [*folders, name])
    return SourceFile(module, package=".".join(folders), text=text, facts={}, in_project=True)
