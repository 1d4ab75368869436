"""What a sample answers on the prompt's own examples. The expected answers, and the hidden tests, are not used."""

import ast
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.pysource.doctests import examples_in
from codexlab.pysource.syntax import parse_quietly
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.jobs import call_job, case_job

_MOST_EXAMPLES = 10
_LONGEST_CALL = 2000
_IN_WORDS = re.compile(r"\b(?:Input:|For(?= \w+ ?=))(.{1,2000}?)[\s,]*(?:Output\b|the (?:output|result|sum)\b)", re.S)
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)

# Follows the sample in its program. Values that are equal in Python are given as equal text.
_ANSWERING = """

def __answers():
    from builtins import dict, float, frozenset, hex, int, isinstance, list, map, repr, set, sorted, tuple
    from collections.abc import Iterator
    from itertools import islice
    from numbers import Real

    def plain(value):
        if isinstance(value, Real):
            return hex(int(value)) if value % 1 == 0 else f"{{float(value):.9g}}"
        if isinstance(value, (list, tuple)):
            return [isinstance(value, list), *map(plain, value)]
        if isinstance(value, (set, frozenset, dict)):
            items = value.items() if isinstance(value, dict) else value
            return ["unordered", *sorted(map(plain, items), key=repr)]
        if isinstance(value, Iterator):
            return plain(list(islice(value, 1000)))
        if type(value).__repr__ is object.__repr__:
            return [type(value).__name__, plain(getattr(value, "__dict__", None))]
        return None if value is None else repr(value)

    def run(source):
        try:
            code = compile(source, "<example>", "eval")
        except SyntaxError:
            code = compile(source, "<example>", "exec")
        return plain(eval(code, globals()))

    return [{calls}]
"""


@dataclasses.dataclass(frozen=True)
class Examples:
    problem: Problem
    arguments: Sequence[str]
    statements: Sequence[str] = ()

    @classmethod
    def of(cls, problem: Problem) -> "Examples":
        arguments = example_arguments(problem) if problem.cases is None and not problem.method else ()
        return cls(problem, arguments, example_statements(problem) if problem.origin and not arguments else ())

    def __bool__(self) -> bool:
        return bool(self.arguments or self.statements or self.problem.examples)

    def answer(self, sandbox: Sandbox, code: str) -> str | None:
        """A digest of the outputs; None for a program that fails on an example, or gives nothing on all."""
        calls = [f"plain({self.problem.entry_point}({each}))" for each in self.arguments]
        calls += [f"run({each!r})" for each in self.statements]
        if calls:
            jobs = [call_job(code + _ANSWERING.format(calls=", ".join(calls)), "__answers", "[]")]
        else:
            jobs = [case_job(self.problem, code, example) for example in self.problem.examples]
        outputs = []
        for execution in map(sandbox.run, jobs):
            if execution.outcome != "passed":
                return None
            outputs.append(execution.stdout if self.problem.entry_point else " ".join(execution.stdout.split()))
        nothing = ("", "null", f"[{', '.join(['null'] * len(calls))}]" if calls else "")
        return None if all(output in nothing for output in outputs) else digest(outputs)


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
