"""Finding the problems that a solution solves besides its own, by running it on their tests."""

import collections
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.errors import require
from codexlab.io.files import read_json, write_json
from codexlab.io.progress import warn_once
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.pool import Sandbox
from codexlab.screening.benchmarks import DecontaminationConfig

STRICT_NGRAMS = 8  # the strict screen's limit on shared 6-grams: as many as a run of 13 words has
_CROSS_TESTER = InsideModule("data_pipeline.datasets.inside.cross_testing")
_LIMITS = Limits(cpu_seconds=1800, memory_mb=1024)  # for a whole task; each call has a timer of its own
_SOLUTIONS_A_TASK = 64
_TESTS_A_TASK = 4096
_PASSED = "passed.json"


class ProblemTests(NamedTuple):
    task_id: str
    program: str  # it defines `check`
    entry_point: str


class BenchmarkTests:
    """The tests of HumanEval and of the benchmarks that the settings name. Of the others, codexlab has only words.

    Attributes:
        names: The benchmarks' names.
        paths: Their files.
        fingerprint: It changes with their problems.
        tests: The tests of their problems.
    """

    def __init__(self, config: DecontaminationConfig) -> None:
        sources = dict.fromkeys(["humaneval", *config.benchmarks] if config.benchmarks else [])
        sets = [load_problem_set(source) for source in sources]
        self.names = [problem_set.name for problem_set in sets]
        self.paths = [problem_set.path for problem_set in sets]
        self.fingerprint = digest([problem_set.fingerprint() for problem_set in sets])
        self.tests: list[ProblemTests] = []
        for problem_set in sets:
            self.tests += tests_of(problem_set.problems, needs_reference=True)


def is_lone_function(problem: Problem) -> bool:
    """Only such a problem's solution and tests can be run with another problem's."""
    return bool(problem.test) and problem.cases is None and not problem.environment and not problem.method


def tests_of(problems: Iterable[Problem], needs_reference: bool) -> Iterator[ProblemTests]:
    """Yield the tests that one function could pass. A published test may use the helpers of its problem's prompt."""
    for problem in problems:
        if is_lone_function(problem):
            program = f"{problem.reference}\n{problem.test}" if needs_reference else problem.test
            yield ProblemTests(problem.task_id, program, problem.entry_point)


def cross_test(
    problems: Sequence[Problem], tests: Sequence[ProblemTests], config: SandboxConfig, runner: Runner, work: Path
) -> dict[str, set[str]]:
    """Return, for each problem, the task ids of the tests that its reference passes."""
    one_worker = SandboxConfig(isolation=config.isolation, workers=1)  # the runner has a task for each core
    tasks = []
    for first_test in range(0, len(tests), _TESTS_A_TASK):
        some_tests = tests[first_test : first_test + _TESTS_A_TASK]
        tests_digest = digest(some_tests)
        for first in range(0, len(problems), _SOLUTIONS_A_TASK):
            some_problems = problems[first : first + _SOLUTIONS_A_TASK]
            folder = task_folder(work, "cross", tests_digest, [problem.fingerprint() for problem in some_problems])
            tasks.append(Task(folder, functools.partial(_run_tests, some_problems, some_tests, one_worker)))
    runner.run("comparing behaviour", tasks)

    solved = collections.defaultdict(set)
    for task in tasks:
        results = read_json(task.folder / _PASSED)
        for task_id, test_ids in results["passed"].items():
            solved[task_id].update(test_ids)
        if unloaded := results["unloaded"]:
            warn_once(f"the tests of {len(unloaded)} problems, such as {unloaded[0]}, do not load, and are not run")
    return solved


def _run_tests(problems: Sequence[Problem], tests: Sequence[ProblemTests], config: SandboxConfig, folder: Path) -> None:
    request = {
        "solutions": [(problem.reference, problem.entry_point) for problem in problems],
        "tests": [(test.program, test.entry_point) for test in tests],
    }
    programs = [*(test.program for test in tests), *(problem.reference for problem in problems)]
    needs_numpy = any("numpy" in program for program in programs)
    with Sandbox(config, _LIMITS, _CROSS_TESTER.readable, setup=_CROSS_TESTER.setup) as sandbox:
        execution = sandbox.run(_CROSS_TESTER.job(request, needs_numpy))
    require(not execution.failure, f"Solutions could not be run on other problems' tests: {execution.failure}")

    reply = json.loads(execution.stdout)
    passed = {}
    for problem, positions in zip(problems, reply["passed"], strict=True):
        passed[problem.task_id] = [tests[position].task_id for position in positions]
    unloaded = [tests[position].task_id for position in reply["unloaded"]]
    write_json(folder / _PASSED, {"passed": passed, "unloaded": unloaded})
