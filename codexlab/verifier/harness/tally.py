"""What instrumented tests call: it counts them, and describes the first that fails."""

import ast
import contextlib
import re
import reprlib
import sys
import textwrap
from typing import Any

from ...pysource.syntax import callee
from ...sandbox.inside.report import Report
from . import LINE
from .boundary.guard import Call
from .instrumenting import TEST_FILE, Tests, compared
from .scoring import MissingTest, Rounds, Score
from .solutions import Solution

_LONGEST = 200
_LONGEST_PARSED = 20_000


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = self.maxlong = _LONGEST
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdeque = self.maxdict = 30

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 10_000 else f"<an integer of {x.bit_length()} bits>"

    def repr_instance(self, x: Any, level: int) -> str:
        kind: Any = type(x)
        if kind.__repr__ is object.__repr__ and level > 0:
            fields = (f"{name}={self.repr1(value, level - 1)}" for name, value in getattr(x, "__dict__", {}).items())
            return f"{kind.__name__}({', '.join(fields)})"
        return re.sub(r" at 0x[0-9a-f]+", "", super().repr_instance(x, level))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


class Tally:
    Failure = Exception

    def __init__(self, request: dict[str, Any], tests: Tests, solution: Solution, score: Score, report: Report) -> None:
        self._request = request
        self._tests = tests
        self._solution = solution
        self._score = score
        self._report = report
        seconds = request["reference_seconds"]
        self._rounds = Rounds(score, seconds) if seconds else None
        self._noted: dict[str, Any] = {}
        self._site = -1  # the latest, to which a helper's asserts are counted
        self.counts_asserts = True  # in a suite, a test is a function

    def share(self, number: int) -> None:
        self._solution.share(*self._tests.shared[number], sys._getframe(1).f_globals)

    def skips_round(self) -> bool:
        return self._rounds is not None and self._rounds.skips_next()

    def begin(self, line: int, site: int | None) -> None:
        self._report.begin_step()
        self._report.counters[LINE] = line
        self._noted.clear()
        if site is not None:
            self._site = site
            self._score.reach(site)

    def begin_test(self, line: int, site: int | None) -> None:
        self.begin(line, site)
        if self.counts_asserts:
            self._score.begin_test(self._site)

    def pass_test(self) -> None:
        if (call := self._solution.last_call) and call.is_vacuous:
            raise MissingTest("the test had nothing to look at, since the result is empty")
        if self.counts_asserts:
            self._score.pass_test(self._site)

    def got(self, value: Any) -> Any:
        self._noted["got"] = value
        return value

    def expected(self, value: Any) -> Any:
        self._noted["expected"] = value
        return value

    def fail(self) -> None:
        """Called while an exception is being handled."""
        error = sys.exception()
        assert error
        self.record(error)
        if not self._request["run_all_tests"]:
            raise error

    def record(self, error: BaseException) -> None:
        if not self._report.has_ending:
            kind = type(error).__name__
            self._report.fail(kind, "")  # first, since showing an error or a value runs the sample's code
            with contextlib.suppress(Exception):
                self._report.fail(kind, str(error))
                self._report.fail(kind, str(error), first_failure=self._describe(error))

    def _describe(self, error: BaseException) -> dict[str, Any] | None:
        if not (line := _line_of(error)):
            return None
        line, source = self._statement_at(line)
        statement: ast.stmt = ast.Pass()
        with contextlib.suppress(SyntaxError, IndexError):
            statement = ast.parse(source).body[0] if len(source) < _LONGEST_PARSED else statement
        brief = _Brief().repr
        call = self._solution.last_call
        if call and call.error is error:
            got = f"raised {error!r}"
        elif "got" in self._noted:
            got = brief(self._noted["got"])
        else:
            got = brief(call.result) if call and call.error is None else ""
        expected = brief(self._noted["expected"]) if "expected" in self._noted else self._as_written(statement)
        texts = {"test": source, "call": self._call_text(statement, call), "expected": expected, "got": got}
        return {"line": line} | {key: _cut(text) or None for key, text in texts.items()}

    def _statement_at(self, line: int) -> tuple[int, str]:
        lines = re.split(r"\r\n?|\n", self._request["test"])
        for first, start, last, end in reversed(self._tests.statements):
            if first <= line <= last:
                encoded = [each.encode(errors="replace") for each in lines[first - 1 : last]]  # columns count bytes
                encoded[-1] = encoded[-1][:end]
                return first, b"\n".join(encoded)[start:].decode(errors="replace")
        return line, textwrap.dedent(lines[line - 1])

    def _as_written(self, statement: ast.stmt) -> str:
        sides = compared(statement, self._request["entry_point"])
        return ast.unparse(sides[1]) if sides and not isinstance(sides[1], ast.Name) else ""

    def _call_text(self, statement: ast.stmt, call: Call | None) -> str:
        """As the test wrote it, where that shows the values: the function may since have changed its arguments."""
        name = self._request["method"] or self._request["entry_point"]
        names = (name,) if self._request["method"] else (name, "candidate")
        calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call) and callee(each) in names]
        if len(calls) == 1 and not _has_variables(calls[0]):
            return re.sub(r"^candidate\b", self._request["entry_point"], ast.unparse(calls[0]))
        if not call:
            return ""
        brief = _Brief().repr
        keywords = (f"{key}={brief(value)}" for key, value in call.keywords.items())
        return f"{name}({', '.join([*map(brief, call.arguments), *keywords])})"


def _has_variables(call: ast.Call) -> bool:
    called = {id(each.func) for each in ast.walk(call) if isinstance(each, ast.Call)}
    return any(isinstance(each, ast.Name) and id(each) not in called for each in ast.walk(call))


def _line_of(error: BaseException) -> int:
    """The tests' outermost line, which says more than one in a helper."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename != TEST_FILE:
        traceback = traceback.tb_next
    return traceback.tb_lineno if traceback else 0
