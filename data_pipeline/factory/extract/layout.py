"""A program that ends with one function or method, cut into prompt and solution."""

import ast
import dataclasses
import re

from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import PAPER_STOPS, method_stops
from codexlab.pysource.functions import opening_line
from codexlab.pysource.syntax import last_function, parse_quietly


@dataclasses.dataclass(frozen=True)
class Lifted:
    """The program is the first three in a row."""

    signature: str  # with the header
    docstring: str  # its lines as they stand; empty if there is none
    body: str
    margin: str  # of the `def`

    @property
    def prompt(self) -> str:
        return self.signature + self.docstring

    @property
    def program(self) -> str:
        return self.prompt + self.body

    @property
    def stops(self) -> tuple[str, ...]:
        return method_stops(self.margin) if self.margin else PAPER_STOPS

    def function(self) -> ast.FunctionDef:
        found = last_function(parse_quietly(self.program))
        assert found
        return found


def split(text: str) -> Lifted:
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
    lifted = Lifted(
        signature="\n".join(lines[:start]) + "\n",
        docstring="".join(each + "\n" for each in lines[start:end]),
        body="\n".join(lines[end:]).lstrip("\n"),
        margin=lines[function.lineno - 1][: function.col_offset],
    )
    if stop := next((stop for stop in lifted.stops if stop in "\n" + lifted.body), None):
        raise Unsuitable("unusual_layout", f"its body holds the stop sequence {stop!r}")
    return lifted
