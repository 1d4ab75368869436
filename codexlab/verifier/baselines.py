"""A problem's reference is run first. That decides how its samples are run, and what they are compared with."""

import collections
import dataclasses
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future

from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.jobs import Job
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.harness import ASSUMED, CHANGED_ARGUMENTS
from codexlab.verifier.jobs import function_job, has_reference
from codexlab.verifier.judgement import USES_ORIGINAL, Judgement
from codexlab.verifier.sites import Site, site_of

_REFERENCE_TIME_MULTIPLE = 4  # a sample may take this many times the reference's time, as in EvalPlus
_MAX_REFERENCE_FACTOR = 20  # a reference may take this many times the limit
_BRIEF_SECONDS = 0.03  # after this long, a brief run only counts the remaining tests
_SHARES_FOR_ONE_TEST = 5  # one test may take this many times its even share of the problem's time
# The tests after a failure cannot change the verdict, so together they get a small share of the time.
_SHARE_AFTER_A_FAILURE = 0.1
_MAX_FACTOR_AFTER_A_FAILURE = 1 / 3  # times the limit, however many tests there are
_KEEPS_THE_PAPERS_LIMIT = re.compile(r"(SingleLineInfilling/)?HumanEval/\d+(/L\d+)?")
_IN_PROJECT_FACTOR = 10  # a reference's first time limit is so many times longer if it must import its project
_CACHE_KEY_FIELDS = (
    *("task_id", "prompt", "reference", "test", "entry_point", "method", "original", "time_factor"),
    *("environment", "path", "project_tests"),
)
_MAX_CACHE_BYTES = 2**25
_BYTES_PER_ENTRY = 2048  # apart from the problem's texts


@dataclasses.dataclass(frozen=True)
class Baseline:
    """What the reference's run showed.

    Attributes:
        judgement: The reference's or, if there is no reference, that of a function that does nothing.
        one_process: The reference passes only in the same process as its tests.
        needs_original: The reference passes only while libraries can call the function that the problem was made from.
        changes_arguments: The reference changes the values that the tests give it.
        reference_factor: Four times the reference's time, as a multiple of the limit. 0 where the limit is fixed.
        assumed: How many tests, the last ones, were counted and not run.
        prepared: The compiled tests and the reference's counts. Only the tests' process reads these bytes.
        site: For a problem that runs inside its project, where a sample goes.
    """

    judgement: Judgement
    one_process: bool = False
    needs_original: bool = False
    changes_arguments: bool = True
    reference_factor: float = 0
    assumed: int = 0
    prepared: bytes = b""
    site: Site | None = None

    @property
    def total(self) -> int:
        """The number of tests. A loop's asserts can only be counted by running them."""
        if self.judgement.outcome == "passed":
            return self.judgement.tests_passed
        return self.judgement.tests_begun

    def is_enough_for(self, judgement: Judgement) -> bool:
        """Return whether a sample's result would be the same if the reference had run all its tests."""
        has_failed_early = judgement.passed_in_a_row < self.total - self.assumed
        return not self.assumed or judgement.outcome == "passed" or has_failed_early

    def job(self, problem: Problem, code: str, seed: int, run_all_tests: bool, copies_arguments: bool = False) -> Job:
        """Return the job that runs a sample in the way that the reference ran, with time limits to match."""
        job = function_job(
            problem,
            code,
            seed,
            site=self.site,
            one_process=self.one_process,
            needs_original=self.needs_original,
            run_all_tests=run_all_tests,
            copies_arguments=copies_arguments,
        )
        time_factor = max(problem.time_factor, self.reference_factor)
        # A problem of a thousand tests has more time in all, but an endless loop in one of them does not get it.
        one_tests_share = problem.time_factor * _SHARES_FOR_ONE_TEST / max(self.total, 1)
        step_factor = min(time_factor, max(1, one_tests_share, self.reference_factor))
        after_a_failure = min(_SHARE_AFTER_A_FAILURE * problem.time_factor, _MAX_FACTOR_AFTER_A_FAILURE)
        twice_the_reference = 2 * self.reference_factor / _REFERENCE_TIME_MULTIPLE
        return dataclasses.replace(
            job,
            attachment=self.prepared,
            time_factor=time_factor,
            step_factor=step_factor,
            factor_after_ending=max(after_a_failure, twice_the_reference),
        )


@dataclasses.dataclass(frozen=True)
class ReferenceRunner:
    """Measures a problem's baseline by running its reference."""

    sandbox: Sandbox
    config: SandboxConfig
    limits: Limits
    seed: int
    has_fixed_limits: bool

    def run_briefly(self, problem: Problem) -> Baseline:
        """Run only a slow reference's first tests. Some of EvalPlus's take a minute, and most samples fail early."""
        if problem.time_factor > 1 and has_reference(problem) and not (self.has_fixed_limits or problem.environment):
            brief = self._run_reference(problem, reference_seconds=_BRIEF_SECONDS)
            if brief.judgement.outcome == "passed":
                return brief
        return self.run_in_full(problem)

    def run_in_full(self, problem: Problem) -> Baseline:
        if problem.environment:
            return self._run_in_project(problem)
        if not has_reference(problem):
            # A function that does nothing still shows how many tests there are.
            stub = f"{problem.entry_point} = lambda *arguments, **keywords: None"
            job = function_job(problem, stub, self.seed, run_all_tests=True)
            return Baseline(Judgement.of_tests(problem, self.sandbox.run(job)))

        in_two_processes = self._run_reference(problem)
        if in_two_processes.judgement.outcome == "passed" or in_two_processes.judgement.kind == "NeverCalled":
            return in_two_processes
        # Some tests cannot be split from the function, such as those that patch a library for it.
        in_one_process = self._run_reference(problem, one_process=True, needs_original=in_two_processes.needs_original)
        if in_one_process.judgement.outcome == "passed":
            return in_one_process
        return in_two_processes

    def _run_in_project(self, problem: Problem) -> Baseline:
        """Run the reference in its project. The kind of its tests, and not the run, decides the number of processes."""
        site = site_of(problem, self.config)
        job = function_job(problem, problem.reference, self.seed, site=site, is_reference=True, run_all_tests=True)
        execution = self.sandbox.run(dataclasses.replace(job, time_factor=_IN_PROJECT_FACTOR * problem.time_factor))
        return Baseline(
            Judgement.of_tests(problem, execution),
            one_process=bool(problem.project_tests),
            reference_factor=_REFERENCE_TIME_MULTIPLE * execution.seconds / self.limits.cpu_seconds,
            prepared=execution.attachment,
            site=site,
        )

    def _run_reference(
        self,
        problem: Problem,
        one_process: bool = False,
        needs_original: bool = False,
        reference_seconds: float | None = None,
    ) -> Baseline:
        job = function_job(
            problem,
            problem.reference,
            self.seed,
            one_process=one_process,
            needs_original=needs_original,
            is_reference=True,
            reference_seconds=reference_seconds,
            run_all_tests=True,
        )
        job = dataclasses.replace(job, time_factor=problem.time_factor, factor_after_ending=_MAX_FACTOR_AFTER_A_FAILURE)
        execution = self.sandbox.run(job)

        # A reference that ran out of time gets a second, much longer try.
        is_humaneval = _KEEPS_THE_PAPERS_LIMIT.fullmatch(problem.task_id) and problem.time_factor == 1
        is_fixed = self.has_fixed_limits or is_humaneval
        was_busy = execution.seconds >= self.limits.cpu_seconds * job.time_factor  # one that only waits gains nothing
        if was_busy and not is_fixed and job.time_factor < _MAX_REFERENCE_FACTOR:
            execution = self.sandbox.run(dataclasses.replace(job, time_factor=_MAX_REFERENCE_FACTOR))

        judgement = Judgement.of_tests(problem, execution)
        if judgement.kind == USES_ORIGINAL and not needs_original:
            return self._run_reference(problem, one_process, needs_original=True, reference_seconds=reference_seconds)
        if judgement.outcome != "passed":
            return Baseline(judgement, needs_original=needs_original, prepared=execution.attachment)
        return Baseline(
            judgement,
            one_process=one_process,
            needs_original=needs_original,
            changes_arguments=bool(execution.counters[CHANGED_ARGUMENTS]),
            reference_factor=0 if is_fixed else _REFERENCE_TIME_MULTIPLE * execution.seconds / self.limits.cpu_seconds,
            assumed=execution.counters[ASSUMED],
            prepared=execution.attachment,
        )


class BaselineCache:
    """Keeps the latest baselines, in bounded memory. Each is measured once, however many threads ask for it."""

    def __init__(self, measure: Callable[[Problem], Baseline]) -> None:
        self._measure = measure
        self._lock = threading.Lock()
        self._futures: dict[object, Future[Baseline]] = {}
        self._sizes: collections.OrderedDict[object, int] = collections.OrderedDict()  # the oldest first
        self._bytes = 0

    def get(self, problem: Problem) -> Baseline:
        key = tuple(getattr(problem, name) for name in _CACHE_KEY_FIELDS)
        with self._lock:
            is_new = key not in self._futures
            future = self._futures.setdefault(key, Future())
            if key in self._sizes:
                self._sizes.move_to_end(key)
        if is_new:  # this thread measures, and the others wait for the future
            try:
                baseline = self._measure(problem)
            except BaseException as error:  # a broken sandbox, which the next caller may find mended
                with self._lock:
                    del self._futures[key]
                future.set_exception(error)
                raise
            future.set_result(baseline)
            size = _BYTES_PER_ENTRY + len(baseline.prepared) + len(problem.test) + len(problem.reference)
            self._record_size(key, size + (baseline.site.characters if baseline.site else 0))
        return future.result()

    def _record_size(self, key: object, size: int) -> None:
        """Count a new entry's bytes, and evict the least recently used entries while the cache is too large."""
        with self._lock:
            self._sizes[key] = size
            self._bytes += size
            while self._bytes > _MAX_CACHE_BYTES and len(self._sizes) > 1:
                oldest, freed = self._sizes.popitem(last=False)
                del self._futures[oldest]
                self._bytes -= freed
