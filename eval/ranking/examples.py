"""The inputs of the examples that a prompt shows, in the forms that HumanEval, MBPP and doctests use."""

import ast
import contextlib
import re
from collections.abc import Iterator

from codexlab.problems.problem import Problem
from codexlab.pysource.doctests import examples_in
from codexlab.pysource.syntax import parse_quietly

_MOST_EXAMPLES = 10
_LONGEST_CALL = 2000
_IN_WORDS = re.compile(r"\b(?:Input:|For(?= \w+ ?=))(.{1,2000}?)[\s,]*(?:Output\b|the (?:output|result|sum)\b)", re.S)
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def example_arguments(problem: Problem) -> list[str]:
    """Each example's arguments as source text. They are literals: a formula such as `f(n - 1)` is no example."""
    text = problem.docstring or problem.prompt
    starts = re.finditer(rf"(?<![\w.]){re.escape(problem.entry_point)}\s*\(", text)
    calls = [call for start in starts if (call := _call_at(text[start.end() : start.end() + _LONGEST_CALL]))]
    arguments = (", ".join(map(ast.unparse, [*call.args, *call.keywords])) for call in calls or _calls_in_words(text))
    return list(dict.fromkeys(arguments))[:_MOST_EXAMPLES]


def example_statements(problem: Problem) -> list[str]:
    """The docstring's doctests, if they name the entry point: a method's must first make its object."""
    sources = [example.source for example in examples_in(problem.docstring) if not example.raises]
    is_used = any(re.search(rf"(?<![\w.]){re.escape(problem.entry_point)}\b", each) for each in sources)
    return [each for each in sources if not re.search(r"\bimport\b", each)][: 5 * _MOST_EXAMPLES] if is_used else []


def _call_at(after_bracket: str) -> ast.Call | None:
    for bracket in re.finditer(r"\)", after_bracket):
        with contextlib.suppress(*_UNREADABLE):
            return _literal_call(after_bracket[: bracket.start()])
    return None


def _calls_in_words(text: str) -> Iterator[ast.Call]:
    """`Input: grid = [1], k = 3`. The names are often not the signature's, so the values go by position."""
    for written in _IN_WORDS.findall(text):
        with contextlib.suppress(*_UNREADABLE):
            named = re.sub(r"(?m)^\s*(\w+) :", r"\1 =", written.strip())
            call = _literal_call(re.sub(r",?\s*\n\s*(?=\w+ ?=)", ", ", named))
            yield ast.Call(call.func, [*call.args, *(each.value for each in call.keywords)], [])


def _literal_call(arguments: str) -> ast.Call:
    statement, *more = parse_quietly(f"f({arguments})").body
    call = statement.value if isinstance(statement, ast.Expr) and not more else None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and (call.args or call.keywords)):
        raise ValueError("not one call with arguments")
    for value in [*call.args, *(each.value for each in call.keywords)]:
        ast.literal_eval(value)
    return call
