"""A function's branches, and which of them a run took.

As for coverage.py, an `if`, a loop and a `case` each have two branches: into the block, and past it. A choice that is
made within one line, as in a conditional expression, is no branch. Step mutants stand for those.
"""

import ast
import dis
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .functions import Definition, opening_line

Arc = tuple[int, int]  # a line, and the line that ran next in the same call
OUTSIDE = 0  # stands in an arc for the call's start or its end
_RETURN_OPCODES = {code for name, code in dis.opmap.items() if name in ("RETURN_VALUE", "RETURN_CONST")}


class Branch(NamedTuple):
    """One way out of a condition or of a loop's header.

    Attributes:
        header: The lines that make the choice.
        block: The lines that the header guards.
        enters: Whether this is the way into the block, or else the way past it.
        first_line: The line that this way leads to, or OUTSIDE if that is whatever follows the statement.
    """

    header: range
    block: range
    enters: bool
    first_line: int

    def is_among(self, arcs: Collection[Arc]) -> bool:
        for start, end in arcs:
            if start in self.header and end not in self.header and (end in self.block) == self.enters:
                return True
        return False


def branches_of(function: Definition) -> list[Branch]:
    """Return the branches in the order of their lines, with those of the functions inside this one."""
    branches = []
    for node in ast.walk(function):
        match node:
            case ast.If(test=ast.Constant()) | ast.While(test=ast.Constant()):
                pass
            case ast.match_case(pattern=ast.MatchAs(pattern=None), guard=None):  # it always matches
                pass
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                branches += _both_ways(node.lineno, node.body, node.orelse)
            case ast.match_case():
                branches += _both_ways(node.pattern.lineno, node.body, [])
    return sorted(branches, key=lambda branch: branch.header.start)


def _both_ways(line: int, body: list[ast.stmt], orelse: list[ast.stmt]) -> list[Branch]:
    header = range(line, opening_line(body[0]))
    if not header:  # the block shares the header's line
        return []
    block = range(header.stop, (body[-1].end_lineno or header.stop) + 1)
    past = orelse[0].lineno if orelse else OUTSIDE
    return [Branch(header, block, True, body[0].lineno), Branch(header, block, False, past)]


def statement_lines(function: Definition) -> frozenset[int]:
    """Return the lines on which the function's statements start."""
    lines = set()
    for node in ast.walk(function):
        # Docstrings and declarations compile to nothing, so no input could run them.
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_declaration = isinstance(node, ast.Global | ast.Nonlocal) or (
            isinstance(node, ast.AnnAssign) and not node.value
        )
        if isinstance(node, ast.stmt) and not is_docstring and not is_declaration:
            lines.add(node.lineno)
    return frozenset(lines - {function.lineno})


def branch_coverage(function: Definition, arcs: Collection[Arc]) -> float:
    """Return the share of the function's statements and branches that the arcs run."""
    lines = statement_lines(function)
    branches = branches_of(function)
    covered = len(lines & {end for _, end in arcs}) + sum(branch.is_among(arcs) for branch in branches)
    return covered / max(1, len(lines) + len(branches))


def arc_tracer(frame: types.FrameType, arcs: set[Arc], on_event: Callable[[], None] | None = None) -> Any:
    """Return a local trace function that adds the frame's arcs to `arcs`.

    The function that is given to `sys.settrace` returns this for each frame of the code that is measured.
    """
    # A lambda or a comprehension in a condition returns without leaving the condition.
    is_expression = frame.f_code.co_name.startswith("<")
    is_resumed = frame.f_trace is not None  # as a generator or a coroutine is
    previous = frame.f_lineno if is_resumed else OUTSIDE

    def trace(frame: types.FrameType, event: str, argument: Any) -> Any:
        nonlocal previous
        if on_event:
            on_event()
        if is_expression:
            return trace
        if event == "line":
            arcs.add((previous, frame.f_lineno))
            previous = frame.f_lineno
        elif event == "return" and frame.f_code.co_code[frame.f_lasti] in _RETURN_OPCODES:
            arcs.add((previous, OUTSIDE))
        elif event == "exception" and not issubclass(argument[0], StopIteration | StopAsyncIteration):
            previous = OUTSIDE  # a condition that raises takes neither branch
        return trace

    return trace
