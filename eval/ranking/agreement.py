"""For the agreement ranker: finding the examples in a prompt, and what a sample answers on their inputs.

The examples' expected answers, and the hidden tests, are not used.
"""

import ast
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence

from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.pysource.doctests import examples_in
from codexlab.pysource.syntax import parse_quietly
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.jobs import call_job, case_job

_MOST_EXAMPLES = 10
_MOST_STATEMENTS = 50
_LONGEST_CALL = 2000
_PROSE_EXAMPLE = re.compile(
    r"\b(?:Input:|For(?= \w+ ?=))(.{1,2000}?)[\s,]*(?:Output\b|the (?:output|result|sum)\b)", re.S
)
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)

# This is put after the sample in its program. It returns values that are equal in Python as equal text.
_ANSWERS_FUNCTION = """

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
    """The inputs that a prompt shows: a function's arguments, or else doctests, or else a contest's example cases."""

    problem: Problem
    arguments: Sequence[str]  # for each call, as source text
    statements: Sequence[str] = ()  # doctests, to run in turn

    @classmethod
    def of(cls, problem: Problem) -> "Examples":
        if problem.environment:  # its program does not run alone, so every sample would fail on an example
            return cls(problem, ())
        is_plain_function = problem.cases is None and not problem.method
        if is_plain_function and (arguments := example_arguments(problem)):
            return cls(problem, arguments)
        if problem.origin:
            return cls(problem, (), example_statements(problem))
        return cls(problem, ())

    def __bool__(self) -> bool:
        return bool(self.arguments or self.statements or self.problem.examples)

    def answer(self, sandbox: Sandbox, code: str) -> str | None:
        """Return a digest of the program's outputs, or None if it fails on an example or gives nothing on all."""
        calls = [f"plain({self.problem.entry_point}({arguments}))" for arguments in self.arguments]
        calls += [f"run({statement!r})" for statement in self.statements]
        empty_outputs = ["", "null"]
        if calls:
            program = code + _ANSWERS_FUNCTION.format(calls=", ".join(calls))
            jobs = [call_job(program, "__answers", "[]")]
            empty_outputs.append(json.dumps([None] * len(calls)))
        else:
            jobs = [case_job(self.problem, code, example) for example in self.problem.examples]

        outputs = []
        for job in jobs:
            execution = sandbox.run(job)
            if execution.outcome != "passed":
                return None
            output = execution.stdout
            if not self.problem.entry_point:  # printed answers are compared word by word
                output = " ".join(output.split())
            outputs.append(output)
        if all(output in empty_outputs for output in outputs):
            return None
        return digest(outputs)


def example_arguments(problem: Problem) -> list[str]:
    """Return each example's arguments as source text, from the forms that HumanEval, MBPP and doctests use.

    Only literals count: a formula such as `f(n - 1)` is no example.
    """
    text = problem.docstring or problem.prompt
    calls = list(_calls_by_name(text, problem.entry_point)) or list(_calls_in_prose(text))
    arguments = [", ".join(map(ast.unparse, [*call.args, *call.keywords])) for call in calls]
    return list(dict.fromkeys(arguments))[:_MOST_EXAMPLES]


def example_statements(problem: Problem) -> list[str]:
    """Return the docstring's doctests, if any names the entry point. A method's doctests first make its object."""
    sources = [example.source for example in examples_in(problem.docstring) if not example.raises]
    entry_point = re.compile(rf"(?<![\w.]){re.escape(problem.entry_point)}\b")
    if not any(map(entry_point.search, sources)):
        return []
    without_imports = [source for source in sources if not re.search(r"\bimport\b", source)]
    return without_imports[:_MOST_STATEMENTS]


def _calls_by_name(text: str, name: str) -> Iterator[ast.Call]:
    """Yield the examples that are written as calls, such as `name([1], 3)`."""
    for opening in re.finditer(rf"(?<![\w.]){re.escape(name)}\s*\(", text):
        rest = text[opening.end() : opening.end() + _LONGEST_CALL]
        # The call ends at the first closing bracket up to which the arguments can be read.
        for closing in re.finditer(r"\)", rest):
            try:
                call = _parse_literal_call(rest[: closing.start()])
            except _UNREADABLE:
                continue
            yield call
            break


def _calls_in_prose(text: str) -> Iterator[ast.Call]:
    """Yield the examples that are written as `Input: grid = [1], k = 3`."""
    for written in _PROSE_EXAMPLE.findall(text):
        arguments = re.sub(r"(?m)^\s*(\w+) :", r"\1 =", written.strip())  # some write `grid : [1]`
        arguments = re.sub(r",?\s*\n\s*(?=\w+ ?=)", ", ", arguments)  # or each argument on its own line
        with contextlib.suppress(*_UNREADABLE):
            call = _parse_literal_call(arguments)
            # The names are often not the signature's, so the values go by position.
            yield ast.Call(call.func, _argument_values(call), [])


def _parse_literal_call(arguments: str) -> ast.Call:
    """Parse the text between a call's brackets. Raise one of `_UNREADABLE` unless it is one or more literals."""
    match parse_quietly(f"f({arguments})").body:
        case [ast.Expr(value=ast.Call(func=ast.Name()) as call)] if call.args or call.keywords:
            for value in _argument_values(call):
                ast.literal_eval(value)
            return call
    raise ValueError("not one call with arguments")


def _argument_values(call: ast.Call) -> list[ast.expr]:
    return call.args + [keyword.value for keyword in call.keywords]
