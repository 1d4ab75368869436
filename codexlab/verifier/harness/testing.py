"""The tests' process. It runs a `check`, bare asserts, or a suite for pytest or unittest, and gives the verdict."""

import functools
import marshal
import os
from typing import NamedTuple, NoReturn, Self, cast

from ...sandbox.inside.assignment import Assignment
from ...sandbox.inside.report import Report
from ...sandbox.inside.scripts import seed_generators
from . import BEGUN, CHANGED_ARGUMENTS, SOLUTION, FunctionRequest, suites
from .boundary.guard import Guard
from .helpers import NO_HELPERS, Helpers, find_helpers
from .instrumenting import TALLY, Tests, compile_tests
from .project import calls
from .scoring import Counts, Score
from .solutions import InAnotherProcess, InThisProcess, Solution
from .tally import Tally

# Libraries that carry nothing from one run of the tests to the next. `random` is seeded for each run.
_STATELESS_LIBRARIES = frozenset(
    "__future__ abc bisect cmath collections copy dataclasses datetime enum fractions functools heapq itertools json "
    f"math numbers numpy operator random re statistics string typing {SOLUTION}".split()
)
_SUBTRACTIONS = ("__sub__", "__rsub__", "__isub__")  # with which tests measure how near a result is


class Prepared(NamedTuple):
    """What the reference's run leaves for the samples' runs. `counts` and `used` are None unless the reference passed.

    Attributes:
        leaves_no_trace: The tests and the prompt use no library that could remember a run.
        counts: How often the reference reached and passed each test.
        used: The operations that the tests used on the reference's own objects.
    """

    tests: Tests
    helpers: Helpers
    leaves_no_trace: bool
    counts: Counts | None = None
    used: set[str] | None = None

    @classmethod
    def from_request(cls, request: FunctionRequest) -> Self:
        if request["placement"]:
            tests = compile_tests(request["test"], request["entry_point"], calls.send_calls_to_sample)
            return cls(tests, NO_HELPERS, leaves_no_trace=True)
        tests = compile_tests(request["test"], request["entry_point"])
        helpers = find_helpers(request, tests.code)
        return cls(tests, helpers, leaves_no_trace=not tests.suite and helpers.imported <= _STATELESS_LIBRARIES)

    def to_bytes(self) -> bytes:
        return marshal.dumps((tuple(self.tests), tuple(self.helpers), self.leaves_no_trace, self.counts, self.used))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The bytes can be trusted: the same problem's tests' process wrote them, and no sample has had them."""
        tests, helpers, leaves_no_trace, counts, used = marshal.loads(data)
        return cls(Tests(*tests), Helpers(*helpers), leaves_no_trace, counts, used)


def run_tests(assignment: Assignment) -> bool:
    """Run a problem's tests on one sample, and leave the result in the report.

    Return whether this process is as good as new, and so may run the same tests on the next sample.
    """
    request = cast(FunctionRequest, assignment.request)
    report = assignment.report
    prepared = Prepared.from_bytes(assignment.attachment) if assignment.attachment else Prepared.from_request(request)
    if request["is_reference"]:
        report.attach(prepared.to_bytes())  # the samples need the compiled tests even if the reference fails
    seed_generators(request["seed"])

    solution: Solution
    if assignment.guest_socket is None:
        guard = None
        solution = InThisProcess(request)
    else:
        guard = _make_guard(assignment.guest_socket, request, prepared, report)
        if request["placement"]:
            solution = calls.InItsProject(request, guard)
        else:
            solution = InAnotherProcess(request, prepared.helpers, guard)
    score = Score(prepared.tests, prepared.counts, report)
    tally = Tally(request, prepared.tests, solution, score, report)
    try:
        _run(request, prepared.tests, solution, tally, score, report)
    except BaseException as error:
        tally.record(error)

    changed_arguments = guard is not None and guard.wire.has_changed_ours
    report.counters[CHANGED_ARGUMENTS] = int(changed_arguments)
    if request["is_reference"] and not report.has_ending:  # the reference has passed
        used = guard.used if guard else set()
        report.attach(prepared._replace(counts=score.counts, used=used).to_bytes())
    sample_had_only_copies = guard is not None and not guard.wire.has_lent and not guard.wire.has_changed_ours
    return sample_had_only_copies and prepared.leaves_no_trace


def _run(
    request: FunctionRequest, tests: Tests, solution: Solution, tally: Tally, score: Score, report: Report
) -> None:
    # A suite may patch the solution's globals through `__name__`.
    module = solution.load(SOLUTION if tests.suite else "test")
    namespace = vars(module)
    candidate = namespace[request["entry_point"]]
    if request["entry_point"] != "check":
        namespace.pop("check", None)  # only the tests' own `check` may be called
    namespace[TALLY] = tally
    exec(tests.code, namespace)

    check = namespace.get("check")
    if check is not None and check is not candidate:
        check(candidate)
    elif not tests.suite and not report.counters[BEGUN]:
        raise AssertionError("the problem's test defines no check function")
    if tests.suite:
        suites.run_suite(module, tests.suite, solution, tally, score, request["run_all_tests"])
    solution.require_a_call()
    score.require_every_test()


def _make_guard(socket: int, request: FunctionRequest, prepared: Prepared, report: Report) -> Guard:
    def is_permitted(operation: str) -> bool:
        if prepared.used is not None:
            return operation in prepared.used
        # There is no passing reference to go by. The reference itself may do anything, and a sample all but subtract.
        return request["is_reference"] or operation not in _SUBTRACTIONS

    on_break = functools.partial(_break_off, report)
    return Guard(socket, on_break, prepared.helpers.mentioned, is_permitted, request["copies_arguments"])


def _break_off(report: Report, error: BaseException) -> NoReturn:
    """Fail the sample and exit at once, since a test that expects an exception would take this one for the sample's."""
    try:
        if not report.has_ending:
            kind = "early_exit" if isinstance(error, EOFError | ConnectionError) else "bad_message"
            report.fail(kind, "")  # first, since the error may be the sample's, which must be asked for its text
            report.fail(kind, f"{type(error).__name__}: {error}")
    finally:
        os._exit(1)


def warm_up() -> None:
    """Compile some tests in the worker. The compiler sets itself up on first use, which each fork would repeat."""
    compile_tests("assert f(1) == 1", "f")
