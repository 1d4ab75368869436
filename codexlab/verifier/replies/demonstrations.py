"""What a function needs of the other code in a reply, and what only shows it off."""

import ast
from collections.abc import Collection, Iterable

from codexlab.pysource.functions import opening_line, source_lines
from codexlab.verifier.replies.code_blocks import parsed

_SHOWS_OFF = frozenset({"input", "print", "exit", "quit", "__name__", "stdin", "argv", "doctest", "unittest", "pytest"})
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def without_demonstrations(code: str, entry_points: Collection[str]) -> str:
    """Top-level statements that call the function, read input or print, unless it uses what they bind."""
    if not (tree := parsed(code)):
        return code
    needed = _reached(entry_points, tree.body)
    showing = {*_SHOWS_OFF, *entry_points}
    lines = source_lines(code)
    for each in tree.body:
        is_showing = isinstance(each, ast.Assert) or not showing.isdisjoint(_used(each))
        if not is_showing or isinstance(each, _IMPORTS) or not needed.isdisjoint(bound_by(each)):
            continue
        showing |= bound_by(each)
        if not isinstance(each, _DEFINITIONS) and each.col_offset == 0:
            span = slice(each.lineno - 1, each.end_lineno)
            lines[span] = [""] * len(lines[span])
    return "".join(lines)


def with_helpers(code: str, others: Iterable[str], defined: str = "") -> str:
    """With what it uses from other blocks, and neither it nor the program `defined` binds."""
    tree = parsed(code)
    own = [*(tree.body if tree else []), *getattr(parsed(defined), "body", [])]
    known = {name for each in own for name in bound_by(each)}
    offered = [(each, source_lines(block)) for block in others for each in getattr(parsed(block), "body", [])]
    offered = [(each, lines) for each, lines in offered if isinstance(each, (*_DEFINITIONS, *_IMPORTS, ast.Assign))]
    offered = [
        (each, lines) for each, lines in offered if known.isdisjoint(bound_by(each)) or isinstance(each, _IMPORTS)
    ]
    wanted = _reached(_free(tree) - known if tree else (), [each for each, _ in offered]) | {"*"}
    taken = (lines[opening_line(each) - 1 : each.end_lineno] for each, lines in offered if wanted & bound_by(each))
    return "".join("".join(lines).rstrip() + "\n" for lines in taken) + code


def _reached(names: Iterable[str], statements: list[ast.stmt]) -> set[str]:
    reached = set(names)
    waiting = [(bound_by(each), _free(each)) for each in statements]
    while more := {name for bound, used in waiting if bound & reached for name in used} - reached:
        reached |= more
    return reached


def _used(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)}


def _free(node: ast.AST) -> set[str]:
    """The names that it reads, but for its functions' own variables."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(node) for name in _free(child)}
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        shared = {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
        names -= (_stored(node) | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}) - shared
    return names


def _stored(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, _IMPORTS):
        return {each.asname or each.name.partition(".")[0] for each in statement.names}
    return _stored(statement)
