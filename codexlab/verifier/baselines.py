"""A problem's reference is run first. That decides how its samples are run, and what they are compared with."""

import collections
import dataclasses
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future

from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits
from codexlab.sandbox.jobs import Execution, Job
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.harness import CHANGED_ARGUMENTS
from codexlab.verifier.jobs import function_job, has_reference
from codexlab.verifier.judgement import USES_ORIGINAL, Judgement

TIMES_THE_REFERENCE = 4  # as in EvalPlus
_LONGEST_REFERENCE = 20  # times the limit
_SHARES_FOR_ONE_TEST = 5  # of a problem's time, were it divided evenly among its tests
_SHARE_AFTER_A_FAILURE = 0.1  # of a test's time: further tests can no longer change the verdict
_KEEPS_THE_PAPERS_LIMIT = re.compile(r"(SingleLineInfilling/)?HumanEval/\d+(/L\d+)?")
_REMEMBERED_BYTES = 2**25
_BYTES_A_PROBLEM = 2048  # beside its texts


@dataclasses.dataclass(frozen=True)
class Baseline:
    """What the reference's run showed.

    Attributes:
        judgement: Of the reference or, if there is none, of a function that does nothing.
        one_process: The reference passes only in the same process as its tests.
        needs_original: It passes only while libraries can call the function that the problem was made from.
        changes_arguments: It changes what the tests give it.
        reference_factor: Four times its time, as a multiple of the limit. 0 where the limit is fixed.
        prepared: For the tests' process, which alone reads it.
    """

    judgement: Judgement
    one_process: bool = False
    needs_original: bool = False
    changes_arguments: bool = True
    reference_factor: float = 0
    prepared: bytes = b""

    @property
    def total(self) -> int:
        """A loop's asserts can only be counted by running them."""
        judgement = self.judgement
        return judgement.tests_passed if judgement.outcome == "passed" else judgement.tests_begun

    def job(self, problem: Problem, code: str, seed: int, goes_on: bool, copies_arguments: bool = False) -> Job:
        options = {"one_process": self.one_process, "needs_original": self.needs_original}
        job = function_job(problem, code, seed, goes_on=goes_on, copies_arguments=copies_arguments, **options)
        time_factor = max(problem.time_factor, self.reference_factor)
        # A problem of a thousand tests has more time in all, but an endless loop in one of them does not get it.
        one_tests_share = problem.time_factor * _SHARES_FOR_ONE_TEST / max(self.total, 1)
        step_factor = min(time_factor, max(1, one_tests_share, self.reference_factor))
        return dataclasses.replace(
            job,
            attachment=self.prepared,
            time_factor=time_factor,
            step_factor=step_factor,
            step_factor_after_ending=_SHARE_AFTER_A_FAILURE * step_factor,
        )


def measure_baseline(sandbox: Sandbox, problem: Problem, limits: Limits, seed: int, has_fixed_limits: bool) -> Baseline:
    has_fixed_limits |= bool(_KEEPS_THE_PAPERS_LIMIT.fullmatch(problem.task_id)) and problem.time_factor == 1
    if not has_reference(problem):
        stub = f"{problem.entry_point} = lambda *arguments, **keywords: None"
        job = function_job(problem, stub, seed, goes_on=True)
        return Baseline(Judgement.of_tests(problem, sandbox.run(job)))

    def run(time_factor: float, **options: bool) -> Execution:
        job = function_job(problem, problem.reference, seed, is_reference=True, goes_on=True, **options)
        job = dataclasses.replace(job, time_factor=time_factor, step_factor_after_ending=_SHARE_AFTER_A_FAILURE)
        return sandbox.run(job)

    def attempt(one_process: bool, needs_original: bool = False) -> Baseline:
        options = {"one_process": one_process, "needs_original": needs_original}
        execution = run(problem.time_factor, **options)
        # One that only waits gains nothing by more time.
        was_busy = execution.seconds >= limits.cpu_seconds * problem.time_factor
        if was_busy and not has_fixed_limits and problem.time_factor < _LONGEST_REFERENCE:
            execution = run(_LONGEST_REFERENCE, **options)
        judgement = Judgement.of_tests(problem, execution)
        if judgement.kind == USES_ORIGINAL and not needs_original:
            return attempt(one_process, needs_original=True)
        if judgement.outcome != "passed":
            return Baseline(judgement, needs_original=needs_original, prepared=execution.attachment)
        factor = 0 if has_fixed_limits else TIMES_THE_REFERENCE * execution.seconds / limits.cpu_seconds
        changes_arguments = bool(execution.counters[CHANGED_ARGUMENTS])
        return Baseline(judgement, one_process, needs_original, changes_arguments, factor, execution.attachment)

    split = attempt(one_process=False)
    if split.judgement.outcome == "passed" or split.judgement.kind == "NeverCalled":
        return split
    together = attempt(one_process=True, needs_original=split.needs_original)
    return together if together.judgement.outcome == "passed" else split


class Baselines:
    """The latest ones, in bounded memory. Each is measured once, however many threads ask for it."""

    def __init__(self, measure: Callable[[Problem], Baseline]) -> None:
        self._measure = measure
        self._lock = threading.Lock()
        self._futures: dict[Problem, Future[Baseline]] = {}
        self._sizes: collections.OrderedDict[Problem, int] = collections.OrderedDict()  # the oldest first
        self._bytes = 0

    def of(self, problem: Problem) -> Baseline:
        with self._lock:
            is_new = problem not in self._futures
            future = self._futures.setdefault(problem, Future())
            if problem in self._sizes:
                self._sizes.move_to_end(problem)
        if is_new:
            try:
                future.set_result(self._measure(problem))
            except BaseException as error:  # a broken sandbox, which the next caller may find mended
                with self._lock:
                    del self._futures[problem]
                future.set_exception(error)
            else:
                self._remember(problem, future.result())
        return future.result()

    def _remember(self, problem: Problem, baseline: Baseline) -> None:
        size = _BYTES_A_PROBLEM + len(baseline.prepared) + len(problem.test) + len(problem.reference)
        with self._lock:
            self._sizes[problem] = size
            self._bytes += size
            while self._bytes > _REMEMBERED_BYTES and len(self._sizes) > 1:
                oldest, freed = self._sizes.popitem(last=False)
                del self._futures[oldest]
                self._bytes -= freed
