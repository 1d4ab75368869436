"""A program that ends with one function or method, cut into prompt and solution."""

import ast
import re

from codexlab.data_pipeline.factory.records import Program
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import PAPER_STOPS, method_stops
from codexlab.pysource.functions import opening_line
from codexlab.pysource.syntax import last_function, parse_quietly


def stops_of(program: Program) -> tuple[str, ...]:
    """Return the stop sequences that end a sample of the program's function."""
    return method_stops(program.margin) if program.is_method else PAPER_STOPS


def stops_in_file(program: Program) -> tuple[str, ...]:
    """In a whole file, a model may go on to a decorator or to an async function. The reference must not be cut."""
    more = [stop for stop in ("\n@", "\nasync") if stop not in program.body]
    return tuple(dict.fromkeys([*stops_of(program), *more]))


def split_program(text: str) -> Program:
    """Cut the text around its last function's docstring. Raise Unsuitable if no sample could be that body."""
    function = last_function(parse_quietly(text))
    assert function
    lines = text.split("\n")
    first = function.body[0]
    has_docstring = ast.get_docstring(function) is not None

    follows_signature = lines[first.lineno - 1][: first.col_offset].strip()
    if follows_signature or (has_docstring and function.body[1].lineno == first.end_lineno):
        raise Unsuitable("unusual_layout", "its body shares a line with its signature or docstring")

    # These are indices into `lines`.
    signature_end = opening_line(first) - 1
    body_start = (first.end_lineno or 0) if has_docstring else signature_end

    # A comment that is level with the `def` would be a stop sequence, so it is indented like the body.
    indent = lines[signature_end][: first.col_offset]
    outdented_comment = rf"^[ \t]{{,{function.col_offset}}}#"
    lines[body_start:] = [re.sub(outdented_comment, indent + "#", line) for line in lines[body_start:]]

    if not has_docstring:  # the comments above the first statement belong to the body
        while _is_blank_or_comment(lines[body_start - 1]):
            body_start -= 1
        signature_end = body_start

    program = Program(
        signature="\n".join(lines[:signature_end]) + "\n",
        docstring="".join(line + "\n" for line in lines[signature_end:body_start]),
        body="\n".join(lines[body_start:]).lstrip("\n"),
        margin=lines[function.lineno - 1][: function.col_offset],
    )
    for stop in stops_of(program):
        if stop in "\n" + program.body:
            raise Unsuitable("unusual_layout", f"its body holds the stop sequence {stop!r}")
    return program


def _is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")
