"""Questions about Python source that tracing and importing share."""

import ast
import symtable
import sys
import warnings
from collections.abc import Iterable, Iterator


def annotations(statement: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(statement):
        yield from filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)])


def global_names(statement: ast.AST) -> set[str]:
    """The globals and built-ins that a statement reads, its annotations apart."""
    body = statement.body if isinstance(statement, ast.Module) else [statement]
    text = "\n".join(["from __future__ import annotations", *map(ast.unparse, body)])
    names: set[str] = set()
    with warnings.catch_warnings(action="ignore"):
        if sys.version_info >= (3, 12):
            text = ast.unparse(_AsGenerators().visit(ast.parse(text)))
        tables = [symtable.symtable(text, "<source>", "exec")]
    for table in tables:
        tables += [each for each in table.get_children() if each.get_type() != "annotation"]
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names


class _AsGenerators(ast.NodeTransformer):
    """Since Python 3.12, only a generator's variables have a scope of their own in the symbol table."""

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp) -> ast.AST:
        return self.generic_visit(ast.GeneratorExp(node.elt, node.generators))

    visit_SetComp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        entry = ast.Tuple([part for part in (node.key, node.value) if part], ast.Load())
        return self.generic_visit(ast.GeneratorExp(entry, node.generators))


def local_names(statement: ast.AST) -> set[str]:
    nodes = list(ast.walk(statement))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def import_lines(imports: Iterable[tuple[str, str, str]]) -> list[str]:
    """From (module, name or "", the name to bind) to a line for each module."""
    plain = list[str]()
    by_module = dict[str, list[str]]()
    for module, name, bound in sorted(set(imports)):
        alias = (name or module) + ("" if bound == (name or module) else f" as {bound}")
        (by_module.setdefault(module, []) if name else plain).append(alias)
    plain = [each for each in plain if not any(other.startswith(f"{each}.") and " " not in other for other in plain)]
    return [*(f"import {each}" for each in plain), *(f"from {m} import {', '.join(n)}" for m, n in by_module.items())]
