"""A problem on its way into a dataset, and one that was dropped on the way."""

import dataclasses
from typing import Self

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem


@dataclasses.dataclass(frozen=True)
class Candidate:
    problem: Problem
    alternatives: tuple[Problem, ...] = ()  # the same with other solutions, to try in turn
    decoys: tuple[tuple[str, str], ...] = ()  # programs that must fail, each with the reason to give if it passes
    examples_test: str = ""  # the examples that were added to its docstring, which must hold as its tests do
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
        return {key: value for key, value in vars(self).items() if value or key != "source"}


class Unsuitable(Exception):
    """Why a function does not become a problem."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)


def bodies_that_do_nothing(problem: Problem) -> tuple[tuple[str, str], ...]:
    stub = f"\ndef {problem.entry_point}(*arguments, **keywords):\n    return None\n"
    return (("constant_passes", problem.reference + stub),)
