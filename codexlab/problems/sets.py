"""Loading the problems that a user gives as `--problems`: a benchmark's name, a file or a stage's folder."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from codexlab.io.errors import CodexlabError, require, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.tables import read_table
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import is_unfinished
from codexlab.problems.archives import ArchiveFinder
from codexlab.problems.forms.apps import apps_folder_rows
from codexlab.problems.forms.conversion import ImportOptions
from codexlab.problems.problem import Problem
from codexlab.problems.registry import (
    BENCHMARKS,
    Rows,
    benchmark_named,
    has_function_form,
    in_function_form,
    is_test_row,
    problems_from,
)
from codexlab.problems.spilling import with_cases_spilled
from codexlab.settings.loading import PACKAGED

EXERCISES = "builtin:exercises"
EXERCISES_FILE = PACKAGED / "problems" / "exercises.jsonl.gz"
PROBLEMS = "problems.jsonl"
DROPPED = "dropped.jsonl"
_FUNCTION_FORM = "function"
_PROGRAM_FORM = "program"  # MBPP's own form, which this name asks for even of a model that was trained on functions


@dataclasses.dataclass(frozen=True)
class ProblemSet:
    name: str
    path: Path
    problems: list[Problem]
    total: int  # before any limit, so that a slice can be labelled as one
    source: StrPath  # as the user gave it
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)  # rows that were not read, by the reason
    test_split: frozenset[str] = frozenset()  # the task ids of the problems that were published for testing

    def fingerprint(self) -> str:
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        return digest([self.total, *(problem.fingerprint() for problem in self.problems)])

    def origin(self, folder: Path) -> Row:
        """Return what an output folder records to find these problems again, with `recorded_problems`."""
        if is_known_by_name(self.source):
            locations = [os.fspath(self.source)]
        else:
            # The relative path holds if the folder is moved with the problems, the absolute one if it is moved alone.
            absolute = os.path.realpath(self.source)
            locations = [f"./{os.path.relpath(absolute, folder.resolve())}", absolute]
        return {"ways": locations, "limit": len(self.problems), "fingerprint": self.fingerprint()}


class ProblemSource(NamedTuple):
    """Problems that have been located, but not read yet."""

    name: str
    path: Path
    rows: Rows
    subset: str  # the one that was asked for, or ""


def is_known_by_name(source: StrPath) -> bool:
    """Return whether the source is a benchmark or the packaged exercises, perhaps with a subset, and so no path."""
    if not isinstance(source, str):
        return False
    is_exercises = source == EXERCISES or source.startswith(f"{EXERCISES}:")
    return is_exercises or bool(benchmark_named(source.partition(":")[0]))


def stage_file(source: StrPath, name: str) -> Path:
    """Return `source` if it is a file, or the file called `name` in it if it is a stage's folder."""
    path = Path(source)
    if path.is_dir():
        require(not is_unfinished(path), f"{path} is unfinished. Run the command that makes it again.")
        path /= name
    require_intact(path)
    require(path.exists(), f"{path} does not exist. Give a file, or a folder that holds {name}.")
    require(path.is_file(), f"{path} is read more than once, so it must be a regular file, not a pipe.")
    return path


def locate_problems(source: StrPath) -> ProblemSource:
    """Resolve a benchmark or a path. A subset and a form may follow: apps:interview, mbpp.jsonl:test-function."""
    location = os.fspath(source)
    selector = ""
    if ":" in location and location != EXERCISES and not Path(location).exists():
        location, _, selector = location.rpartition(":")

    path = Path(location)
    benchmark = benchmark_named(location) if isinstance(source, str) else None
    if benchmark:
        name = benchmark.title
        rows = benchmark.rows()
    elif location == EXERCISES:
        name, path = EXERCISES, EXERCISES_FILE
        rows = read_table(path)
    else:
        names = ", ".join([*BENCHMARKS, EXERCISES])
        require(
            path.exists(),
            f"There are no problems at '{source}'. Give a file, a folder or one of: {names}.",
        )
        name = path.resolve().name
        if any(path.glob("question.txt")) or any(path.glob("*/question.txt")):
            rows = apps_folder_rows(path)
        else:
            path = stage_file(path, PROBLEMS)
            rows = read_table(path)

    subset, _, form = selector.rpartition("-")
    if form == _FUNCTION_FORM:
        return ProblemSource(f"{name}, as functions", path, in_function_form(rows), subset)
    if form == _PROGRAM_FORM:
        return ProblemSource(name, path, rows, subset)
    return ProblemSource(name, path, rows, selector)


def function_form(source: StrPath) -> str | None:
    """Return the name of the same problems as functions, if they are MBPP's and `source` asks for no form itself."""
    located = locate_problems(source)
    text = os.fspath(source)
    asks_for_a_form = text.endswith((_FUNCTION_FORM, _PROGRAM_FORM)) and not Path(text).exists()
    if asks_for_a_form:
        return None

    location = text.removesuffix(f":{located.subset}")
    benchmark = benchmark_named(location) if isinstance(source, str) else None
    if benchmark:  # it is told by its title, so that nothing is downloaded
        is_mbpp = benchmark.title.startswith("MBPP")
    else:
        is_mbpp = any(has_function_form(first_row) for _, first_row in itertools.islice(located.rows, 1))
    if not is_mbpp:
        return None
    if located.subset:
        return f"{location}:{located.subset}-{_FUNCTION_FORM}"
    return f"{location}:{_FUNCTION_FORM}"


def is_test_split(name: str, path: Path) -> bool:
    """Return whether the problems are a benchmark, or lie in a file or folder that is named as a test split.

    Only MBPP's rows say themselves which split they are from.
    """
    if re.search(r"(^|[-_.])test([-_.]|$)", name.lower()) or path.resolve().parent.name == "test":
        return True
    return any(name == benchmark.title for benchmark in BENCHMARKS.values())


def folder_names(sources: Iterable[str]) -> dict[str, str]:
    """Return each source of problems by a folder name that its scores can be kept under."""
    sources_by_name: dict[str, str] = {}
    for source in sources:
        last_part = os.path.basename(os.path.abspath(source.replace("/:", ":")))
        name = re.sub(r"[^\w.+-]+", "-", last_part)
        first_with_name = sources_by_name.setdefault(name, source)
        require(first_with_name == source, f"{first_with_name} and {source} share a name. Rename one.")
    return sources_by_name


def load_problems(source: StrPath, limit: int | None = None) -> list[Problem]:
    """Load a benchmark's problems, or a file's. Large sets of cases stay on disk until they are run.

    Args:
        source: A benchmark such as humaneval, mbpp+ or apps, a file or a folder; :SUBSET may follow.
        limit: Take only this many, from the start.
    """
    return load_problem_set(source, limit).problems


def load_problem_set(
    source: StrPath, limit: int | None = None, skip: Callable[[Row], str | None] = lambda row: None
) -> ProblemSet:
    """Load problems with what is known about their source. `skip` returns the reason to leave a row out, or None."""
    require(limit is None or limit >= 1, "limit must be at least 1.")
    name, path, rows, subset = locate_problems(source)
    options = ImportOptions(name, is_test_split(name, path), keeps_test_splits=False, max_solutions=0, max_cases=0)
    skipped: collections.Counter[str] = collections.Counter()
    is_test: list[bool] = []  # for each problem

    def wanted_rows() -> Rows:
        for place, row in rows:
            if reason := skip(row):
                skipped[reason] += 1
            else:
                yield place, row
                # After the row has been converted, so that a bad row gets the converter's message.
                is_test.append(is_test_row(row, place, options))

    problems = list(with_cases_spilled(map(ArchiveFinder(path).attach, problems_from(wanted_rows()))))
    if not problems and skipped:
        raise CodexlabError(f"{path} holds no problems but those left out: {dict(skipped)}.")
    require(problems, f"{path} holds no problems.")
    test_split = frozenset(problem.task_id for problem in itertools.compress(problems, is_test))
    if subset:
        problems = _select_subset(problems, subset, name)
        name = f"{name} ({subset})"
    return ProblemSet(name, path, problems[:limit], len(problems), source, dict(skipped), test_split)


def _select_subset(problems: list[Problem], subset: str, set_name: str) -> list[Problem]:
    """Return the problems that have this label as their subset or as their split."""
    labels = {problem.subset for problem in problems} | {problem.split for problem in problems}
    labels.discard("")
    if subset not in labels:
        suggestion = suggest(subset, labels) if labels else ""
        raise CodexlabError(f"{set_name} has no subset '{subset}'. {suggestion}")
    return [problem for problem in problems if subset in (problem.subset, problem.split)]


def recorded_problems(folder: Path, manifest: Row | None) -> ProblemSet:
    """Load the problems that the folder was made on, or HumanEval if its manifest does not say."""
    origin = manifest.get("problems_from") if manifest else None
    if not origin:
        return load_problem_set("humaneval")
    for location in origin["ways"]:
        # A benchmark's name has no slash. A path is resolved, so that a warning about its file comes only once.
        source = Path(os.path.realpath(folder / location)) if "/" in location else location
        with contextlib.suppress(CodexlabError):
            problem_set = load_problem_set(source, origin["limit"])
            if problem_set.fingerprint() == origin["fingerprint"]:
                return problem_set
    raise CodexlabError(
        f"The problems of {folder} have changed, or are no longer at {location}. Pass them as --problems."
    )
