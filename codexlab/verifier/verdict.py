"""`Verdict`: the graded result of one sample, as it is returned and stored."""

import dataclasses

from codexlab.io.jsonl import Row
from codexlab.sandbox.jobs import Outcome, describe_failure

VERDICT_KEYS = (
    "passed",
    "result",
    "outcome",
    "failure",
    "passed_examples",
    "tests_passed",
    "tests_total",
    "detail",
    "first_failure",
    "one_process",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Verdict:
    """The graded result of one sample.

    Attributes:
        outcome: passed, failed or timeout.
        failure: The exception's class, or another reason such as wrong_answer or uses_original. None for a pass.
        message: What the exception or the sandbox said.
        tests_passed: A test is an executed assert, a case, or a function of a pytest or unittest suite.
        tests_total: As many tests as the reference runs, so this is above tests_passed for any sample that fails.
        first_failure: The `line` of the tests or the number of the `case`; and as text the `test`, the `call`, what
            was `expected` and what the test `got`. An unknown value is None, as is the whole if no test was reached.
        passed_examples: For a problem with cases, whether the sample passed the examples that the statement shows.
        one_process: Whether the tests had to share a process with the sample, which could then have rigged them.
    """

    outcome: Outcome
    failure: str | None = None
    message: str = ""
    tests_passed: int = 0
    tests_total: int = 1
    first_failure: Row | None = None
    passed_examples: bool | None = None
    one_process: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def detail(self) -> str:
        """The first failure in one line, for a person or a model to read. Empty for a pass."""
        reason = describe_failure(self.failure or "", self.message)
        first = self.first_failure
        if not first:
            return reason
        if not (first["case"] or first["line"]):  # a project's test that failed in its fixtures
            return f"{reason}, in `{first['test']}`"
        where = f"case {first['case']}" if first["case"] else f"line {first['line']}"

        call = first["call"] or "the program"
        got = first["got"] or ""
        if got.startswith("raised "):
            what = f"{call} {got}"
        elif got and self.failure in ("AssertionError", "wrong_answer"):
            what = f"{call} gave {got}"
        elif first["call"]:
            what = f"{call}: {reason}"
        else:
            what = reason

        if first["expected"]:
            return f"{where}: {what}, expected {first['expected']}"
        if first["test"]:
            return f"{where}: {what}, in `{first['test']}`"
        return f"{where}: {what}"

    def to_row(self) -> Row:
        """Return the keys that `grade` adds to a sample. `result` is worded as in human-eval."""
        results = {"passed": "passed", "timeout": "timed out", "failed": f"failed: {self.message}"}
        row: Row = {}
        for key in VERDICT_KEYS:
            row[key] = results[self.outcome] if key == "result" else getattr(self, key)
        if self.passed_examples is None:
            del row["passed_examples"]
        if not self.one_process:
            del row["one_process"]
        return row
