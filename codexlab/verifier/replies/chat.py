"""Turns a chat model's reply into the program that is graded."""

import ast
import re
import textwrap

from codexlab.problems.problem import Problem
from codexlab.pysource.functions import body_indent, opening_line, source_lines
from codexlab.pysource.syntax import FUNCTIONS, last_function
from codexlab.verifier.replies.code_blocks import (
    code_blocks,
    opens_as_reply,
    strip_trailing_prose,
    try_parse,
    try_parse_statements,
)
from codexlab.verifier.replies.demonstrations import bound_names, prepend_helpers, remove_demonstrations

_FUTURE_IMPORT = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def is_reply(text: str, program: str) -> bool:
    """Guess whether an unmarked sample is a chat reply. `program` is what the text gives if read as a completion."""
    return opens_as_reply(text) and not try_parse(program)


def program_from_reply(reply: str, problem: Problem) -> str:
    """Take the last block that defines the function, or else the longest, and add what it needs from the others."""
    blocks = code_blocks(reply)
    if blocks == [""]:
        return problem.program("")
    name = re.escape(problem.method or problem.entry_point)
    definition = re.compile(rf"^[ \t]*(?:(?:async\s+)?def\s+{name}\s*\(|class\s+{name}\s*[(:])", re.MULTILINE)
    defining_blocks = [block for block in blocks if problem.entry_point and definition.search(block)]
    code = defining_blocks[-1] if defining_blocks else max(blocks, key=len)
    other_blocks = [textwrap.dedent(block) for block in blocks if block is not code]

    # Find where the prompt begins the function. A contest's prompt is a statement, and is no part of the program.
    signature = None
    if problem.cases is None:
        signatures = list(definition.finditer(problem.prompt))
        signature = signatures[-1] if signatures else None
    def_indent = ""
    if signature and problem.method:
        def_indent = body_indent(signature[0])

    if signature and not defining_blocks:  # the reply is only the function's body
        program = prepend_helpers(_join_body(code, problem, def_indent), other_blocks)
        return _move_future_imports_first(program)

    if _starts_indented(code):
        code = textwrap.dedent(code)
    program = prepend_helpers(strip_trailing_prose(code), other_blocks, problem.prompt)
    if problem.entry_point:
        program = remove_demonstrations(program, {problem.entry_point, problem.method or "Solution"})
    if signature:
        header = problem.prompt[: signature.start()]
        if problem.method:
            program = _join_method(program, problem, header, def_indent)
        else:
            program = _join_function(program, problem, header)
    return _move_future_imports_first(program)


def _starts_indented(code: str) -> bool:
    return code.lstrip("\n")[:1].isspace()


def _move_future_imports_first(program: str) -> str:
    return "".join(_FUTURE_IMPORT.findall(program)) + _FUTURE_IMPORT.sub("", program)


def _join_body(body: str, problem: Problem, def_indent: str) -> str:
    """Append a function's body to the prompt, indenting the body if it is not indented deeper than the `def`."""
    is_indented = _starts_indented(body) and len(body_indent(body) or " ") > len(def_indent)
    if not is_indented:
        body = textwrap.indent(textwrap.dedent(body), problem.body_indent or "    ")
    program = strip_trailing_prose(problem.prompt + body)
    return remove_demonstrations(program, {problem.entry_point})


def _join_function(code: str, problem: Problem, header: str) -> str:
    """Append a whole function to `header`, which is the prompt up to its own `def`.

    The reply may rely on the prompt's imports, helpers and decorators, so they stay.
    """
    prompt_tree = try_parse(problem.prompt)
    prompt_function = last_function(prompt_tree) if prompt_tree else None
    if not prompt_function or not prompt_function.decorator_list:
        return header + code
    reply_tree = try_parse(code)
    if not reply_tree:
        return header + code

    # The header ends with the decorators. Move them to the reply's function, unless that has its own.
    header_lines = source_lines(header)
    first_decorator = opening_line(prompt_function) - 1
    lines = source_lines(code)
    for statement in reversed(reply_tree.body):  # from the end, so that earlier line numbers stay right
        if not isinstance(statement, FUNCTIONS):
            continue
        if statement.name == problem.entry_point and not statement.decorator_list:
            position = statement.lineno - 1
            lines[position:position] = header_lines[first_decorator:]
    return "".join(header_lines[:first_decorator] + lines)


def _join_method(code: str, problem: Problem, header: str, def_indent: str) -> str:
    """Put the reply's methods into the prompt's class, whether or not the reply repeats the class or the decorators."""
    tree = try_parse(code)
    if not tree:
        return code
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == problem.entry_point]
    members = classes[-1].body if classes else [node for node in tree.body if _is_method(node, problem.method)]
    lines = source_lines(code)
    parts = [header]

    # First the method that was asked for. The header ends with its decorators, so it starts at its `def`.
    definitions = [member for member in members if getattr(member, "name", "") == problem.method]
    if definitions:
        method = definitions[-1]
        parts.append(_reindent(lines[method.lineno - 1 : method.end_lineno], def_indent))

    for member in members:
        if isinstance(member, FUNCTIONS) and member.name != problem.method:
            parts.append(_reindent(lines[opening_line(member) - 1 : member.end_lineno], def_indent))

    # The other statements follow the class. Repeats of the prompt's own are left out: coming later, they would no
    # longer be the base or the default that the class has.
    prompt_names: set[str] = set()
    for statement in try_parse_statements(problem.prompt):
        prompt_names |= bound_names(statement)
    for statement in tree.body:
        if statement in classes or statement in members:
            continue
        bound = bound_names(statement)
        repeats_prompt = bool(bound) and bound <= prompt_names
        if not repeats_prompt:
            parts.append(_reindent(lines[opening_line(statement) - 1 : statement.end_lineno], ""))
    return "".join(parts)


def _reindent(lines: list[str], indent: str) -> str:
    text = "".join(lines).rstrip() + "\n"
    # The text is left alone where it can be, since indenting changes a string that spans lines.
    if body_indent(text) == indent:
        return text
    return textwrap.indent(textwrap.dedent(text), indent)


def _is_method(statement: ast.stmt, name: str) -> bool:
    """Return whether a function outside any class is meant as a method."""
    if not isinstance(statement, FUNCTIONS):
        return False
    if statement.name == name:
        return True
    parameters = statement.args.args
    return bool(parameters) and parameters[0].arg in ("self", "cls")
