"""`Tally`, which instrumented tests call: it counts the tests, and describes the first that fails."""

import ast
import contextlib
import re
import reprlib
import sys
import textwrap
from typing import Any

from ...pysource.syntax import callee
from ...sandbox.inside.report import Report
from . import LINE, MAX_SHOWN_CHARACTERS, FunctionRequest, truncate
from .boundary.guard import Call
from .instrumenting import TEST_FILE, Tests, find_comparison
from .scoring import LoopSkipper, MissingTest, Score
from .solutions import Solution

_MAX_PARSED_CHARACTERS = 20_000


class _ShortRepr(reprlib.Repr):
    """Shows a value briefly, and without addresses, so that a failure reads the same in every run."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = self.maxlong = MAX_SHOWN_CHARACTERS
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdeque = self.maxdict = 30

    def repr_int(self, x: int, level: int) -> str:
        if x.bit_length() >= 10_000:  # writing it in decimal would be slow
            return f"<an integer of {x.bit_length()} bits>"
        return super().repr_int(x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        cls: Any = type(x)
        if cls.__repr__ is object.__repr__ and level > 0:
            fields = (f"{name}={self.repr1(value, level - 1)}" for name, value in getattr(x, "__dict__", {}).items())
            return f"{cls.__name__}({', '.join(fields)})"
        return re.sub(r" at 0x[0-9a-f]+", "", super().repr_instance(x, level))


class Tally:
    """The tests call the methods from `share` to `fail` by name; see `instrumenting`."""

    Failure = Exception  # what the tests catch, under a name that they cannot have rebound

    def __init__(
        self, request: FunctionRequest, tests: Tests, solution: Solution, score: Score, report: Report
    ) -> None:
        self._request = request
        self._tests = tests
        self._solution = solution
        self._score = score
        self._report = report
        seconds = request["reference_seconds"]
        self._loop_skipper = LoopSkipper(score, seconds) if seconds else None
        self._captured: dict[str, Any] = {}  # "got" and "expected", once the current statement has computed them
        self._site = -1  # the latest site, to which a helper's asserts are counted
        self.counts_asserts = True  # in a suite, a test is a function

    def share(self, number: int) -> None:
        source, names = self._tests.shared[number]
        self._solution.share(source, names, sys._getframe(1).f_globals)

    def skips_round(self) -> bool:
        return self._loop_skipper is not None and self._loop_skipper.skips_next()

    def begin(self, line: int, site: int | None) -> None:
        self._report.begin_step()
        self._report.counters[LINE] = line
        self._captured.clear()
        if site is not None:
            self._site = site
            self._score.reach(site)

    def begin_test(self, line: int, site: int | None) -> None:
        self.begin(line, site)
        if self.counts_asserts:
            self._score.begin_test(self._site)

    def pass_test(self) -> None:
        call = self._solution.last_call
        if call and call.is_vacuous:
            raise MissingTest("the test had nothing to look at, since the result is empty")
        if self.counts_asserts:
            self._score.pass_test(self._site)

    def got(self, value: Any) -> Any:
        self._captured["got"] = value
        return value

    def expected(self, value: Any) -> Any:
        self._captured["expected"] = value
        return value

    def fail(self) -> None:
        """Record the exception that is being handled, and raise it again unless all the tests are to run."""
        error = sys.exception()
        assert error
        self.record(error)
        if not self._request["run_all_tests"]:
            raise error

    def record(self, error: BaseException) -> None:
        """Report the error as the sample's failure, unless there has been an earlier one."""
        if self._report.has_ending:
            return
        # Showing an error or a value runs the sample's code, which may never return. So the failure is reported at
        # once, and again each time that more is known.
        kind = type(error).__name__
        self._report.fail(kind, "")
        with contextlib.suppress(Exception):
            self._report.fail(kind, str(error))
            self._report.fail(kind, str(error), first_failure=self._describe(error))

    def _describe(self, error: BaseException) -> dict[str, Any] | None:
        """Return a verdict's `first_failure`, or None if the error did not pass through the tests."""
        line = _failing_line(error)
        if not line:
            return None
        line, source = self._statement_at(line)
        statement = _parse_statement(source)
        call = self._solution.last_call
        got = self._got_text(error, call)
        expected = self._expected_text(statement)
        call_text = self._call_text(statement, call)
        return {
            "line": line,
            "test": truncate(source) or None,
            "call": truncate(call_text) or None,
            "expected": truncate(expected) or None,
            "got": truncate(got) or None,
        }

    def _statement_at(self, line: int) -> tuple[int, str]:
        """Return the first line and the source of the counted statement that includes `line`, or else of that line."""
        lines = re.split(r"\r\n?|\n", self._request["test"])
        for first_line, start_column, last_line, end_column in reversed(self._tests.statements):
            if first_line <= line <= last_line:
                # Columns count bytes.
                encoded = [text.encode(errors="replace") for text in lines[first_line - 1 : last_line]]
                encoded[-1] = encoded[-1][:end_column]
                return first_line, b"\n".join(encoded)[start_column:].decode(errors="replace")
        return line, textwrap.dedent(lines[line - 1])

    def _got_text(self, error: BaseException, call: Call | None) -> str:
        if call and call.error is error:
            return f"raised {error!r}"
        if "got" in self._captured:
            return _ShortRepr().repr(self._captured["got"])
        if call and call.error is None:
            return _ShortRepr().repr(call.result)
        return ""

    def _expected_text(self, statement: ast.stmt) -> str:
        if "expected" in self._captured:
            return _ShortRepr().repr(self._captured["expected"])
        # The test failed before it computed the value, so show the expression, unless that is a mere name.
        comparison = find_comparison(statement, self._request["entry_point"])
        if comparison and not isinstance(comparison.expected, ast.Name):
            return ast.unparse(comparison.expected)
        return ""

    def _call_text(self, statement: ast.stmt, call: Call | None) -> str:
        # Show the call as the test wrote it, where that has the values: the function may have changed its arguments.
        name = self._request["method"] or self._request["entry_point"]
        names = (name,) if self._request["method"] else (name, "candidate")
        written_calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call) and callee(node) in names]
        if len(written_calls) == 1 and not _has_variables(written_calls[0]):
            return re.sub(r"^candidate\b", self._request["entry_point"], ast.unparse(written_calls[0]))

        if not call:
            return ""
        short_repr = _ShortRepr().repr
        arguments = [short_repr(argument) for argument in call.arguments]
        arguments += [f"{key}={short_repr(value)}" for key, value in call.keywords.items()]
        return f"{name}({', '.join(arguments)})"


def _parse_statement(source: str) -> ast.stmt:
    """Return the source's first statement, or `pass` if the source is very long or is not a whole statement."""
    if len(source) < _MAX_PARSED_CHARACTERS:
        with contextlib.suppress(SyntaxError, IndexError):
            return ast.parse(source).body[0]
    return ast.Pass()


def _has_variables(call: ast.Call) -> bool:
    """Return whether the call uses any name other than those of the functions that it calls."""
    functions = {node.func for node in ast.walk(call) if isinstance(node, ast.Call)}
    return any(isinstance(node, ast.Name) and node not in functions for node in ast.walk(call))


def _failing_line(error: BaseException) -> int:
    """Return the outermost line of the tests in the traceback, which says more than a line in a helper; or 0."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename != TEST_FILE:
        traceback = traceback.tb_next
    return traceback.tb_lineno if traceback else 0
