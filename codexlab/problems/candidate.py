"""A problem on its way into a dataset, and one that was dropped on the way."""

import dataclasses
import re
from typing import Self

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.pysource.cases import CallCase

_ADDRESS = re.compile(r" at 0x[0-9a-f]*")  # in an error's text, it would differ from run to run
# An error's text may name a file in the cache or in Python's own folders, whose place is no business of a dataset's.
_HOST_FOLDER = re.compile(r"(?<![\w.])/(?:[^/'\"()\n]+/)*?(?:environments/[\w.]+-\d[^/]*/|(?=lib\w*/python3))")


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A problem that has yet to be verified and screened.

    Attributes:
        alternatives: The same problem with other solutions, to try in turn.
        decoys: Programs that must fail its tests, each after the reason to give if it passes.
        tests: For a traced or mined problem, the cases that its test was written from.
        examples: The cases that were added to its docstring.
        added_doctest: Those examples as they stand at the docstring's end. They must hold as reliably as its tests.
        is_redacted: Whether a key or a personal value has been taken out of it.
    """

    problem: Problem
    alternatives: tuple[Problem, ...] = ()
    decoys: tuple[tuple[str, str], ...] = ()
    tests: tuple[CallCase, ...] = ()
    examples: tuple[CallCase, ...] = ()
    added_doctest: str = ""
    is_redacted: bool = False


@dataclasses.dataclass(frozen=True)
class Dropped:
    task_id: str
    reason: str
    detail: str = ""
    source: str = ""  # of a traced or mined function

    @classmethod
    def of(cls, problem: Problem, reason: str, detail: str) -> Self:
        return cls(problem.task_id, reason, detail, problem.source if problem.origin else "")

    def to_row(self) -> Row:
        row = dataclasses.asdict(self) | {"detail": _HOST_FOLDER.sub("", self.detail)}
        if not self.source:
            del row["source"]
        return row


class Unsuitable(Exception):
    """Why a function does not become a problem."""

    def __init__(self, reason: str, detail: str) -> None:
        detail = _ADDRESS.sub("", detail)
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    @classmethod
    def unexpected(cls, error: Exception) -> Self:
        """Drop a function whose odd text has broken a step, so that the run can go on."""
        return cls("internal_error", f"{type(error).__name__}: {error}"[:200])


def bodies_that_do_nothing(problem: Problem) -> tuple[tuple[str, str], ...]:
    """Return the decoy whose function only returns None."""
    stub = f"\ndef {problem.entry_point}(*arguments, **keywords):\n    return None\n"
    return (("constant_passes", problem.reference + stub),)
