"""`Judgement`: the result of one program's run, before it is compared with the reference's to make a `Verdict`."""

import dataclasses
from typing import Self

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.pysource.functions import source_lines
from codexlab.sandbox.connection import early_exit_message
from codexlab.sandbox.jobs import Execution, Outcome, describe_failure
from codexlab.verifier.harness import BEGUN, CREDIT, LINE, PASSED_IN_A_ROW, USED_THE_ORIGINAL, truncate

UNKNOWN_FAILURE: Row = dict.fromkeys(["line", "case", "test", "call", "expected", "got"])  # a blank `first_failure`
USES_ORIGINAL = "uses_original"


@dataclasses.dataclass(frozen=True)
class Judgement:
    """`kind` is the exception's class or another reason for a failure. `Verdict` describes the other fields."""

    outcome: Outcome
    kind: str = ""
    message: str = ""
    tests_passed: int = 0
    tests_begun: int = 0
    first_failure: Row | None = None
    passed_examples: bool | None = None
    one_process: bool = False
    passed_in_a_row: int = dataclasses.field(default=0, compare=False)  # the tests before the first that did not pass

    @property
    def failure(self) -> str | None:
        return None if self.outcome == "passed" else describe_failure(self.kind, self.message)

    @classmethod
    def of_tests(cls, problem: Problem, execution: Execution) -> Self:
        """Return the judgement of a run of a function's tests."""
        if execution.exit_code == USED_THE_ORIGINAL and problem.original:
            function = f"{problem.original}.{problem.method}".rstrip(".")
            return cls("failed", USES_ORIGINAL, f"the program uses {function}, which it was asked to write")

        outcome, kind, message = execution.outcome, execution.kind, execution.message
        reported_kind = execution.ending.get("kind")
        if outcome == "timeout" and reported_kind not in (None, "early_exit"):
            # A test had already failed. The time ran out only in the tests after it.
            outcome = "failed"
            kind = str(reported_kind)
            message = str(execution.ending.get("message"))
        elif reported_kind == kind == "early_exit":
            # The tests saw only that the sample was gone. Its exit code says how.
            message = early_exit_message(execution.exit_code)
        return cls(
            outcome,
            kind,
            message,
            tests_passed=execution.counters[CREDIT],
            tests_begun=execution.counters[BEGUN],
            first_failure=None if outcome == "passed" else _first_failure(problem, execution),
            passed_in_a_row=execution.counters[PASSED_IN_A_ROW],
        )


def _first_failure(problem: Problem, execution: Execution) -> Row | None:
    description = execution.ending.get("first_failure")
    if isinstance(description, dict):
        return UNKNOWN_FAILURE | description
    # A program that was killed from outside has left only the line that it had reached.
    line = execution.counters[LINE]
    if not line or execution.kind == "MissingTest":
        return None
    test = "".join(source_lines(problem.test)[line - 1 : line])  # a slice, since the line may be out of range
    return UNKNOWN_FAILURE | {"line": line, "test": truncate(test.strip())}
