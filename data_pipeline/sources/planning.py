"""From the sources that a user names to shards: lists of parts, which depend on the input alone."""

import dataclasses
import functools
import itertools
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codexlab.data_pipeline.sources.archives import ARCHIVE_SUFFIX, archive_documents, is_archive_url
from codexlab.data_pipeline.sources.documents import Document, Part, Reading, Stamper, is_python, storable
from codexlab.data_pipeline.sources.folders import python_parts
from codexlab.data_pipeline.sources.git import git_part, is_git_url
from codexlab.data_pipeline.sources.hub import hub_parts
from codexlab.data_pipeline.sources.tables import TABLE_SUFFIX, table_parts
from codexlab.io.errors import first_line, is_disk_full, require, suggest
from codexlab.io.progress import warn
from codexlab.io.retries import is_transient
from codexlab.io.secrets import without_secrets, without_url_secrets
from codexlab.io.text import read_limited
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import visible_files, written_in
from codexlab.problems.chains import training_chain_files
from codexlab.settings.loading import PACKAGED

RELEASES = "builtin:releases"
_RELEASE_LISTS = ("problems/traced.txt", "problems/projects.txt", "problems/mined.txt", "corpus/pypi.txt")
_BUILT_IN = ("builtin:stdlib", "builtin:pypi", RELEASES, "builtin:chains")
_NOT_STDLIB = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
_LOOKUPS_AT_ONCE = 8
_LONGEST_LIST = 100_000_000  # characters


def plan_shards(sources: Sequence[str], reading: Reading, out: Path | None = None) -> list[list[Part]]:
    """`out` may lie in a source, or be one: what has been written there is not read back."""
    names = [name for source in sources for name in listed_sources(source)]
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as threads:
        parts = list(itertools.chain.from_iterable(threads.map(lambda name: _parts(name, reading, out), names)))
    shards: list[list[Part]] = []
    room = 0
    for part in parts:
        if part.size > room or not shards:
            shards.append([])
            room = reading.part_bytes
        shards[-1].append(part)
        room -= part.size
    return shards


def part_documents(part: Part) -> Iterator[Document]:
    """A part that cannot be read to its end keeps what it gave, and is counted."""
    try:
        yield from part.read()
    except Exception as error:  # each format's reader, git and the HTTP client raise their own
        if isinstance(error, MemoryError) or is_disk_full(error):
            raise
        yield _unreadable(part.name, error, part.source)


def _unreadable(name: str, error: Exception, url: str) -> Document:
    name = storable(without_url_secrets(name))
    detail = storable(without_secrets(first_line(error), url))
    return Document(name, name, unusable="unreadable", detail=detail, is_transient=is_transient(error))


def _or_unreadable(name: str, plan: Callable[[], list[Part]]) -> list[Part]:
    try:
        return plan()
    except Exception as error:
        document = _unreadable(name, error, name)
        read = functools.partial(iter, [document])
        failure = f"{document.path}: {document.detail}" if document.is_transient else ""
        return [Part(document.path, f"{document.path} is unreadable", 0, read, failure=failure)]


def _fetched(name: str, plan: Callable[[], list[Part]]) -> list[Part]:
    return [dataclasses.replace(part, source=name) for part in _or_unreadable(name, plan)]


def local_sources(sources: Sequence[str]) -> list[str]:
    """Whatever may be a path: the sources, and those that they list."""
    return [*sources, *(name.removeprefix("hf:") for source in sources for name in listed_sources(source))]


def listed_sources(source: str) -> list[str]:
    """A .txt file stands for the sources on its lines."""
    if source == RELEASES:
        first: dict[str, str] = {}
        for each in (each for name in _RELEASE_LISTS for each in listed_sources(str(PACKAGED / name))):
            first.setdefault(each.partition("==")[0], each)
        return list(first.values())
    path = PACKAGED / "corpus" / "pypi.txt" if source == "builtin:pypi" else Path(source).expanduser()
    if path.suffix.lower() != ".txt" or not path.is_file():
        return [source]
    listed = read_limited(path, _LONGEST_LIST).split("\n")
    lines = [text for line in listed if (text := re.sub(r"(^|\s)#.*", "", line).strip())]
    require(lines, f"{path} lists no sources.")
    return lines


def _parts(name: str, reading: Reading, out: Path | None) -> list[Part]:
    if name == "builtin:stdlib":
        return _folder(Path(sysconfig.get_path("stdlib")), reading, _NOT_STDLIB)
    if name == "builtin:chains":
        chains = [Document("chains", path, content) for path, content in training_chain_files()]
        return [Part(name, digest([each.content for each in chains]), 0, functools.partial(iter, chains))]
    require(not name.startswith("builtin:"), f"Unknown source. {suggest(name, _BUILT_IN)}")
    if name.startswith("hf:"):
        return hub_parts(name.removeprefix("hf:"), reading)
    if name.startswith("pypi:"):
        from codexlab.data_pipeline.sources import downloads

        wanted = downloads.requirement(name.removeprefix("pypi:"))
        return _fetched(name, lambda: [downloads.release_part(wanted, reading)])
    if is_archive_url(name):
        from codexlab.data_pipeline.sources import downloads

        return _fetched(name, lambda: [downloads.url_part(name, reading)])
    if is_git_url(name):
        return _fetched(name, lambda: [git_part(name, reading)])
    given = Path(name).expanduser()
    if given.is_dir():
        return _folder(given.resolve(), reading, set(), written_in([out.resolve()]) if out else [])
    require(given.exists(), f"The source {given} does not exist.")
    require(given.is_file(), f"The source {given} is read more than once, so it must be a regular file, not a pipe.")
    require_intact(given)
    path = given.parent.resolve() / given.name
    if is_python(path.name):
        return list(python_parts(path.parent, [path], reading))
    require(
        _is_data(path) or path.suffix.lower() == ".json",
        f"Cannot read {given}. A file must be .py, .jsonl, .parquet, .arrow, .tar or .zip, or a .txt list of sources.",
    )
    return _data_parts([path], reading)


def _is_data(path: Path) -> bool:
    return bool(TABLE_SUFFIX.search(path.name) or ARCHIVE_SUFFIX.search(path.name))


def _folder(root: Path, reading: Reading, skipped: set[str], own: Sequence[Path] = ()) -> list[Part]:
    """A folder's .py files or, if it has none, its dataset files and archives."""
    data_files = []

    def python_files() -> Iterator[Path]:
        for path in visible_files(root, skipped):
            if is_python(path.name):
                yield path
            elif _is_data(path) and not any(map(path.is_relative_to, own)):
                data_files.append(path)

    parts = list(python_parts(root, python_files(), reading))
    require(parts or data_files, f"{root} holds no .py files, dataset files or archives.")
    if parts and sum(path.stat().st_size for path in data_files if path.is_file()) > sum(part.size for part in parts):
        warn(f"only the .py files of {root} are read. To read files such as {data_files[0].name}, name them too.")
    if not parts and not any(path.parent == root for path in own):
        require_intact(root)
    return parts or _data_parts(data_files, reading)


def _data_parts(paths: Iterable[Path], reading: Reading) -> list[Part]:
    stamper = Stamper()

    def parts_of(path: Path) -> list[Part]:
        size, stamp = stamper.stamp(path)
        require(path.is_file(), "it is not a regular file")
        if not ARCHIVE_SUFFIX.search(path.name):
            return table_parts(path, size, stamp, reading)
        read = functools.partial(archive_documents, path, ARCHIVE_SUFFIX.sub("", path.name), reading)
        return [Part(str(path), f"{path.name} {stamp}", 4 * size, read)]

    return [part for path in paths for part in _or_unreadable(str(path), functools.partial(parts_of, path))]
