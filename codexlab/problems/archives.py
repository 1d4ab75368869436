"""A dataset's folder `environments/`, which holds the source of each project that its problems run inside."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import atomic, link_or_copy, remove, remove_if_empty
from codexlab.outputs.contents import require_intact
from codexlab.problems.problem import Problem

SPLITS = "splits"
ENVIRONMENTS = "environments"
_SUFFIX = ".tar.gz"
ARCHIVES = f"{ENVIRONMENTS}/*{_SUFFIX}"


class ArchiveFinder:
    """Finds the archives of the dataset that a file of problems belongs to."""

    def __init__(self, problems_file: Path) -> None:
        self._file = problems_file

    @functools.cached_property
    def _folder(self) -> Path:
        """The file may be a link: to its dataset's real file or, in a download from the Hub, to a nameless blob."""
        places = []
        for file in (Path(os.path.abspath(self._file)), self._file.resolve()):
            dataset = file.parent.parent if file.parent.name == SPLITS else file.parent
            places.append(dataset / ENVIRONMENTS)
        return next(filter(Path.is_dir, places), places[0])

    def attach(self, problem: Problem) -> Problem:
        """Return the problem with the path of its archive. Whether that exists matters only once something runs."""
        if not problem.environment:
            return problem
        return dataclasses.replace(problem, archive=str(self._folder / f"{problem.environment}{_SUFFIX}"))


def archives_of(problems: Iterable[Problem]) -> dict[str, str]:
    """Return the path of the archive of each environment that the problems need, by the environment's name."""
    archives: dict[str, str] = {}
    for problem in problems:
        note_archive(archives, problem)
    return archives


def note_archive(archives: dict[str, str], problem: Problem) -> None:
    """Add the problem's archive. Of merged datasets that share an environment, only one may have its archive."""
    if problem.environment and not os.path.isfile(archives.get(problem.environment, "")):
        archives[problem.environment] = problem.archive


def require_archives(archives: Mapping[str, str]) -> None:
    for name, path in archives.items():
        require(os.path.isfile(path), f"The source of {name} is missing ({path}). Give the dataset's whole folder.")


def write_archives(folder: Path, archives: Mapping[str, str]) -> None:
    """Make the folder hold these archives and no others. An archive that this machine lacks is passed over."""
    wanted = set()
    for name, source in archives.items():
        if not os.path.isfile(source):
            continue
        target = folder / ENVIRONMENTS / f"{name}{_SUFFIX}"
        wanted.add(target)
        if target.is_file() and target.samefile(source):
            continue
        require_intact(Path(source))
        target.parent.mkdir(exist_ok=True)
        with atomic(target) as partial:
            link_or_copy(Path(source).resolve(), partial)
    for stale in set(folder.glob(ARCHIVES)) - wanted:
        remove(stale)
    remove_if_empty(folder / ENVIRONMENTS)
