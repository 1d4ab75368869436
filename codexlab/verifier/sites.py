"""Where in its project a problem's function stands, and which files must be hidden so that no sample can read it."""

import collections
import dataclasses
import functools
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from codexlab.environments.cache import prepare
from codexlab.environments.pytest_options import essential_options
from codexlab.io.errors import require
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import SandboxConfig
from codexlab.verifier.harness import Placement, Project
from codexlab.verifier.originals import bodies_in, installed_original, read_source, stubbed_source

_LARGEST_SEARCHED_FILE = 2**22
_CACHED_PROJECTS = 64
_DEFINITION = re.compile(rb"def +(\w+)")


@dataclasses.dataclass(frozen=True)
class Site:
    """What a job needs to run a sample in its project.

    Attributes:
        placement: What the harness is told.
        mounted: The folder of the built environment.
        covered: The files that hold the original function, compiled ones too.
    """

    placement: Placement
    mounted: str
    covered: tuple[str, ...]

    @property
    def characters(self) -> int:
        return sum(map(len, [*self.placement["own_files"].values(), *self.placement["other_files"].values()]))


def site_of(problem: Problem, config: SandboxConfig) -> Site:
    """Return the problem's site. Its environment is built if this is the first time that it is needed."""
    environment = prepare(problem.environment, problem.archive, config)
    module, _, entry_point = problem.original.rpartition(".")
    name = f"{entry_point}.{problem.method}".rstrip(".")
    own_file = environment.source / problem.path
    require(
        name in bodies_in(own_file),
        f"{problem.task_id}: the environment {problem.environment} has no function {name} in {problem.path}.",
    )

    project = Project(
        source=str(environment.source),
        own_path=environment.own_path,
        installed=environment.installed,
        pytest_options=essential_options(environment.source),
        module=module,
        path=problem.path,
        name=name,
    )
    placement = Placement(project=project, own_files={}, other_files={}, tests=list(problem.project_tests))
    covered: list[str] = []
    for path in [own_file, *_files_with_a_copy(environment.source, own_file, name)]:
        covered += map(str, [path, *path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")])
        if path.suffix != ".py" or name not in bodies_in(path):
            continue  # such as a page of the manual, which is only hidden
        # A build may have copied the whole file to the place that it is imported from.
        is_own = read_source(path) == read_source(own_file)
        files = placement["own_files"] if is_own else placement["other_files"]
        files[str(path)] = stubbed_source(path, name)

    # codexlab's own Python may have the same project installed. It cannot be imported from there, but could be read.
    if installed := installed_original(problem):
        covered += installed.covered
    return Site(placement, str(environment.root), tuple(covered))


def _files_with_a_copy(source: Path, own_file: Path, name: str) -> Iterator[Path]:
    """Yield the project's other files that have a function of this name with the same code, in any layout."""
    wanted = {_without_spaces(body.code) for body in bodies_in(own_file)[name]}
    for path in _files_by_function(source).get(name.rpartition(".")[2].encode(), []):
        if path == own_file:
            continue
        if path.suffix == ".py":
            copies = {_without_spaces(body.code) for body in bodies_in(path).get(name, [])}
            is_copy = not wanted.isdisjoint(copies)
        else:
            text = _without_spaces(path.read_text(errors="replace"))
            is_copy = any(code in text for code in wanted)
        if is_copy:
            yield path


def _without_spaces(code: str) -> str:
    return "".join(code.split())


@functools.lru_cache(_CACHED_PROJECTS)
def _files_by_function(source: Path) -> dict[bytes, list[Path]]:
    files = collections.defaultdict(list)
    for path in sorted(source.rglob("*")):
        if path.suffix != ".pyc" and path.is_file() and path.stat().st_size < _LARGEST_SEARCHED_FILE:
            for name in set(_DEFINITION.findall(path.read_bytes())):
                files[name].append(path)
    return dict(files)
