"""A problem on its way into a dataset, and one that was dropped on the way."""

import ast
import dataclasses
from collections.abc import Sequence

from codexlab.problems.problem import Problem, parse_quietly
from codexlab.problems.recorded_calls import Call, imports_for


@dataclasses.dataclass(frozen=True)
class Candidate:
    problem: Problem
    alternatives: tuple[Problem, ...] = ()  # the same with other solutions, to try in turn
    decoys: tuple[tuple[str, str], ...] = ()  # programs that must fail, each with the reason to give if it passes
    project: str = ""  # what is held out as a whole; by default, the problem itself


@dataclasses.dataclass(frozen=True)
class Dropped:
    task_id: str
    reason: str
    detail: str = ""


def bodies_that_do_nothing(problem: Problem, calls: Sequence[Call] = ()) -> tuple[tuple[str, str], ...]:
    """Functions that return a constant and, given the tests' calls, those that return an argument."""
    constant = calls[0].result if calls else "None"
    stub = f"\ndef {problem.entry_point}(*arguments, **keywords):\n{imports_for(constant)}    return {constant}\n"
    decoys = [("constant_passes", problem.reference + stub)]
    function = parse_quietly(problem.reference).body[-1]
    if calls and isinstance(function, ast.FunctionDef):
        given = function.args
        indent = problem.reference.split("\n")[function.body[0].lineno - 1]
        names = [each.arg for each in [*given.posonlyargs, *given.args, *given.kwonlyargs]]
        names += [f"{given.vararg.arg}[0]"] if given.vararg else []
        start = problem.prompt + indent[: function.body[0].col_offset]
        decoys += [("identity_passes", f"{start}return {name}\n") for name in names]
    return tuple(decoys)
