"""Parsing other people's code, and small questions about its syntax tree."""

import ast
import warnings
from collections.abc import Collection, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse_quietly(source: str) -> ast.Module:
    """Parse other people's code without printing its warnings as ours. Too deep a nesting is a SyntaxError too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (RecursionError, MemoryError):  # the second is the parser's own stack
        raise SyntaxError("it is nested too deeply") from None


def last_function(tree: ast.Module) -> ast.FunctionDef | None:
    """The function or the method that a program ends with."""
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.ClassDef):
        last = last.body[-1]
    return last if isinstance(last, ast.FunctionDef) else None


def blocks_of(statement: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """Each node and field that holds a list of the statements in it."""
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from ((owner, field) for field in ("body", "orelse", "finalbody") if getattr(owner, field, None))


def names_bound_by(statement: ast.stmt) -> Iterator[str]:
    """In its own scope. An import of everything gives `*`."""
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    else:
        for target in filter(None, [*getattr(statement, "targets", ()), getattr(statement, "target", None)]):
            names = (node for node in ast.walk(target) if isinstance(node, ast.Name))
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store))
        for owner, field in blocks_of(statement):
            for inner in getattr(owner, field):
                yield from names_bound_by(inner)


def callee(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def mentions(tree: ast.AST, names: Collection[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(tree))
