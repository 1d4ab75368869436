"""Mutants: copies of a function with one small change, which good tests should fail.

`split_mutants` changes the syntax tree, to choose and to score a problem's tests. `one_token_mutants` changes the text
and keeps its layout, for buggy code that a model is to read. Mutants that leave something out are in `steps.py`.
"""

import ast
import contextlib
import copy
import dataclasses
import io
import random
import tokenize
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .functions import Definition, source_lines
from .syntax import body_without_docstring, is_message

T = TypeVar("T")
Replace = Callable[[ast.AST, str], Iterator[ast.AST]]  # given a node, and the field of its parent that holds it


def _both_ways(*pairs: tuple[T, T]) -> dict[T, T]:
    return dict(pairs) | {second: first for first, second in pairs}


_MOST_MUTANTS = 72
_OPERATORS: dict[type, list[type]] = {
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Div, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.BitXor: [ast.BitOr],
    ast.LShift: [ast.RShift],
    ast.RShift: [ast.LShift],
    ast.USub: [ast.UAdd],
    ast.Invert: [ast.UAdd],
}
_OPPOSITE_NAMES = _both_ways(("min", "max"), ("any", "all"), ("lower", "upper"))
_CALLEES = {
    **_OPPOSITE_NAMES,
    **_both_ways(("startswith", "endswith"), ("floor", "ceil"), ("sin", "cos")),
    **_both_ways(("lstrip", "rstrip"), ("find", "rfind"), ("ljust", "rjust")),
    "strip": "lstrip",
    "round": "int",
}
_TOKENS = {
    **_OPPOSITE_NAMES,
    **_both_ways(("<", "<="), (">", ">="), ("==", "!="), ("+", "-"), ("+=", "-="), ("and", "or"), ("True", "False")),
    "*": "+",
    "//": "/",
    "/": "//",
    "%": "//",
}
# No test could notice a change in these fields of a node, or the code would no longer compile.
_UNTOUCHED_FIELDS = ("annotation", "returns", "exc", "msg", "pattern")


@dataclasses.dataclass(frozen=True)
class Mutant:
    """The node `replacement` in place of `parent.field`, or of `parent.field[index]`."""

    parent: ast.AST
    field: str
    index: int | None
    replacement: Any
    line: int
    description: str = ""  # such as "leaves out `.strip()` on line 3 of its body"

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Change the tree for the length of a `with` block."""
        original = getattr(self.parent, self.field)
        if self.index is None:
            changed = self.replacement
        else:
            changed = [*original[: self.index], self.replacement, *original[self.index + 1 :]]
        setattr(self.parent, self.field, changed)
        try:
            yield
        finally:
            setattr(self.parent, self.field, original)


@dataclasses.dataclass(frozen=True)
class Mutants:
    for_choosing: list[Mutant]
    for_scoring: list[Mutant]  # these play no part in choosing tests, or the score would flatter the tests


def split_mutants(function: Definition) -> Mutants:
    """Return a seeded sample of the function's mutants, of which every third is held out for scoring."""
    mutants = mutants_of(function, _replacements)
    random.Random(len(mutants)).shuffle(mutants)
    del mutants[_MOST_MUTANTS:]
    for_choosing = [mutant for number, mutant in enumerate(mutants) if number % 3 != 0]
    return Mutants(for_choosing, for_scoring=mutants[::3])


def mutants_of(function: Definition, replace: Replace) -> list[Mutant]:
    """Return a mutant for each replacement that `replace` gives for a node of the function's body."""
    first = len(function.body) - len(body_without_docstring(function))
    mutants: list[Mutant] = []
    for index in range(first, len(function.body)):
        mutants += _mutants_under(function, "body", index, 0, replace)
    return mutants


def _mutants_under(parent: ast.AST, field: str, index: int | None, line: int, replace: Replace) -> Iterator[Mutant]:
    """Yield the mutants of one node and of all nodes below it. An operator has no line, and takes its parent's."""
    node = getattr(parent, field)
    if index is not None:
        node = node[index]
    if not isinstance(node, ast.AST) or is_message(node) or field in _UNTOUCHED_FIELDS:
        return
    line = getattr(node, "lineno", line)
    for replacement in replace(node, field):
        if hasattr(node, "lineno"):
            ast.fix_missing_locations(ast.copy_location(replacement, node))
        yield Mutant(parent, field, index, replacement, line)

    for child_field, children in ast.iter_fields(node):
        if isinstance(children, list):
            for position in range(len(children)):
                yield from _mutants_under(node, child_field, position, line, replace)
        else:
            yield from _mutants_under(node, child_field, None, line, replace)


def _replacements(node: ast.AST, field: str) -> Iterator[ast.AST]:
    for operator in _OPERATORS.get(type(node), []):
        yield operator()
    if field == "test" and isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
        yield ast.UnaryOp(ast.Not(), node)
    match node:
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(value + 1)
            yield ast.Constant(value - 1)
        case ast.Constant(value=str(value)):
            yield ast.Constant(f"{value}X")
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield copy.copy(operand)
        case ast.Name(id=name) if field == "func" and name in _CALLEES:
            yield ast.Name(_CALLEES[name], ast.Load())
        case ast.Attribute(value=owner, attr=name) if field == "func" and name in _CALLEES:
            yield ast.Attribute(owner, _CALLEES[name], ast.Load())
        case ast.Break():
            yield ast.Continue()
        case ast.Continue():
            yield ast.Break()


def one_token_mutants(code: str) -> Iterator[str]:
    """Yield the code with one token changed. The layout stays as it is, so that the bug is all that differs."""
    lines = source_lines(code)
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(code, newline="").readline))
    except (SyntaxError, tokenize.TokenError):
        return
    for token in tokens:
        if replacement := _other_token(token):
            row, start = token.start
            _, end = token.end
            line = lines[row - 1]
            yield "".join([*lines[: row - 1], line[:start], replacement, line[end:], *lines[row:]])


def _other_token(token: tokenize.TokenInfo) -> str | None:
    if token.type == tokenize.NUMBER and token.string.isdecimal() and len(token.string) < 10:
        return str(int(token.string) + 1)
    if token.type in (tokenize.OP, tokenize.NAME):
        return _TOKENS.get(token.string)
    return None
