"""What one program's run says about it."""

import dataclasses
from typing import Literal, Self

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.pysource.functions import source_lines
from codexlab.sandbox.connection import early_exit_message
from codexlab.sandbox.jobs import Execution
from codexlab.verifier.harness import BEGUN, CREDIT, LINE, PASSED_IN_A_ROW, USED_THE_ORIGINAL

NOT_KNOWN: Row = dict.fromkeys(["line", "case", "test", "call", "expected", "got"])
USES_ORIGINAL = "uses_original"
_LONGEST_SHOWN = 200


@dataclasses.dataclass(frozen=True)
class Judgement:
    """`kind` is the exception's class or another reason. `Verdict` describes the rest."""

    outcome: Literal["passed", "failed", "timeout"]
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
        return None if self.outcome == "passed" else f"{self.kind}: {self.message}".removesuffix(": ")

    @classmethod
    def of_tests(cls, problem: Problem, execution: Execution) -> Self:
        """From a run of a function's tests."""
        if execution.exit_code == USED_THE_ORIGINAL and problem.original:
            title = f"{problem.original}.{problem.method}".rstrip(".")
            return cls("failed", USES_ORIGINAL, f"the program uses {title}, which it was asked to write")
        outcome, kind, message = execution.outcome, execution.kind, execution.message
        if outcome == "timeout" and execution.ending.get("kind") not in (None, "early_exit"):
            # The rest of the time went on the tests after its first failure.
            outcome, kind, message = "failed", str(execution.ending["kind"]), str(execution.ending.get("message"))
        elif execution.ending.get("kind") == kind == "early_exit":
            message = early_exit_message(execution.exit_code)
        first_failure = None if outcome == "passed" else _failed_test(problem, execution)
        counters = execution.counters
        counts = counters[CREDIT], counters[BEGUN]
        return cls(outcome, kind, message, *counts, first_failure, passed_in_a_row=counters[PASSED_IN_A_ROW])


def _failed_test(problem: Problem, execution: Execution) -> Row | None:
    described = execution.ending.get("first_failure")
    if isinstance(described, dict):
        return NOT_KNOWN | described
    # A program that was ended from outside has left only the line that it had reached.
    if not (line := execution.counters[LINE]) or execution.kind == "MissingTest":
        return None
    return NOT_KNOWN | {"line": line, "test": shortened("".join(source_lines(problem.test)[line - 1 : line]))}


def shortened(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."
