"""The names that code reads and binds, and the import statements that supply them."""

import ast
import symtable
import sys
import warnings
from collections.abc import Iterable, Iterator


def annotations(statement: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(statement):
        yield from filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)])


def global_names(statement: ast.AST) -> set[str]:
    """Return the globals and built-ins that a statement reads, apart from those in its annotations."""
    body = statement.body if isinstance(statement, ast.Module) else [statement]
    text = "\n".join(["from __future__ import annotations", *map(ast.unparse, body)])
    names: set[str] = set()
    with warnings.catch_warnings(action="ignore"):
        if sys.version_info >= (3, 12):
            text = ast.unparse(_AsGenerators().visit(ast.parse(text)))
        tables = [symtable.symtable(text, "<source>", "exec")]
    for table in tables:  # the list grows as nested scopes are found
        tables += [child for child in table.get_children() if child.get_type() != "annotation"]
        for symbol in table.get_symbols():
            if symbol.is_global() and symbol.is_referenced():
                names.add(symbol.get_name())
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
    """Return every variable and parameter that is bound anywhere in the statement."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    return names


def name_bound_by(alias: ast.alias) -> str:
    """Return the name that one part of an import statement binds. `import os.path` binds `os`."""
    return alias.asname or alias.name.partition(".")[0]


def imported_names(tree: ast.AST) -> dict[str, str]:
    """Return what each imported name stands for. `from os import getcwd as here` gives {"here": "os.getcwd"}."""
    dotted_names = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            bound_name = name_bound_by(alias)
            dotted_names[bound_name] = prefix + (alias.name if alias.asname else bound_name)
    return dotted_names


def import_lines(imports: Iterable[tuple[str, str, str]]) -> list[str]:
    """Return one sorted line for each module. An import is (module, name in it or "", the name to bind)."""
    modules: list[str] = []
    names_by_module: dict[str, list[str]] = {}
    for module, name, bound in sorted(set(imports)):
        alias = name or module
        if bound != alias:
            alias += f" as {bound}"
        if name:
            names_by_module.setdefault(module, []).append(alias)
        else:
            modules.append(alias)

    lines = []
    for module in modules:
        # `import os.path` also binds `os`.
        is_implied = any(other.startswith(f"{module}.") and " as " not in other for other in modules)
        if not is_implied:
            lines.append(f"import {module}")
    for module, names in names_by_module.items():
        lines.append(f"from {module} import {', '.join(names)}")
    return lines
