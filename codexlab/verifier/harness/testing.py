"""The tests' process. It runs a `check`, bare asserts, or a suite for pytest or unittest, and gives the verdict."""

import functools
import marshal
import os
from typing import Any, NamedTuple, NoReturn, Self

from ...sandbox.inside.assignment import Assignment
from ...sandbox.inside.report import Report
from ...sandbox.inside.scripts import seed_generators
from . import BEGUN, CHANGED_ARGUMENTS, SOLUTION, suites
from .boundary.guard import Guard
from .helpers import Helpers, find_helpers
from .instrumenting import TALLY, Tests, compile_tests
from .scoring import Counts, Score
from .solutions import InAnotherProcess, InThisProcess, Solution
from .tally import Tally

# `random` is seeded for each run.
_WITHOUT_STATE = frozenset(
    "__future__ abc bisect cmath collections copy dataclasses datetime enum fractions functools heapq itertools json "
    f"math numbers numpy operator random re statistics string typing {SOLUTION}".split()
)
_SUBTRACTIONS = ("__sub__", "__rsub__", "__isub__")  # with which tests measure how near a result is


class Prepared(NamedTuple):
    """What the reference's run leaves for the samples' runs. The last two are None unless it passed.

    Attributes:
        leaves_no_trace: The tests and the prompt use no library that could remember a run.
        counts: The reference's tests.
        used: What the tests asked of the reference's own objects.
    """

    tests: Tests
    helpers: Helpers
    leaves_no_trace: bool
    counts: Counts | None = None
    used: set[str] | None = None

    @classmethod
    def of(cls, request: dict[str, Any]) -> Self:
        tests = compile_tests(request["test"], request["entry_point"])
        helpers = find_helpers(request, tests.code)
        return cls(tests, helpers, not tests.suite and helpers.imported <= _WITHOUT_STATE)

    def to_bytes(self) -> bytes:
        return marshal.dumps((tuple(self.tests), tuple(self.helpers), *self[2:]))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """They were written by the same problem's tests' process, and no sample has had them."""
        tests, helpers, *rest = marshal.loads(data)
        return cls(Tests(*tests), Helpers(*helpers), *rest)


def run_tests(assignment: Assignment) -> bool:
    """Return whether this process is as good as new, and so may run the same tests on the next sample."""
    request, attachment, report, socket = assignment
    prepared = Prepared.from_bytes(attachment) if attachment else Prepared.of(request)
    if request["is_reference"]:
        report.attach(prepared.to_bytes())
    seed_generators(request["seed"])
    guard = None if socket is None else _guard(socket, request, prepared, report)
    solution: Solution = InAnotherProcess(request, prepared.helpers, guard) if guard else InThisProcess(request)
    score = Score(prepared.tests, prepared.counts, report)
    tally = Tally(request, prepared.tests, solution, score, report)
    try:
        _run(request, prepared.tests, solution, tally, score, report)
    except BaseException as error:
        tally.record(error)
    report.counters[CHANGED_ARGUMENTS] = bool(guard and guard.wire.has_changed_ours)
    if request["is_reference"] and not report.has_ending:
        report.attach(prepared._replace(counts=score.counts, used=guard.used if guard else set()).to_bytes())
    was_out_of_reach = bool(guard and not guard.wire.has_lent and not guard.wire.has_changed_ours)
    return was_out_of_reach and prepared.leaves_no_trace


def _run(request: dict[str, Any], tests: Tests, solution: Solution, tally: Tally, score: Score, report: Report) -> None:
    # A suite may patch the solution's globals through `__name__`.
    module = solution.load(SOLUTION if tests.suite else "test")
    namespace = vars(module)
    candidate = namespace[request["entry_point"]]
    if request["entry_point"] != "check":
        namespace.pop("check", None)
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


def _guard(socket: int, request: dict[str, Any], prepared: Prepared, report: Report) -> Guard:
    def is_permitted(operation: str) -> bool:
        if prepared.used is not None:
            return operation in prepared.used
        return request["is_reference"] or operation not in _SUBTRACTIONS

    on_break = functools.partial(_break_off, report)
    return Guard(socket, on_break, prepared.helpers.mentioned, is_permitted, request["copies_arguments"])


def _break_off(report: Report, error: BaseException) -> NoReturn:
    """At once, since a test that expects an exception would take this one for the sample's."""
    try:
        if not report.has_ending:
            kind = "early_exit" if isinstance(error, EOFError | ConnectionError) else "bad_message"
            report.fail(kind, "")  # first, since the error may be one of the sample's, whose text it must be asked for
            report.fail(kind, f"{type(error).__name__}: {error}")
    finally:
        os._exit(1)


def warm_up() -> None:
    """The compiler sets itself up on first use, which each fork would otherwise repeat."""
    compile_tests("assert f(1) == 1", "f")
