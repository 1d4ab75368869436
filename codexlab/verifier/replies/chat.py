"""The program in a chat model's reply."""

import ast
import re
import textwrap

from codexlab.problems.problem import Problem
from codexlab.problems.prompts import body_indent
from codexlab.pysource.functions import opening_line, source_lines
from codexlab.pysource.syntax import last_function
from codexlab.verifier.replies.code_blocks import code_blocks, opens_as_reply, parsed, without_trailing_prose
from codexlab.verifier.replies.demonstrations import bound_by, with_helpers, without_demonstrations

_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def is_reply(text: str, program: str) -> bool:
    """Of a sample that is not marked as one. `program` is what it would give as a completion."""
    return opens_as_reply(text) and not parsed(program)


def program_from_reply(reply: str, problem: Problem) -> str:
    """Take the last block that defines the function, else the longest, with what it needs from the others."""
    blocks = code_blocks(reply)
    if blocks == [""]:
        return problem.program("")
    name = re.escape(problem.method or problem.entry_point)
    definition = re.compile(rf"^[ \t]*(?:(?:async\s+)?def\s+{name}\s*\(|class\s+{name}\s*[(:])", re.MULTILINE)
    defining = [block for block in blocks if problem.entry_point and definition.search(block)]
    code = defining[-1] if defining else max(blocks, key=len)
    signatures = [*definition.finditer(problem.prompt)] if problem.cases is None else []
    margin = body_indent(signatures[-1][0]) if signatures and problem.method else ""
    others = [textwrap.dedent(block) for block in blocks if block is not code]
    if signatures and not defining:
        return _with_future_first(with_helpers(_with_body(code, problem, margin), others))
    code = with_helpers(without_trailing_prose(_dedented(code)), others, problem.prompt)
    if problem.entry_point:
        code = without_demonstrations(code, {problem.entry_point, problem.method or "Solution"})
    if not signatures:
        return _with_future_first(code)
    if problem.method:
        return _with_future_first(_with_method(code, problem, signatures[-1].start(), margin))
    return _with_future_first(_with_function(code, problem, signatures[-1].start()))


def _dedented(code: str) -> str:
    return textwrap.dedent(code) if code.lstrip("\n")[:1].isspace() else code


def _with_future_first(program: str) -> str:
    return "".join(_FUTURE.findall(program)) + _FUTURE.sub("", program)


def _with_body(body: str, problem: Problem, margin: str) -> str:
    is_indented = body.lstrip("\n")[:1].isspace() and len(body_indent(body) or " ") > len(margin)
    indented = body if is_indented else textwrap.indent(textwrap.dedent(body), problem.body_indent or "    ")
    return without_demonstrations(without_trailing_prose(problem.prompt + indented), {problem.entry_point})


def _with_function(code: str, problem: Problem, start: int) -> str:
    """The reply may lean on the prompt's imports, helpers and decorators, so they stay."""
    header = problem.prompt[:start]
    given = last_function(tree) if (tree := parsed(problem.prompt)) else None
    if not (given and given.decorator_list and (reply := parsed(code))):
        return header + code
    above = source_lines(header)
    decorators = above[opening_line(given) - 1 :]
    lines = source_lines(code)
    for each in reversed(reply.body):
        if isinstance(each, ast.FunctionDef) and each.name == problem.entry_point and not each.decorator_list:
            lines[each.lineno - 1 : each.lineno - 1] = decorators
    return "".join([*above[: opening_line(given) - 1], *lines])


def _with_method(code: str, problem: Problem, start: int, margin: str) -> str:
    """The reply's methods join the prompt's class, whether or not it repeats the class or the decorators."""
    if not (tree := parsed(code)):
        return code
    lines = source_lines(code)
    owners = [each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == problem.entry_point]
    members = owners[-1].body if owners else [each for each in tree.body if _is_method(each, problem.method)]
    # These follow the class, so a repeat of the prompt's own would no longer be the base or the default that it has.
    given = {name for each in getattr(parsed(problem.prompt), "body", []) for name in bound_by(each)}
    others = [each for each in tree.body if each not in owners and each not in members]
    others = [each for each in others if not (bound_by(each) and bound_by(each) <= given)]

    def text_of(statement: ast.stmt, first_line: int, indent: str) -> str:
        text = "".join(lines[first_line - 1 : statement.end_lineno]).rstrip() + "\n"
        # Left alone where it can be, since indenting changes a string that spans lines.
        return text if body_indent(text) == indent else textwrap.indent(textwrap.dedent(text), indent)

    written = [each for each in members if getattr(each, "name", "") == problem.method][-1:]
    helpers = [each for each in members if isinstance(each, ast.FunctionDef) and each.name != problem.method]
    texts = [
        *(text_of(each, each.lineno, margin) for each in written),
        *(text_of(each, opening_line(each), margin) for each in helpers),
        *(text_of(each, opening_line(each), "") for each in others),
    ]
    return problem.prompt[:start] + "".join(texts)


def _is_method(statement: ast.stmt, name: str) -> bool:
    if not isinstance(statement, ast.FunctionDef):
        return False
    return statement.name == name or any(each.arg in ("self", "cls") for each in statement.args.args[:1])
