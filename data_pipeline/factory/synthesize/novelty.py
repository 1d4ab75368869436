"""Dropping the exercises that repeat a benchmark's problem or an earlier exercise, in words or in behaviour."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.behaviour import STRICT_NGRAMS, BenchmarkTests, ProblemTests, cross_test, tests_of
from codexlab.data_pipeline.datasets.duplicates import Duplicates
from codexlab.data_pipeline.datasets.near_copies import NearCopies
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.statements import statement_key
from codexlab.distributed.executors.running import Runner
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import Problem
from codexlab.problems.sets import DROPPED, load_problem_set
from codexlab.pysource.doctests import prose
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.screen import Screen

_REPEATS = ("benchmark", "solves_benchmark", "same_behaviour", "near_copy")


class Novelty:
    """Knows the benchmarks, and every exercise that has been kept.

    Attributes:
        benchmarks: Finds a benchmark's words. It is stricter than for other data, since a model may recite them.
        benchmark_tests: Every solution is run on these.
        earlier_sets: The problems that were kept before this run.
    """

    def __init__(self, config: SynthesizeConfig) -> None:
        self._config = config
        self.benchmarks = Benchmarks.of(config, enough_ngrams=STRICT_NGRAMS)
        self.benchmark_tests = BenchmarkTests(config)

        self._statements: dict[str, str] = {}  # the first task id, by the statement's key
        self._duplicates = Duplicates()
        self._near_copies = NearCopies()
        self._kept_tests: list[ProblemTests] = []
        self.earlier_sets = [load_problem_set(source) for source in config.distinct_from]
        for problem_set in self.earlier_sets:
            for problem in problem_set.problems:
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
        tests = [*self.benchmark_tests.tests, *self._kept_tests, *tests_of(problems, needs_reference=False)]
        solved = cross_test(problems, tests, self._config, runner, work)
        benchmark_ids = {test.task_id for test in self.benchmark_tests.tests}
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
        self._kept_tests += tests_of([problem], needs_reference=problem.kind != "function")
