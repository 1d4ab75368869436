"""Subtle bugs: one token of a reference is changed, and its tests then fail by a wrong answer, not by a crash."""

import io
import random
import tokenize
from collections.abc import Iterator

from codexlab.problems.problem import Problem
from codexlab.pysource.functions import source_lines
from codexlab.verifier.judging import Judge

_PAIRS = [("<", "<="), (">", ">="), ("==", "!="), ("+", "-"), ("+=", "-=")]
_PAIRS += [("and", "or"), ("True", "False"), ("min", "max"), ("any", "all"), ("lower", "upper")]
_SWAPS = {**dict(_PAIRS), **{new: old for old, new in _PAIRS}, "*": "+", "//": "/", "/": "//", "%": "//"}
_MOST_ATTEMPTS = 20


def buggy_solution(judge: Judge, problem: Problem, seed: int) -> str | None:
    """None if the reference itself fails, or if no change that was tried gives a wrong answer."""
    if judge.judge(problem, problem.reference).outcome != "passed":
        return None
    candidates = list(mutants(problem.canonical_solution))
    random.Random(f"{seed} {problem.task_id}").shuffle(candidates)
    for solution in candidates[:_MOST_ATTEMPTS]:
        if judge.judge(problem, problem.program(solution)).kind == "AssertionError":
            return solution
    return None


def mutants(code: str) -> Iterator[str]:
    """The layout stays as it is, so that the bug is all that differs."""
    lines = source_lines(code)
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(code, newline="").readline))
    except (SyntaxError, tokenize.TokenError):
        return
    for token in tokens:
        is_small_integer = token.type == tokenize.NUMBER and token.string.isdecimal() and len(token.string) < 10
        swapped = _SWAPS.get(token.string) if token.type in (tokenize.OP, tokenize.NAME) else None
        if new := str(int(token.string) + 1) if is_small_integer else swapped:
            (row, start) = token.start
            (_, end) = token.end
            yield "".join([*lines[: row - 1], lines[row - 1][:start], new, lines[row - 1][end:], *lines[row:]])
