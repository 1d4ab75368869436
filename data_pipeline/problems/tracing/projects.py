"""From what a user names to a project's files. Nothing in them is run."""

import dataclasses
import importlib.machinery
from collections.abc import Iterable
from pathlib import Path

from codexlab.data_pipeline.corpus.sources import git
from codexlab.data_pipeline.corpus.sources.archives import ARCHIVE_SUFFIX, archive_members, is_archive_url
from codexlab.data_pipeline.corpus.sources.planning import listed_sources
from codexlab.data_pipeline.corpus.sources.retries import TransientError, is_transient
from codexlab.data_pipeline.corpus.sources.trees import Member, safe_path
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.secrets import without_secrets, without_url_secrets
from codexlab.outputs.fingerprints import digest, files_digest
from codexlab.outputs.manifest import visible_files
from codexlab.sandbox.launch import module_path
from codexlab.settings.loading import PACKAGED

_SHIPPED = "builtin:projects"
_LARGEST_FILE = 2**26


@dataclasses.dataclass(frozen=True)
class Project:
    name: str  # as shown: it holds no credentials
    location: str
    stamp: str  # changes with the project's files
    failure: str = ""  # why it could not be looked up
    may_pass: bool = False  # whether that is worth trying again

    @property
    def is_fetched(self) -> bool:
        return not self.location.startswith(("/", "module:"))

    @property
    def module(self) -> str:
        return self.location.removeprefix("module:") if self.location.startswith("module:") else ""

    def fetch(self, scratch: Path) -> Path:
        """The project's folder: the user's own, or a new one under `scratch`."""
        if self.failure:
            raise (TransientError if self.may_pass else CodexlabError)(self.failure)
        if Path(self.location).is_dir():
            return Path(self.location)
        folder = scratch / "source"
        if self.location.startswith("pypi:") or is_archive_url(self.location):
            from codexlab.data_pipeline.corpus.sources.downloads import downloaded

            with downloaded(self.location) as archive:
                unpack(archive_members(archive), folder)
        elif git.is_git_url(self.location):
            with git.fetched(*git.url_and_ref(self.location)) as members:
                unpack(members(), folder)
            return folder
        else:
            unpack(archive_members(Path(self.location)), folder)
        only, *others = folder.iterdir()
        return only if only.is_dir() and not others else folder


def unpack(members: Iterable[Member], folder: Path) -> None:
    """Regular files only, and all of them inside the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for member in members:
        path = folder / safe_path(member.name)
        if member.size < _LARGEST_FILE and not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(member.read(_LARGEST_FILE))


def listed_projects(names: Iterable[str]) -> list[str]:
    lists = (str(PACKAGED / "problems" / "projects.txt") if name == _SHIPPED else name for name in names)
    return list(dict.fromkeys(each for source in lists for each in listed_sources(source)))


def find_projects(names: Iterable[str]) -> list[Project]:
    """One for each of `listed_projects`."""
    return [_find(name) for name in listed_projects(names)]


def _find(name: str) -> Project:
    if name.startswith("module:"):
        return Project(name, name, _stamp(_installed(name.removeprefix("module:"))))
    if name.startswith("pypi:") or git.is_git_url(name):
        return _look_up(name)
    path = Path(name).expanduser().resolve()
    require(
        path.is_dir() or (path.is_file() and ARCHIVE_SUFFIX.search(path.name)),
        f"There is no project at '{name}'. Give a folder, an archive, a git URL, pypi:NAME, module:NAME, "
        f"a .txt list of these, or {_SHIPPED}.",
    )
    return Project(name, str(path), _stamp(path))


def _look_up(name: str) -> Project:
    from codexlab.data_pipeline.corpus.sources import downloads

    wanted = downloads.requirement(name.removeprefix("pypi:")) if name.startswith("pypi:") else None
    shown = without_url_secrets(name).partition("?")[0]
    try:
        if wanted:
            pinned = f"pypi:{downloads.pinned_release(wanted)}"
            return Project(pinned, pinned, pinned)
        stamp = downloads.url_stamp(name) if is_archive_url(name) else git.commit_of(*git.url_and_ref(name))
        return Project(shown, name, f"{shown} {stamp}")
    except Exception as error:  # git and the HTTP client raise their own
        return Project(
            shown, name, f"{shown} is unreachable", without_secrets(first_line(error), name), is_transient(error)
        )


def _stamp(path: Path) -> str:
    files = [path]
    if path.is_dir():
        files = [*visible_files(path, {"__pycache__"}), path / ".travis.yml", *sorted(path.glob(".github/workflows/*"))]
    return digest([path.name, files_digest(filter(Path.is_file, files), path.parent)])


def _installed(module: str) -> Path:
    """Where a module lies, found without importing it or its parents."""
    locations = module_path()
    path = None
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, locations)
        locations = list(spec.submodule_search_locations or []) if spec else []
        path = locations[0] if locations else spec.origin if spec else None
    require(path, f"No module named '{module}' is installed. Install it, or give the project's folder.")
    return Path(str(path))
