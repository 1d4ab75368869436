"""From the sources that a user names to shards: lists of parts, which depend on the input alone."""

import dataclasses
import functools
import re
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions, Stamper, is_python, storable
from codexlab.data_pipeline.sources.folders import python_parts
from codexlab.data_pipeline.sources.git import git_part, is_git_url
from codexlab.data_pipeline.sources.hub import hub_parts
from codexlab.data_pipeline.sources.tables import TABLE_SUFFIX, table_parts
from codexlab.data_pipeline.sources.trees import archive_documents
from codexlab.io.archives import ARCHIVE_SUFFIX, is_archive_url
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
_PACKAGED_LISTS = ("builtin:pypi", "builtin:recent")
_BUILT_IN = ("builtin:stdlib", *_PACKAGED_LISTS, RELEASES, "builtin:chains")
_NOT_STDLIB = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
_LOOKUPS_AT_ONCE = 8
_LONGEST_LIST = 100_000_000  # characters


def plan_shards(sources: Sequence[str], options: ReadOptions, out: Path | None = None) -> list[list[Part]]:
    """Cut the sources into parts, and group the parts into shards of about `part_bytes`.

    `out` may lie in a source, or be one: what has been written there is not read back.
    """
    plan_source = functools.partial(_source_parts, options=options, out=out)
    parts: list[Part] = []
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as threads:
        for source_parts in threads.map(plan_source, _expand_lists(sources)):
            parts += source_parts

    shards: list[list[Part]] = []
    room = 0
    for part in parts:
        if part.size > room or not shards:
            shards.append([])
            room = options.part_bytes
        shards[-1].append(part)
        room -= part.size
    return shards


def part_documents(part: Part) -> Iterator[Document]:
    """Yield a part's documents. If it cannot be read to its end, the last document is an unreadable one."""
    try:
        yield from part.read()
    except Exception as error:  # each format's reader, git and the HTTP client raise their own
        if isinstance(error, MemoryError) or is_disk_full(error):
            raise
        yield _unreadable_document(part.name, error, part.source)


def _unreadable_document(name: str, error: Exception, url: str) -> Document:
    name = storable(without_url_secrets(name))
    detail = storable(without_secrets(first_line(error), url))
    return Document(name, name, unusable="unreadable", detail=detail, is_transient=is_transient(error))


def local_sources(sources: Sequence[str]) -> list[str]:
    """Return every name that may be a local path: the sources, and the sources that they list."""
    return [*sources, *(name.removeprefix("hf:") for name in _expand_lists(sources))]


def _expand_lists(sources: Iterable[str]) -> list[str]:
    names = []
    for source in sources:
        names += listed_sources(source)
    return names


def listed_sources(source: str) -> list[str]:
    """Return the sources on the lines of a .txt file or of a built-in list. Any other source stands for itself."""
    if source == RELEASES:
        return _packaged_releases()
    if source in _PACKAGED_LISTS:
        source = str(PACKAGED / "corpus" / f"{source.removeprefix('builtin:')}.txt")
    path = Path(source).expanduser()
    if path.suffix.lower() != ".txt" or not path.is_file():
        return [source]
    names = []
    for line in read_limited(path, _LONGEST_LIST).split("\n"):
        name = re.sub(r"(^|\s)#.*", "", line).strip()  # a # without a space before it belongs to a URL
        if name:
            names.append(name)
    require(names, f"{path} lists no sources.")
    return names


def _packaged_releases() -> list[str]:
    """Return one release of each project in the packaged lists: the first that they name."""
    release_by_project: dict[str, str] = {}
    for release in _expand_lists(str(PACKAGED / name) for name in _RELEASE_LISTS):
        release_by_project.setdefault(release.partition("==")[0], release)
    return list(release_by_project.values())


def _source_parts(name: str, options: ReadOptions, out: Path | None) -> list[Part]:
    if name.startswith("builtin:"):
        return _builtin_parts(name, options)
    if name.startswith("hf:"):
        return hub_parts(name.removeprefix("hf:"), options)
    if name.startswith("pypi:") or is_archive_url(name) or is_git_url(name):
        return [_download_part(name, options)]
    path = Path(name).expanduser()
    if path.is_dir():
        own_output = written_in([out.resolve()]) if out else []
        return _folder_parts(path.resolve(), options, set(), own_output)
    return _file_parts(path, options)


def _builtin_parts(name: str, options: ReadOptions) -> list[Part]:
    if name == "builtin:stdlib":
        return _folder_parts(Path(sysconfig.get_path("stdlib")), options, _NOT_STDLIB)
    require(name == "builtin:chains", f"Unknown source. {suggest(name, _BUILT_IN)}")
    documents = [Document("chains", path, content) for path, content in training_chain_files()]
    stamp = digest([document.content for document in documents])
    return [Part(name, stamp, 0, functools.partial(iter, documents))]


def _download_part(name: str, options: ReadOptions) -> Part:
    """Look up a release, an archive's URL or a git URL. A failed look-up does not stop the other sources."""
    if name.startswith("pypi:"):
        from codexlab.data_pipeline.sources import downloads

        look_up = functools.partial(downloads.release_part, downloads.requirement(name.removeprefix("pypi:")))
    elif is_archive_url(name):
        from codexlab.data_pipeline.sources import downloads

        look_up = functools.partial(downloads.url_part, name)
    else:
        look_up = functools.partial(git_part, name)
    try:
        part = look_up(options)
    except Exception as error:  # git and the HTTP client raise their own
        part = _unreadable_part(name, error)
    return dataclasses.replace(part, source=name)


def _unreadable_part(name: str, error: Exception) -> Part:
    document = _unreadable_document(name, error, url=name)
    failure = f"{document.path}: {document.detail}" if document.is_transient else ""
    read = functools.partial(iter, [document])
    return Part(document.path, f"{document.path} is unreadable", 0, read, failure=failure)


def _file_parts(file: Path, options: ReadOptions) -> list[Part]:
    require(file.exists(), f"The source {file} does not exist.")
    require(file.is_file(), f"The source {file} is read more than once, so it must be a regular file, not a pipe.")
    require_intact(file)
    path = file.parent.resolve() / file.name  # a link keeps its own name, whose suffix gives the format
    if is_python(path.name):
        return list(python_parts(path.parent, [path], options))
    require(
        _is_data_file(path) or path.suffix.lower() == ".json",
        f"Cannot read {file}. A file must be .py, .jsonl, .parquet, .arrow, .tar or .zip, or a .txt list of sources.",
    )
    return _data_parts([path], options)


def _is_data_file(path: Path) -> bool:
    return bool(TABLE_SUFFIX.search(path.name) or ARCHIVE_SUFFIX.search(path.name))


def _folder_parts(
    root: Path, options: ReadOptions, skipped_folders: set[str], own_output: Sequence[Path] = ()
) -> list[Part]:
    """Return the parts of a folder's .py files or, if it has none, of its dataset files and archives."""
    data_files = []

    def python_files() -> Iterator[Path]:
        """Stream the .py files, which may be millions, and note the data files on the way."""
        for path in visible_files(root, skipped_folders):
            if is_python(path.name):
                yield path
            elif _is_data_file(path) and not any(map(path.is_relative_to, own_output)):
                data_files.append(path)

    parts = list(python_parts(root, python_files(), options))
    if parts:
        data_bytes = sum(path.stat().st_size for path in data_files if path.is_file())
        if data_bytes > sum(part.size for part in parts):
            warn(f"only the .py files of {root} are read. To read files such as {data_files[0].name}, name them too.")
        return parts

    require(data_files, f"{root} holds no .py files, dataset files or archives.")
    is_own_output = any(path.parent == root for path in own_output)
    if not is_own_output:
        require_intact(root)
    return _data_parts(data_files, options)


def _data_parts(paths: Iterable[Path], options: ReadOptions) -> list[Part]:
    """Return the parts of dataset files and archives. A file that cannot be opened does not stop the others."""
    stamper = Stamper()
    parts = []
    for path in paths:
        try:
            size, stamp = stamper.stamp(path)
            require(path.is_file(), "it is not a regular file")
            if ARCHIVE_SUFFIX.search(path.name):
                read = functools.partial(archive_documents, path, ARCHIVE_SUFFIX.sub("", path.name), options)
                parts.append(Part(str(path), f"{path.name} {stamp}", 4 * size, read))
            else:
                parts += table_parts(path, size, stamp, options)
        except Exception as error:  # each format's reader raises its own
            parts.append(_unreadable_part(str(path), error))
    return parts
