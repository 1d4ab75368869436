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


def split(text: str) -> Program:
    function = last_function(parse_quietly(text))
    assert function
    lines = text.split("\n")
    first = function.body[0]
    start = opening_line(first) - 1
    end = start if ast.get_docstring(function) is None else first.end_lineno or 0
    if lines[first.lineno - 1][: first.col_offset].strip() or function.body[end > start].lineno == end:
        raise Unsuitable("unusual_layout", "its body shares a line with its signature or docstring")
    # A comment that is level with the `def` would be a stop.
    outdented = rf"^[ \t]{{,{function.col_offset}}}#"
    lines[end:] = [re.sub(outdented, lines[start][: first.col_offset] + "#", line) for line in lines[end:]]
    while end == start and lines[start - 1].strip()[:1] in ("", "#"):  # a comment before the first statement
        start = end = start - 1
    lifted = Program(
        signature="\n".join(lines[:start]) + "\n",
        docstring="".join(each + "\n" for each in lines[start:end]),
        body="\n".join(lines[end:]).lstrip("\n"),
        margin=lines[function.lineno - 1][: function.col_offset],
    )
    if stop := next((stop for stop in stops_of(lifted) if stop in "\n" + lifted.body), None):
        raise Unsuitable("unusual_layout", f"its body holds the stop sequence {stop!r}")
    return lifted
