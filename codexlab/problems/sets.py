"""From what a user gives as `--problems` (a benchmark's name, a file or a stage's folder) to problems."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, require, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.tables import read_table
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import is_unfinished
from codexlab.problems.forms.apps import apps_folder_rows
from codexlab.problems.forms.conversion import ImportOptions
from codexlab.problems.problem import Problem
from codexlab.problems.registry import (
    BENCHMARKS,
    benchmark_named,
    has_function_form,
    in_function_form,
    is_test_row,
    problems_from,
)
from codexlab.problems.spilling import with_cases_spilled

PROBLEMS = "problems.jsonl"
DROPPED = "dropped.jsonl"
_FUNCTION_FORM = "function"
_PROGRAM_FORM = "program"  # MBPP's own, which this asks for even of a Codex-S


@dataclasses.dataclass(frozen=True)
class ProblemSet:
    name: str
    path: Path
    problems: list[Problem]
    total: int  # before any limit, so that a slice can be labelled as one
    source: StrPath  # as it was given
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)  # rows that were not read, by the reason
    test_split: frozenset[str] = frozenset()  # the task ids of those that were published for testing

    def fingerprint(self) -> str:
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        return digest([self.total, *(problem.fingerprint() for problem in self.problems)])

    def origin(self, folder: Path) -> Row:
        """How an output folder finds these problems again, whether it is moved with them or alone."""
        ways = [os.fspath(self.source)]
        if not (isinstance(self.source, str) and benchmark_named(self.source.partition(":")[0])):
            absolute = os.path.realpath(self.source)
            ways = [f"./{os.path.relpath(absolute, folder.resolve())}", absolute]
        return {"ways": ways, "limit": len(self.problems), "fingerprint": self.fingerprint()}


def stage_file(source: StrPath, name: str) -> Path:
    """The file itself, or the file of that name in a stage's folder."""
    path = Path(source)
    if path.is_dir():
        require(not is_unfinished(path), f"{path} is unfinished. Run the command that makes it again.")
        path /= name
    require_intact(path)
    require(path.exists(), f"{path} does not exist. Give a file, or a folder that holds {name}.")
    require(path.is_file(), f"{path} is read more than once, so it must be a regular file, not a pipe.")
    return path


def locate_problems(source: StrPath) -> tuple[str, Path, Iterator[tuple[str, Row]], str]:
    """The name, the path, the rows, and the subset that is asked for, as in apps:interview or mbpp.jsonl:test."""
    location = os.fspath(source)
    subset = ""
    if ":" in location and not Path(location).exists():
        location, _, subset = location.rpartition(":")
    path = Path(location)
    if isinstance(source, str) and (benchmark := benchmark_named(location)):
        name = benchmark.title
        rows = benchmark.rows()
    else:
        require(
            path.exists(),
            f"There are no problems at '{source}'. Give a file, a folder or one of: {', '.join(BENCHMARKS)}.",
        )
        name = path.resolve().name
        if any(path.glob("question.txt")) or any(path.glob("*/question.txt")):
            rows = apps_folder_rows(path)
        else:
            path = stage_file(path, PROBLEMS)
            rows = read_table(path)
    if subset.rpartition("-")[2] == _FUNCTION_FORM:  # as in mbpp.jsonl:test-function
        return f"{name}, as functions", path, in_function_form(rows), subset.rpartition("-")[0]
    return name, path, rows, re.sub(rf"(^|-){_PROGRAM_FORM}$", "", subset)


def function_form(source: StrPath) -> str | None:
    """The name of the same problems as functions, if they are MBPP's and no form is asked for."""
    _, _, rows, subset = locate_problems(source)
    text = os.fspath(source)
    if text.endswith((_FUNCTION_FORM, _PROGRAM_FORM)) and not Path(text).exists():
        return None
    location = text.removesuffix(f":{subset}")
    benchmark = benchmark_named(location) if isinstance(source, str) else None
    is_mbpp = benchmark.title.startswith("MBPP") if benchmark else has_function_form(next(rows, ("", {}))[1])
    return f"{location}:{'-'.join(filter(None, [subset, _FUNCTION_FORM]))}" if is_mbpp else None


def is_test_split(name: str, path: Path) -> bool:
    """Only MBPP's rows say so themselves; the others are published in files and folders that are named for it."""
    is_named = re.search(r"(^|[-_.])test([-_.]|$)", name.lower()) or path.resolve().parent.name == "test"
    return bool(is_named) or any(name == each.title for each in BENCHMARKS.values())


def folder_names(sources: Iterable[str]) -> dict[str, str]:
    """Each set of problems by a name that its scores can be kept under."""
    named: dict[str, str] = {}
    for source in sources:
        name = re.sub(r"[^\w.+-]+", "-", os.path.basename(os.path.abspath(source.replace("/:", ":"))))
        require(named.setdefault(name, source) == source, f"{named[name]} and {source} share a name. Rename one.")
    return named


def load_problems(source: StrPath, limit: int | None = None) -> list[Problem]:
    """A benchmark's problems, or a file's. Large sets of cases stay on disk until they are run.

    Args:
        source: A benchmark such as humaneval, mbpp+ or apps, a file or a folder; :SUBSET may follow.
        limit: Take only this many, from the start.
    """
    return load_problem_set(source, limit).problems


def load_problem_set(
    source: StrPath, limit: int | None = None, skip: Callable[[Row], str | None] = lambda row: None
) -> ProblemSet:
    """`skip` gives the reason for a row that is not to be read."""
    require(limit is None or limit >= 1, "limit must be at least 1.")
    name, path, rows, subset = locate_problems(source)
    skipped: collections.Counter[str] = collections.Counter()
    options = ImportOptions(name, is_test_split(name, path), False, max_solutions=0, max_cases=0)
    are_tests = []

    def wanted_rows() -> Iterator[tuple[str, Row]]:
        for place, row in rows:
            if reason := skip(row):
                skipped[reason] += 1
            else:
                yield place, row
                are_tests.append(is_test_row(row, place, options))

    problems = list(with_cases_spilled(problems_from(wanted_rows())))
    require(problems, f"{path} holds no problems" + (f" but those left out: {dict(skipped)}." if skipped else "."))
    test_split = frozenset(problem.task_id for problem in itertools.compress(problems, are_tests))
    if subset:
        known = {label for problem in problems for label in (problem.subset, problem.split)} - {""}
        require(subset in known, f"{name} has no subset '{subset}'. {suggest(subset, known) if known else ''}")
        name = f"{name} ({subset})"
        problems = [each for each in problems if subset in (each.subset, each.split)]
    return ProblemSet(name, path, problems[:limit], len(problems), source, dict(skipped), test_split)


def recorded_problems(folder: Path, manifest: Row | None) -> ProblemSet:
    """Those that the folder was made on; HumanEval if it does not say."""
    if not (origin := manifest and manifest.get("problems_from")):
        return load_problem_set("humaneval")
    for way in origin["ways"]:
        with contextlib.suppress(CodexlabError):
            found = load_problem_set(folder / way if "/" in way else way, origin["limit"])
            if found.fingerprint() == origin["fingerprint"]:
                return found
    raise CodexlabError(f"The problems of {folder} have changed, or are no longer at {way}. Pass them as --problems.")
