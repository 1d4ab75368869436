"""Slips: mutants with a mistake that people often make, such as `not value` for `value is None`.

A slip often behaves like the reference on every input that matters. So slips help to choose tests, but no test is
required to kill one, and they are no part of a score.
"""

import ast
import re
from collections.abc import Iterator

from .functions import Definition
from .mutants import Mutant, mutants_of

_REPEAT = re.compile(r"(?<!\\)\+")


def slips(function: Definition) -> list[Mutant]:
    return mutants_of(function, _slips_of)


def _slips_of(node: ast.AST, field: str) -> Iterator[ast.AST]:
    match node:
        case ast.Compare(left=value, ops=[ast.Is()], comparators=[ast.Constant(value=None)]):
            yield ast.UnaryOp(ast.Not(), value)
        case ast.Compare(left=value, ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            yield ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), value))
        case ast.Call(func=ast.Attribute(attr="get") as method, args=[key, default]):
            yield ast.BoolOp(ast.Or(), [ast.Call(method, [key], []), default])
        case ast.Call(
            func=ast.Attribute(attr="split" | "rsplit") as method, args=[separator, ast.Constant(value=int())]
        ):
            yield ast.Call(method, [separator], [])
        case ast.Call(func=ast.Attribute(attr="replace") as method, args=[old, new]):
            yield ast.Call(method, [old, new, ast.Constant(1)], [])
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(value=str(pattern)), *others]):
            if _REPEAT.search(pattern):
                yield ast.Call(node.func, [ast.Constant(_REPEAT.sub("", pattern)), *others], node.keywords)
