"""An exercise as the model wrote it, and how its parts are read out of the model's replies. Nothing here runs them."""

import ast
import builtins
import dataclasses
import re
import textwrap
import typing
from collections.abc import Sequence
from typing import Self

from codexlab.data_pipeline.factory.extract.docstrings import with_docstring
from codexlab.data_pipeline.factory.extract.layout import split_program
from codexlab.data_pipeline.factory.records import Json, Program
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import Problem
from codexlab.pysource.cases import CallCase
from codexlab.pysource.functions import opening_line, source_lines
from codexlab.pysource.syntax import body_without_docstring
from codexlab.verifier.replies.code_blocks import try_parse, try_parse_statements

_SIGNATURE = re.compile(r"def \w+\((?s:.{,400}?)\)(?: *->[^:\n]+)?:(?=[ \t]*(?:#.*)?$)", re.MULTILINE)
_EXAMPLE = re.compile(r">>> (.+)\n(.+)")
_INDENT = "    "
_EXAMPLES_A_REPLY = 3
_LINE_WIDTH = 84
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


@dataclasses.dataclass(frozen=True)
class Exercise:
    """A prompt, with the model's solutions to it.

    Attributes:
        name: The function's name.
        signature: Its `def` line, after any imports that the annotations need.
        statement: What it is to do, as one line.
        examples: Calls with the results that the model expects of them. Some are wrong.
        bodies: The solutions. The same one may be here several times.
    """

    task_id: str
    name: str
    signature: str
    statement: str
    examples: tuple[CallCase, ...] = ()
    bodies: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        examples = tuple(map(CallCase.from_json, fields["examples"]))
        return cls(**{**fields, "examples": examples, "bodies": tuple(fields["bodies"])})

    def description(self, example: CallCase | None = None) -> str:
        """Return the docstring's text."""
        wrapped = textwrap.fill(self.statement, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        return f"{wrapped}\n\n{example.doctest.rstrip()}" if example else wrapped

    def program(self, body: str, example: CallCase | None = None) -> Program:
        return with_docstring(Program(self.signature, "", body, margin=""), self.description(example))

    def unsolved(self) -> Problem:
        """Return what the model solves. It shows no example, since none is known to be right yet."""
        placeholder = f"{_INDENT}pass\n"
        return Problem(self.task_id, self.program(placeholder).prompt, placeholder, test="", entry_point=self.name)


def exercise_from(task_id: str, statement: str, reply: str) -> Exercise:
    """Take the signature from a reply, which may end anywhere after the `def` line."""
    found = _SIGNATURE.search(reply)
    tree = try_parse(f"{found[0]} pass") if found else None
    if not found or not tree:
        raise Unsuitable("no_signature", "the model wrote no `def` line")
    function = tree.body[0]
    assert isinstance(function, ast.FunctionDef)
    if hasattr(builtins, function.name):
        raise Unsuitable("name_clash", function.name)

    parameters = [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    if not all(parameter.annotation for parameter in parameters):  # the fuzzer would guess other types
        raise Unsuitable("no_signature", "the model left out a type hint")
    names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} - set(vars(builtins))
    if unknown := names - set(typing.__all__):
        raise Unsuitable("needs_other_modules", min(unknown))
    imports = f"from typing import {', '.join(sorted(names))}\n\n\n" if names else ""
    def_line = ast.unparse(function).removesuffix(f"{_INDENT}pass")
    return Exercise(task_id, function.name, imports + def_line, statement)


def with_examples(exercise: Exercise, replies: Sequence[str]) -> Exercise:
    """Add the replies' usable examples, each once."""
    examples = {}
    for reply in replies:
        for call, result in _EXAMPLE.findall(reply)[:_EXAMPLES_A_REPLY]:
            if example := _literal_example(exercise.name, call, result):
                examples[example.doctest] = example
    if not examples:
        raise Unsuitable("no_example", "the model gave no call with literal arguments and a literal result")
    return dataclasses.replace(exercise, examples=tuple(examples.values()))


def _literal_example(name: str, call_text: str, result_text: str) -> CallCase | None:
    """Return the example if it is one call of the function, with nothing but literals."""
    try:
        call = ast.parse(call_text.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or ast.unparse(call.func) != name:
            return None
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
            ast.literal_eval(argument)
        result = ast.parse(result_text.strip(), mode="eval").body
        ast.literal_eval(result)
    except _NOT_A_LITERAL:
        return None
    return CallCase(call=ast.unparse(call), result=ast.unparse(result))


def body_from(program: str, name: str) -> str | None:
    """Return the function's body, with the program's imports and helpers moved into it, or None if it has no body."""
    statements = try_parse_statements(program)
    functions = [node for node in statements if isinstance(node, ast.FunctionDef) and node.name == name]
    if not functions or not body_without_docstring(functions[-1]):
        return None
    lines = source_lines(program)

    def text_of(statement: ast.stmt) -> str:
        return "".join(lines[opening_line(statement) - 1 : statement.end_lineno]).rstrip() + "\n"

    try:
        body = split_program(text_of(functions[-1])).body
    except Unsuitable:  # such as a function that is all on one line
        return None

    # From the end, so that what a helper needs is found too.
    body = textwrap.dedent(body)
    for statement in reversed(statements):
        needed = set(re.findall(r"\w+", body)) - {name}
        if _names_defined_by(statement) & needed:
            body = text_of(statement) + body
    return textwrap.indent(body, _INDENT)


def _names_defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.ImportFrom(module="typing"):  # the prompt has its own
            return set()
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
        case ast.FunctionDef(name=name):
            return {name}
    return set()
