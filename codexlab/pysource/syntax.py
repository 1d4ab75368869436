"""Parsing other people's code, and small questions about its syntax tree."""

import ast
import warnings
from collections.abc import Collection, Iterator

from .functions import Definition
from .names import name_bound_by

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_REPORTING_CALLS = {"warn", "warning", "debug", "info", "error", "exception", "critical", "print"}
_MESSAGE_VARIABLES = ("msg", "err_msg", "error_msg")


def parse_quietly(source: str) -> ast.Module:
    """Parse other people's code without printing its warnings as ours. Too deep a nesting is a SyntaxError too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (RecursionError, MemoryError):  # the second is the parser's own stack
        raise SyntaxError("it is nested too deeply") from None


def last_function(tree: ast.Module) -> Definition | None:
    """The function or the method that a program ends with."""
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.ClassDef):
        last = last.body[-1]
    return last if isinstance(last, FUNCTIONS) else None


def body_without_docstring(function: Definition) -> list[ast.stmt]:
    return function.body if ast.get_docstring(function) is None else function.body[1:]


def is_message(node: ast.AST) -> bool:
    """Return whether this is a statement that only reports or remarks. No test may depend on its wording."""
    match node:
        case ast.Expr(value=ast.Call() as call):
            return callee(call) in _REPORTING_CALLS
        case ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[ast.Name(id=name), *_]):
            return name in _MESSAGE_VARIABLES
    return False


def working_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but depth first, and without messages and the statements that raise or assert."""
    if is_message(node) or isinstance(node, ast.Raise | ast.Assert):
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from working_nodes(child)


def blocks_of(statement: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """Yield each node and field that holds a list of the statements directly inside this one."""
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for field in ("body", "orelse", "finalbody"):
            if getattr(owner, field, None):
                yield owner, field


def names_bound_by(statement: ast.stmt) -> Iterator[str]:
    """Yield the names that a statement binds in its own scope. An import of everything gives `*`."""
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        yield statement.name
        return
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias in statement.names:
            yield name_bound_by(alias)
        return
    targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    for target in filter(None, targets):
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id
    for owner, field in blocks_of(statement):
        for inner in getattr(owner, field):
            yield from names_bound_by(inner)


def callee(call: ast.Call) -> str:
    """Return the last name of what is called: `join` for `os.path.join(...)`."""
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def mentions(tree: ast.AST, names: Collection[str]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(tree))


def is_special(name: str) -> bool:
    """Return whether it is a name such as `__init__`."""
    return name.startswith("__") and name.endswith("__")
