"""Small faults to put in a function. A third of them never help to choose tests, so that they can score the tests."""

import ast
import contextlib
import copy
import dataclasses
import io
import random
import tokenize
from collections.abc import Iterator
from typing import Any

from .functions import source_lines

_MOST = 72
_OPERATORS: dict[type, list[type]] = {
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Div, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitXor: [ast.BitOr],
    ast.USub: [ast.UAdd],
    ast.Invert: [ast.UAdd],
}
for _one, _other in [
    *[(ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn), (ast.And, ast.Or)],
    *[(ast.BitAnd, ast.BitOr), (ast.LShift, ast.RShift)],
]:
    _OPERATORS |= {_one: [_other], _other: [_one]}
_PAIRS = [("min", "max"), ("any", "all"), ("lower", "upper"), ("startswith", "endswith"), ("floor", "ceil")]
_PAIRS += [("sin", "cos"), ("lstrip", "rstrip"), ("find", "rfind"), ("ljust", "rjust")]
_NAMES = {**dict(_PAIRS), **{new: old for old, new in _PAIRS}, "strip": "lstrip", "sorted": "list", "round": "int"}
_TOKEN_PAIRS = [("<", "<="), (">", ">="), ("==", "!="), ("+", "-"), ("+=", "-=")]
_TOKEN_PAIRS += [("and", "or"), ("True", "False"), ("min", "max"), ("any", "all"), ("lower", "upper")]
_TOKEN_SWAPS = {
    **dict(_TOKEN_PAIRS),
    **{new: old for old, new in _TOKEN_PAIRS},
    "*": "+",
    "//": "/",
    "/": "//",
    "%": "//",
}
_REPORTS = {"warn", "warning", "debug", "info", "error", "exception", "critical", "print"}


@dataclasses.dataclass(frozen=True)
class Mutant:
    parent: ast.AST
    field: str
    index: int | None
    new: Any
    line: int

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        old = getattr(self.parent, self.field)
        new = self.new if self.index is None else [*old[: self.index], self.new, *old[self.index + 1 :]]
        setattr(self.parent, self.field, new)
        try:
            yield
        finally:
            setattr(self.parent, self.field, old)


def split_mutants(function: ast.FunctionDef) -> tuple[list[Mutant], list[Mutant]]:
    """Those for choosing tests, and those for scoring them. The docstring plays no part."""
    start = int(ast.get_docstring(function) is not None)
    found = [each for index in range(start, len(function.body)) for each in _at(function, "body", index, 0)]
    if not found:  # nothing but names and calls: the only small fault is to leave a statement out
        statements = enumerate(function.body[start:], start)
        found = [
            Mutant(function, "body", n, ast.copy_location(ast.Pass(), each), each.lineno) for n, each in statements
        ]
    random.Random(len(found)).shuffle(found)
    del found[_MOST:]
    return [each for index, each in enumerate(found) if index % 3], found[::3]


def is_message(node: ast.AST) -> bool:
    """A statement that only reports. No test may depend on its wording."""
    call = node.value if isinstance(node, ast.Expr) else None
    name = getattr(call.func, "attr", getattr(call.func, "id", "")) if isinstance(call, ast.Call) else ""
    is_text = isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in ("msg", "err_msg", "error_msg")
    return name in _REPORTS or is_text or isinstance(call, ast.Constant)


def _at(parent: ast.AST, field: str, index: int | None, line: int) -> Iterator[Mutant]:
    node = getattr(parent, field) if index is None else getattr(parent, field)[index]
    if not isinstance(node, ast.AST) or is_message(node) or field in ("annotation", "returns", "exc", "msg", "pattern"):
        return
    line = getattr(node, "lineno", line)
    for new in _changes(node, parent, field):
        if hasattr(node, "lineno"):
            ast.fix_missing_locations(ast.copy_location(new, node))
        yield Mutant(parent, field, index, new, line)
    for name, value in ast.iter_fields(node):
        for position in range(len(value)) if isinstance(value, list) else [None]:
            yield from _at(node, name, position, line)


def _changes(node: ast.AST, parent: ast.AST, field: str) -> Iterator[ast.AST]:
    yield from (kind() for kind in _OPERATORS.get(type(node), []))
    if field == "test" and isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
        yield ast.UnaryOp(ast.Not(), node)
    match node:
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=str(value)):
            yield ast.Constant(f"{value}X")
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield copy.copy(operand)
        case ast.Call(func=ast.Name(id="abs"), args=[argument]):
            yield copy.copy(argument)
        case ast.Name(id=name) if field == "func" and name in _NAMES:
            yield ast.Name(_NAMES[name], ast.Load())
        case ast.Attribute(value=owner, attr=name) if field == "func" and name in _NAMES:
            yield ast.Attribute(owner, _NAMES[name], ast.Load())
        case ast.Break():
            yield ast.Continue()
        case ast.Continue():
            yield ast.Break()
        case ast.Expr() | ast.AugAssign() | ast.Delete() | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield ast.Pass()


def one_token_mutants(code: str) -> Iterator[str]:
    """The layout stays as it is, so that the bug is all that differs."""
    lines = source_lines(code)
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(code, newline="").readline))
    except (SyntaxError, tokenize.TokenError):
        return
    for token in tokens:
        is_small_integer = token.type == tokenize.NUMBER and token.string.isdecimal() and len(token.string) < 10
        swapped = _TOKEN_SWAPS.get(token.string) if token.type in (tokenize.OP, tokenize.NAME) else None
        if new := str(int(token.string) + 1) if is_small_integer else swapped:
            (row, start) = token.start
            (_, end) = token.end
            yield "".join([*lines[: row - 1], lines[row - 1][:start], new, lines[row - 1][end:], *lines[row:]])
