"""Keeps what a sample adds to its module from clashing with the parts of the file that it could not see."""

import ast
import re

from ....pysource.functions import Definition
from ....pysource.names import name_bound_by
from ....pysource.syntax import names_bound_by

_SUFFIX = "_of_sample"


def rename_clashes(sample: ast.Module, module: ast.Module, prompt: str, outline: ast.Module) -> None:
    """Rename the sample's helpers whose names the file has but the prompt lacks, and imports that would replace one."""
    taken: set[str] = set()
    for statement in module.body:
        taken.update(names_bound_by(statement))
    hidden = taken - set(re.findall(r"\w+", prompt))
    real_imports = set(map(_imported, _imports_in(module) + _imports_in(outline)))

    clashes: set[str] = set()
    for statement in sample.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            clashes |= hidden.intersection(names_bound_by(statement))
    for statement, alias in _imports_in(sample):
        name = name_bound_by(alias)
        # The file's own import keeps its name, under which a test may patch it. `import a.b` can have no other.
        if _imported((statement, alias)) in real_imports or (not alias.asname and "." in alias.name):
            clashes.discard(name)
        elif name in taken and name != "*" and statement in sample.body:
            clashes.add(name)
    if clashes:
        _rename(sample, clashes)


def _imports_in(tree: ast.Module) -> list[tuple[ast.stmt, ast.alias]]:
    imports: list[tuple[ast.stmt, ast.alias]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports += [(node, alias) for alias in node.names]
    return imports


def _imported(entry: tuple[ast.stmt, ast.alias]) -> tuple[type, str, str]:
    """The module is left out, since one thing can be imported from several, and by a relative or an absolute name."""
    statement, alias = entry
    return type(statement), alias.name, name_bound_by(alias)


def _rename(node: ast.AST, names: set[str], is_member: bool = False) -> None:
    if isinstance(node, ast.Name) and node.id in names:
        if not (is_member and isinstance(node.ctx, ast.Store)):
            node.id += _SUFFIX
    elif isinstance(node, ast.alias) and name_bound_by(node) in names:
        node.asname = name_bound_by(node) + _SUFFIX
    elif isinstance(node, ast.Global | ast.Nonlocal):
        node.names = [name + _SUFFIX if name in names else name for name in node.names]
    elif isinstance(node, Definition | ast.ClassDef | ast.ExceptHandler) and node.name in names and not is_member:
        node.name = f"{node.name}{_SUFFIX}"

    if isinstance(node, Definition | ast.Lambda):
        names = names - {inner.arg for inner in ast.walk(node.args) if isinstance(inner, ast.arg)}
        is_member = False
    for child in ast.iter_child_nodes(node):
        _rename(child, names, is_member or isinstance(node, ast.ClassDef))


def quote_postponed_annotations(sample: ast.Module, module: ast.Module, outline: ast.Module) -> None:
    """Do what the sample's `from __future__ import annotations` would, but not to the rest of the file."""
    if not _postpones_annotations(sample) or _postpones_annotations(module) or _postpones_annotations(outline):
        return
    for node in list(ast.walk(sample)):
        field = "returns" if isinstance(node, Definition) else "annotation"
        if annotation := getattr(node, field, None):
            setattr(node, field, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))


def _postpones_annotations(tree: ast.Module) -> bool:
    futures = [alias.name for statement, alias in _imports_in(tree) if getattr(statement, "module", "") == "__future__"]
    return "annotations" in futures
