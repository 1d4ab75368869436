"""From what a user names to a project's files. Nothing in them is run."""

import dataclasses
import importlib.machinery
import importlib.metadata
import os
import posixpath
import re
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from codexlab.data_pipeline.sources import git
from codexlab.data_pipeline.sources.archives import ARCHIVE_SUFFIX, archive_members, is_archive_url
from codexlab.data_pipeline.sources.planning import RELEASES, listed_sources
from codexlab.data_pipeline.sources.trees import Member, safe_path
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row, read_jsonl, text_field
from codexlab.io.retries import TransientError, is_transient
from codexlab.io.secrets import without_login_or_query, without_secrets, without_url_secrets
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.fingerprints import digest, files_digest
from codexlab.outputs.manifest import earlier_record, visible_files
from codexlab.problems.sets import stage_file
from codexlab.sandbox.launch import module_path
from codexlab.settings.loading import PACKAGED

PROJECTS = "projects.jsonl"
STDLIB = "builtin:stdlib"
_SHIPPED = "builtin:projects"
_EVERYTHING = "builtin:everything"
_INSTALLED = "builtin:installed"
_LISTS = PACKAGED / "problems"
_LONGEST_LINK = 4096
_LARGEST_FILE = 2**26


@dataclasses.dataclass(frozen=True)
class Project:
    name: str  # as shown: it holds no credentials
    location: str
    stamp: str  # changes with the project's files
    failure: str = ""  # why it could not be looked up
    is_transient: bool = False  # whether that is worth trying again
    asked_for: str = ""  # as it was named, before any server was asked
    is_corpus: bool = False
    runs_tests: bool = True
    versions: tuple[str, ...] = ()  # of its dependencies, if they are fixed

    @property
    def is_fetched(self) -> bool:
        return not self.location.startswith(("/", "module:"))

    @property
    def module(self) -> str:
        return self.location.removeprefix("module:") if self.location.startswith("module:") else ""

    def fetch(self, scratch: Path) -> Path:
        """The project's folder: the user's own, or a new one under `scratch`."""
        if self.failure:
            raise (TransientError if self.is_transient else CodexlabError)(self.failure)
        if Path(self.location).is_dir() or (not self.is_fetched and self.location.endswith(".py")):
            return Path(self.location)
        folder = scratch / "source"
        if self.location.startswith("pypi:") or is_archive_url(self.location):
            from codexlab.data_pipeline.sources.downloads import downloaded

            with downloaded(self.location) as archive:
                unpack(archive_members(archive, with_links=True), folder)
        elif git.is_git_url(self.location):
            with git.fetched(*git.url_and_ref(self.location)) as members:
                unpack(members(with_links=True), folder)
            return folder
        else:
            unpack(archive_members(Path(self.location), with_links=True), folder)
        only, *others = folder.iterdir()
        return only if only.is_dir() and not others else folder


def unpack(members: Iterable[Member], folder: Path) -> None:
    """All inside the folder. A link to one of the project's own files or folders becomes a copy."""
    folder.mkdir(parents=True, exist_ok=True)
    links = {}
    for member in members:
        name = safe_path(member.name)
        path = folder / name
        if member.is_link:
            links[path] = posixpath.normpath(name.parent / os.fsdecode(member.read(_LONGEST_LINK)))
        elif member.size < _LARGEST_FILE and not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(member.read(_LARGEST_FILE))
    room = _LARGEST_FILE
    for path, target in [*links.items()] * 2:  # a link may lead to another
        original = folder / target
        if not (target.startswith(("/", "..")) or path.exists() or path.is_relative_to(original)):
            for file in filter(Path.is_file, [original, *original.rglob("*")]):
                copy = path / file.relative_to(original)
                room -= file.stat().st_size + _LONGEST_LINK
                require(room > 0, "its links stand for too many files")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


def find_projects(names: Iterable[str], runs_tests: bool = True, versions_from: str | None = None) -> list[Project]:
    names = list(names)
    versions = _versions(_LISTS / "versions.jsonl") if _EVERYTHING in names else {}
    versions |= _versions(stage_file(versions_from, PROJECTS)) if versions_from else {}
    listed: dict[str, bool] = {}
    for name, has_tests in (each for given in names for each in _listed(given)):
        listed.setdefault(name, has_tests)
    found = []
    for name, has_tests in listed.items():
        project = _find(name)
        is_run = runs_tests and has_tests and not (project.is_corpus or name == STDLIB or name.endswith(".py"))
        known: Row = {"asked_for": without_login_or_query(name), "versions": versions.get(project.name, ())}
        found.append(dataclasses.replace(project, runs_tests=is_run, **known))
    return found


def _listed(name: str) -> Iterator[tuple[str, bool]]:
    """Each project that the name stands for, and whether its tests are worth running."""
    if name == _EVERYTHING:
        traced = [each for file in ("traced.txt", "projects.txt") for each in listed_sources(str(_LISTS / file))]
        releases = {each.partition("==")[0].removeprefix("pypi:"): each for each in listed_sources(RELEASES)}
        yield from ((each, each in traced) for each in releases.values())
        yield from ((each, False) for each in [STDLIB, *_installed_modules(without=releases)])
    elif name == _INSTALLED:
        yield from ((each, False) for each in _installed_modules(without=()))
    else:
        yield from ((each, True) for each in listed_sources(str(_LISTS / "projects.txt") if name == _SHIPPED else name))


def _installed_modules(without: Collection[str]) -> list[str]:
    found = set()
    for distribution in importlib.metadata.distributions(path=module_path()):
        if canonicalize_name(distribution.name or "") not in (*without, "codexlab"):
            paths = (line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines())
            found |= {each[1] for path in paths if (each := re.match(r"([a-zA-Z]\w*)(/.*)?\.py$", path))}
    return [f"module:{name}" for name in sorted(found) if importlib.machinery.PathFinder.find_spec(name, module_path())]


def _versions(path: Path) -> dict[str, tuple[str, ...]]:
    found = {}
    for place, row in read_jsonl(path):
        pins = tuple(row.get("dependencies") or ())
        is_exact = all(isinstance(pin, str) and re.fullmatch(r"\w[\w.-]*==\w[\w.+!-]*", pin) for pin in pins)
        require(is_exact, f"{place}: 'dependencies' must be a list of NAME==VERSION.")
        found[text_field(row, "project", place)] = pins
    return found


def _find(name: str) -> Project:
    if name == STDLIB:
        return Project(name, sysconfig.get_path("stdlib"), sys.version)
    if name.startswith("module:"):
        return Project(name, name, _stamp(installed_path(name.removeprefix("module:"))))
    if name.startswith("pypi:") or git.is_git_url(name):
        return _look_up(name)
    path = Path(name).expanduser().resolve()
    require(
        path.is_dir() or (path.is_file() and (ARCHIVE_SUFFIX.search(path.name) or path.suffix == ".py")),
        f"There is no project at '{name}'. Give a folder, a .py file, an archive, a git URL, pypi:NAME, module:NAME, "
        f"a .txt list of these, or one of {_SHIPPED}, {_EVERYTHING}, {STDLIB} and {_INSTALLED}.",
    )
    if path.is_dir() and (earlier_record(path) or {}).get("stage") == "corpus build":
        return Project(name, str(path), Corpus(path).fingerprint(), is_corpus=True)
    return Project(name, str(path), _stamp(path))


def _look_up(name: str) -> Project:
    from codexlab.data_pipeline.sources import downloads

    wanted = downloads.requirement(name.removeprefix("pypi:")) if name.startswith("pypi:") else None
    location = without_login_or_query(name).partition("?")[0]
    shown = without_url_secrets(location)
    try:
        if wanted:
            pinned = f"pypi:{downloads.pinned_release(wanted)}"
            return Project(pinned, pinned, pinned)
        stamp = downloads.url_stamp(name) if is_archive_url(name) else git.commit_of(*git.url_and_ref(name))
        return Project(shown, name, f"{location} {stamp}")
    except Exception as error:  # git and the HTTP client raise their own
        return Project(
            shown, name, f"{location} is unreachable", without_secrets(first_line(error), name), is_transient(error)
        )


def _stamp(path: Path) -> str:
    files = [path]
    if path.is_dir():
        files = [*visible_files(path, {"__pycache__"}), path / ".travis.yml", *sorted(path.glob(".github/workflows/*"))]
    return digest([path.name, files_digest(filter(Path.is_file, files), path.parent)])


def installed_path(module: str) -> Path:
    """Where a module lies, found without importing it or its parents."""
    locations = module_path()
    path = None
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, locations)
        locations = list(spec.submodule_search_locations or []) if spec else []
        path = locations[0] if locations else spec.origin if spec else None
    require(path, f"No module named '{module}' is installed. Install it, or give the project's folder.")
    return Path(str(path))
