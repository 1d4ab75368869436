"""Dropping the exercises that repeat a benchmark's problem or an earlier exercise, in words or in behaviour."""

import collections
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.data_pipeline.datasets.duplicates import Duplicates
from codexlab.data_pipeline.datasets.near_copies import NearCopies
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.statements import statement_key
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.errors import require
from codexlab.io.files import read_json, write_json
from codexlab.io.jsonl import read_jsonl
from codexlab.io.progress import warn_once
from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import Problem
from codexlab.problems.sets import DROPPED, ProblemSet, load_problem_set
from codexlab.pysource.doctests import prose
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.pool import Sandbox
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.screen import Screen

_SHARED_NGRAMS = 8  # as many as a run of 13 words has
_CROSS_TESTER = InsideModule("data_pipeline.factory.synthesize.inside.cross_testing")
_LIMITS = Limits(cpu_seconds=1800, memory_mb=1024)  # for a whole task; each call has a timer of its own
_SOLUTIONS_A_TASK = 64
_TESTS_A_TASK = 4096
_PASSED = "passed.json"
_REPEATS = ("benchmark", "solves_benchmark", "same_behaviour", "near_copy")


class _Test(NamedTuple):
    task_id: str
    program: str  # it defines `check`
    entry_point: str


class Novelty:
    """Knows the benchmarks, and every exercise that has been kept.

    Attributes:
        benchmarks: Finds a benchmark's words. It is stricter than for other data, since a model may recite them.
        tested_sets: The benchmarks whose tests every solution is run on.
        earlier_sets: The problems that were kept before this run.
    """

    def __init__(self, config: SynthesizeConfig) -> None:
        self._sandbox_config = SandboxConfig(isolation=config.isolation, workers=1)
        self.benchmarks = Benchmarks.of(config, enough_ngrams=_SHARED_NGRAMS)
        names = dict.fromkeys(["humaneval", *config.benchmarks] if config.benchmarks else [])
        self.tested_sets = [load_problem_set(name) for name in names]
        self._benchmark_tests = list(_tests_of(_problems_in(self.tested_sets), needs_reference=True))

        self._statements: dict[str, str] = {}  # the first task id, by the statement's key
        self._duplicates = Duplicates()
        self._near_copies = NearCopies()
        self._kept_tests: list[_Test] = []
        self.earlier_sets = [load_problem_set(source) for source in config.distinct_from]
        for problem in _problems_in(self.earlier_sets):
            self._statements.setdefault(statement_key(prose(problem.docstring)), problem.task_id)
            self._duplicates.earlier(problem)
            self._remember(problem)
        for problem_set in self.earlier_sets:
            self._remember_repeats(problem_set.path.with_name(DROPPED))

    def _remember_repeats(self, dropped: Path) -> None:
        """A statement that an earlier run found to repeat something is not worth solving again."""
        for _, row in read_jsonl(dropped) if dropped.is_file() else ():
            if row.get("reason") in _REPEATS and row["task_id"].startswith("exercise/"):
                self._statements.setdefault(statement_key(row["detail"].partition(" | ")[2]), row["task_id"])

    def require_new_statement(self, task_id: str, statement: str) -> None:
        """This comes before the model writes any code for the statement, which is most of the work."""
        key = statement_key(statement)
        if key in self._statements:
            raise Unsuitable("duplicate", self._statements[key])
        self._statements[key] = task_id

    def rejections(self, problems: Sequence[Problem], runner: Runner, work: Path) -> Iterator[Unsuitable | None]:
        """Yield why each problem is not new, or else None. A problem that is new counts as kept from then on."""
        tests = [*self._benchmark_tests, *self._kept_tests, *_tests_of(problems, needs_reference=False)]
        solved = _cross_test(problems, tests, self._sandbox_config, runner, work)
        benchmark_ids = {test.task_id for test in self._benchmark_tests}
        kept_ids = {test.task_id for test in self._kept_tests}
        screen = Screen(self.benchmarks)

        for problem in problems:
            if rejection := screen.rejection(problem):
                yield Unsuitable(rejection.reason, rejection.detail)
            elif benchmark_problems := solved[problem.task_id] & benchmark_ids:
                yield Unsuitable("solves_benchmark", min(benchmark_problems))
            elif originals := solved[problem.task_id] & kept_ids:
                yield Unsuitable("same_behaviour", min(originals))
            elif near_copies := self._near_copies.of(problem):
                yield Unsuitable("near_copy", near_copies[0])
            elif first := self._duplicates.earlier(problem):
                yield Unsuitable("duplicate", first)
            else:
                self._remember(problem)
                kept_ids.add(problem.task_id)
                yield None

    def _remember(self, problem: Problem) -> None:
        self._near_copies.add(problem)
        self._kept_tests += _tests_of([problem], needs_reference=problem.kind != "function")


def _problems_in(sets: Iterable[ProblemSet]) -> Iterator[Problem]:
    return itertools.chain.from_iterable(problem_set.problems for problem_set in sets)


def _tests_of(problems: Iterable[Problem], needs_reference: bool) -> Iterator[_Test]:
    """Yield the tests that one function could pass. A published test may use the helpers of its problem's prompt."""
    for problem in problems:
        if problem.test and problem.cases is None and not problem.environment and not problem.method:
            program = f"{problem.reference}\n{problem.test}" if needs_reference else problem.test
            yield _Test(problem.task_id, program, problem.entry_point)


def _cross_test(
    problems: Sequence[Problem], tests: Sequence[_Test], config: SandboxConfig, runner: Runner, work: Path
) -> dict[str, set[str]]:
    """Return, for each problem, the task ids of the tests that its reference passes."""
    tasks = []
    for first_test in range(0, len(tests), _TESTS_A_TASK):
        some_tests = tests[first_test : first_test + _TESTS_A_TASK]
        tests_digest = digest(some_tests)
        for first in range(0, len(problems), _SOLUTIONS_A_TASK):
            some_problems = problems[first : first + _SOLUTIONS_A_TASK]
            folder = task_folder(work, "cross", tests_digest, [problem.fingerprint() for problem in some_problems])
            tasks.append(Task(folder, functools.partial(_run_tests, some_problems, some_tests, config)))
    runner.run("comparing behaviour", tasks)

    solved = collections.defaultdict(set)
    for task in tasks:
        results = read_json(task.folder / _PASSED)
        for task_id, test_ids in results["passed"].items():
            solved[task_id].update(test_ids)
        if unloaded := results["unloaded"]:
            warn_once(f"the tests of {len(unloaded)} problems, such as {unloaded[0]}, do not load, and are not run")
    return solved


def _run_tests(problems: Sequence[Problem], tests: Sequence[_Test], config: SandboxConfig, folder: Path) -> None:
    request = {
        "solutions": [(problem.reference, problem.entry_point) for problem in problems],
        "tests": [(test.program, test.entry_point) for test in tests],
    }
    needs_numpy = any("numpy" in test.program for test in tests)
    with Sandbox(config, _LIMITS, _CROSS_TESTER.readable, setup=_CROSS_TESTER.setup) as sandbox:
        execution = sandbox.run(_CROSS_TESTER.job(request, needs_numpy))
    require(not execution.failure, f"Exercises could not be run on other problems' tests: {execution.failure}")

    reply = json.loads(execution.stdout)
    passed = {}
    for problem, positions in zip(problems, reply["passed"], strict=True):
        passed[problem.task_id] = [tests[position].task_id for position in positions]
    unloaded = [tests[position].task_id for position in reply["unloaded"]]
    write_json(folder / _PASSED, {"passed": passed, "unloaded": unloaded})
