"""From what a user names to a project's files. Nothing in them is run."""

import dataclasses
import importlib.machinery
import importlib.metadata
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from codexlab.data_pipeline.sources import git
from codexlab.data_pipeline.sources.planning import RELEASES, listed_sources
from codexlab.io.archives import ARCHIVE_SUFFIX, is_archive_url, unpack, unpack_project
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import read_jsonl, text_field
from codexlab.io.retries import TransientError, is_transient
from codexlab.io.secrets import without_login_or_query, without_secrets, without_url_secrets
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.fingerprints import digest, files_digest
from codexlab.outputs.manifest import earlier_record, visible_files
from codexlab.problems.history import PROJECTS
from codexlab.problems.sets import stage_file
from codexlab.sandbox.launch import module_path
from codexlab.settings.loading import PACKAGED

STDLIB = "builtin:stdlib"
_SHIPPED = "builtin:projects"
_EVERYTHING = "builtin:everything"
_INSTALLED = "builtin:installed"
_LISTS = PACKAGED / "problems"


@dataclasses.dataclass(frozen=True)
class Project:
    name: str  # as it is shown: it holds no credentials
    location: str  # an absolute path, a URL, pypi:NAME==VERSION or module:NAME
    stamp: str  # changes with the project's files
    failure: str = ""  # why it could not be looked up
    is_transient: bool = False  # whether that failure may be gone at the next attempt
    asked_for: str = ""  # as the user named it, before any server was asked
    is_corpus: bool = False
    runs_tests: bool = True
    versions: tuple[str, ...] = ()  # of its dependencies, if they are pinned

    @property
    def is_fetched(self) -> bool:
        return not self.location.startswith(("/", "module:"))

    @property
    def module(self) -> str:
        """The name of the installed module that it is, if it is one."""
        return self.location.removeprefix("module:") if self.location.startswith("module:") else ""

    def fetch(self, scratch: Path) -> Path:
        """Return the project's folder or file: the user's own, or a new one under `scratch`."""
        if self.failure:
            error_class = TransientError if self.is_transient else CodexlabError
            raise error_class(self.failure)
        if Path(self.location).is_dir() or (not self.is_fetched and self.location.endswith(".py")):
            return Path(self.location)

        folder = scratch / "source"
        if self.location.startswith("pypi:") or is_archive_url(self.location):
            from codexlab.environments.index import downloaded

            with downloaded(self.location) as archive:
                return unpack_project(archive, folder)
        if git.is_git_url(self.location):
            with git.fetch_commit(*git.url_and_ref(self.location)) as members:
                unpack(members(with_links=True), folder)
            return folder
        return unpack_project(Path(self.location), folder)


def find_projects(names: Iterable[str], runs_tests: bool = True, versions_from: str | None = None) -> list[Project]:
    """Expand the lists among the names, and look up each project once. Nothing is downloaded yet."""
    names = list(names)
    pins: dict[str, tuple[str, ...]] = {}
    if _EVERYTHING in names:
        pins |= _read_pins(_LISTS / "versions.jsonl")
    if versions_from:
        pins |= _read_pins(stage_file(versions_from, PROJECTS))

    has_tests_by_name: dict[str, bool] = {}
    for name in names:
        for listed_name, has_tests in _expand(name):
            has_tests_by_name.setdefault(listed_name, has_tests)

    projects = []
    for name, has_tests in has_tests_by_name.items():
        project = _find(name)
        can_be_tested = not (project.is_corpus or name == STDLIB or name.endswith(".py"))
        projects.append(
            dataclasses.replace(
                project,
                runs_tests=runs_tests and has_tests and can_be_tested,
                asked_for=without_login_or_query(name),
                versions=pins.get(project.name, ()),
            )
        )
    return projects


def _expand(name: str) -> list[tuple[str, bool]]:
    """Return each project that the name stands for, and whether its tests are worth running."""
    if name == _EVERYTHING:
        return _everything()
    if name == _INSTALLED:
        return [(module, False) for module in _installed_modules(without=())]
    if name == _SHIPPED:
        name = str(_LISTS / "projects.txt")
    return [(source, True) for source in listed_sources(name)]


def _everything() -> list[tuple[str, bool]]:
    traced = [*listed_sources(str(_LISTS / "traced.txt")), *listed_sources(str(_LISTS / "projects.txt"))]
    releases = {release.partition("==")[0].removeprefix("pypi:"): release for release in listed_sources(RELEASES)}
    projects = [(release, release in traced) for release in releases.values()]
    projects += [(name, False) for name in [STDLIB, *_installed_modules(without=releases)]]
    return projects


def _installed_modules(without: Collection[str]) -> list[str]:
    """Return module:NAME for the top-level modules of every installed distribution but these and codexlab."""
    names = set()
    for distribution in importlib.metadata.distributions(path=module_path()):
        if canonicalize_name(distribution.name or "") in (*without, "codexlab"):
            continue
        for line in (distribution.read_text("RECORD") or "").splitlines():
            if match := re.match(r"([a-zA-Z]\w*)(/.*)?\.py$", line.partition(",")[0]):
                names.add(match[1])
    return [f"module:{name}" for name in sorted(names) if importlib.machinery.PathFinder.find_spec(name, module_path())]


def _read_pins(path: Path) -> dict[str, tuple[str, ...]]:
    """Return each project's pinned dependencies, from a file in the form of projects.jsonl."""
    pins_by_project = {}
    for place, row in read_jsonl(path):
        pins = tuple(row.get("dependencies") or ())
        is_exact = all(isinstance(pin, str) and re.fullmatch(r"\w[\w.-]*==\w[\w.+!-]*", pin) for pin in pins)
        require(is_exact, f"{place}: 'dependencies' must be a list of NAME==VERSION.")
        pins_by_project[text_field(row, "project", place)] = pins
    return pins_by_project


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
    """Ask the server which release or commit the name stands for."""
    from codexlab.data_pipeline.sources import downloads

    wanted = downloads.requirement(name.removeprefix("pypi:")) if name.startswith("pypi:") else None
    location = without_login_or_query(name).partition("?")[0]
    shown = without_url_secrets(location)
    try:
        if wanted:
            pinned = f"pypi:{downloads.pinned_release(wanted)}"
            return Project(pinned, pinned, pinned)
        if is_archive_url(name):
            return Project(shown, name, f"{location} {downloads.url_stamp(name)}")
        return Project(shown, name, f"{location} {git.commit_of(*git.url_and_ref(name))}")
    except Exception as error:  # git and the HTTP client raise their own
        failure = without_secrets(first_line(error), name)
        return Project(shown, name, f"{location} is unreachable", failure, is_transient(error))


def _stamp(path: Path) -> str:
    files = [path]
    if path.is_dir():  # hidden files count only where they may say how the tests run
        files = [*visible_files(path, {"__pycache__"}), path / ".travis.yml", *sorted(path.glob(".github/workflows/*"))]
    return digest([path.name, files_digest(filter(Path.is_file, files), path.parent)])


def installed_path(module: str) -> Path:
    """Return a module's file or a package's folder, found without importing it or its parents."""
    locations = module_path()
    path = None
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, locations)
        if spec is None:
            path = None
            break
        locations = list(spec.submodule_search_locations or [])
        path = locations[0] if locations else spec.origin
    require(path, f"No module named '{module}' is installed. Install it, or give the project's folder.")
    return Path(str(path))
