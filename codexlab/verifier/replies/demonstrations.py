"""Sorts the other code in a reply: helpers that the function needs are kept, and usage examples are removed."""

import ast
from collections.abc import Collection, Iterable

from codexlab.pysource.functions import opening_line, source_lines
from codexlab.pysource.names import name_bound_by
from codexlab.verifier.replies.code_blocks import try_parse, try_parse_statements

# A top-level statement that uses one of these names only demonstrates the function.
_DEMO_NAMES = frozenset(
    {"input", "print", "exit", "quit", "__name__", "stdin", "argv", "doctest", "unittest", "pytest"}
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def remove_demonstrations(code: str, entry_points: Collection[str]) -> str:
    """Remove the top-level statements that assert, print, read input or call an entry point.

    A statement stays if an entry point needs a name that the statement binds.
    """
    tree = try_parse(code)
    if not tree:
        return code
    needed = _with_dependencies(entry_points, tree.body)
    demo_names = {*_DEMO_NAMES, *entry_points}
    lines = source_lines(code)
    for statement in tree.body:
        is_demo = isinstance(statement, ast.Assert) or not demo_names.isdisjoint(_mentioned_names(statement))
        if not is_demo or isinstance(statement, _IMPORTS):
            continue
        bound = bound_names(statement)
        if bound & needed:
            continue
        # Whatever uses a demonstration's result, or calls a `main` that holds one, is a demonstration too.
        demo_names |= bound
        if not isinstance(statement, _DEFINITIONS) and statement.col_offset == 0:
            # The lines are emptied and not deleted, so that later statements keep their line numbers.
            span = slice(statement.lineno - 1, statement.end_lineno)
            lines[span] = [""] * len(lines[span])
    return "".join(lines)


def prepend_helpers(code: str, other_blocks: Iterable[str], prompt: str = "") -> str:
    """Put before `code` the statements of other blocks that it needs, unless `code` or `prompt` binds those names."""
    tree = try_parse(code)
    own_statements = tree.body if tree else []
    defined: set[str] = set()
    for statement in [*own_statements, *try_parse_statements(prompt)]:
        defined |= bound_names(statement)

    candidates: dict[ast.stmt, str] = {}  # each with its source
    for block in other_blocks:
        lines = source_lines(block)
        for statement in try_parse_statements(block):
            is_definition = isinstance(statement, (*_DEFINITIONS, ast.Assign))
            if isinstance(statement, _IMPORTS) or (is_definition and defined.isdisjoint(bound_names(statement))):
                candidates[statement] = "".join(lines[opening_line(statement) - 1 : statement.end_lineno])

    missing = _free_names(tree) - defined if tree else set()
    wanted = _with_dependencies(missing, candidates)
    wanted.add("*")  # an import of everything may bind any name
    helpers = [source.rstrip() + "\n" for statement, source in candidates.items() if wanted & bound_names(statement)]
    return "".join(helpers) + code


def _with_dependencies(names: Iterable[str], statements: Iterable[ast.stmt]) -> set[str]:
    """Return the names, and every name that the statements which bind them use, directly or not."""
    bound_and_used = [(bound_names(statement), _free_names(statement)) for statement in statements]
    reached = set(names)
    while True:
        count_before = len(reached)
        for bound, used in bound_and_used:
            if bound & reached:
                reached |= used
        if len(reached) == count_before:
            return reached


def _mentioned_names(tree: ast.AST) -> set[str]:
    """Return every variable's and attribute's name in the tree."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
    return names


def _free_names(node: ast.AST) -> set[str]:
    """Return the names that the code reads, apart from the local variables of its functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names: set[str] = set()
    for child in ast.iter_child_nodes(node):
        names |= _free_names(child)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        names -= _local_names(node)
    return names


def _local_names(function: ast.AST) -> set[str]:
    names = _assigned_names(function)
    declared_global: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Global):
            declared_global.update(node.names)
    return names - declared_global


def _assigned_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, _IMPORTS):
        return {name_bound_by(alias) for alias in statement.names}
    return _assigned_names(statement)
