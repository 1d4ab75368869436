"""The program in a chat model's reply."""

import ast
import re
import textwrap

from codexlab.problems.functions import opening_line, source_lines
from codexlab.problems.problem import Problem, parse_quietly
from codexlab.problems.prompts import body_indent

_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_FENCED = re.compile(r"^([ \t]*)```+ *(\w*)[^\n`]*\n(.*?)(?:```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def program_from_reply(reply: str, problem: Problem) -> str:
    """Take the last Python block that defines the function, else the longest, else the whole reply."""
    reply = _THINKING.sub("", reply.replace("\r\n", "\n"))
    blocks = [
        re.sub(f"^{indent}", "", code, flags=re.MULTILINE)
        for indent, language, code in _FENCED.findall(reply)
        if language.lower() in ("", "python", "python3", "py")
    ] or [reply]
    definition = re.compile(rf"^[ \t]*def\s+{problem.method or problem.entry_point}\s*\(", re.MULTILINE)
    defining = [block for block in blocks if problem.entry_point and definition.search(block)]
    code = defining[-1] if defining else max(blocks, key=len)
    if not definition.search(problem.prompt) or problem.cases is not None:
        return code
    last = [*definition.finditer(problem.prompt)][-1]
    margin = body_indent(last[0]) if problem.method else ""
    if not defining:
        is_indented = code.lstrip("\n")[:1].isspace() and len(body_indent(code) or " ") > len(margin)
        return problem.prompt + (code if is_indented else textwrap.indent(textwrap.dedent(code), margin * 2 or "    "))
    if problem.method:
        return _with_method(code, problem, last.start(), margin)
    # The reply may lean on the prompt's imports and helpers, so the prompt stays, and the reply redefines its function.
    header = problem.prompt[: last.start()]
    return "".join(_FUTURE.findall(code)) + header + _FUTURE.sub("", textwrap.dedent(code))


def _with_method(code: str, problem: Problem, start: int, margin: str) -> str:
    """The reply's methods join the prompt's class, whether or not it repeats the class or the decorators."""
    code = textwrap.dedent(code)
    try:
        tree = parse_quietly(code)
    except (SyntaxError, ValueError):
        return code
    lines = source_lines(code)
    owners = [each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == problem.entry_point]
    members = owners[-1].body if owners else [each for each in tree.body if _is_method(each, problem.method)]
    others = [each for each in tree.body if each not in owners and each not in members]

    def text_of(statement: ast.stmt, first_line: int) -> str:
        return textwrap.dedent("".join(lines[first_line - 1 : statement.end_lineno])).rstrip() + "\n"

    written = [each for each in members if getattr(each, "name", "") == problem.method][-1:]
    helpers = [each for each in members if isinstance(each, ast.FunctionDef) and each.name != problem.method]
    texts = [
        *(text_of(each, each.lineno) for each in written),
        *(text_of(each, opening_line(each)) for each in helpers),
    ]
    rest = "".join(text_of(each, opening_line(each)) for each in others)
    program = problem.prompt[:start] + textwrap.indent("".join(texts), margin) + _FUTURE.sub("", rest)
    return "".join(_FUTURE.findall(rest)) + program


def _is_method(statement: ast.stmt, name: str) -> bool:
    if not isinstance(statement, ast.FunctionDef):
        return False
    return statement.name == name or any(each.arg in ("self", "cls") for each in statement.args.args[:1])
