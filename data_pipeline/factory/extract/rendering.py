"""Writing gathered code as one program: the imports, each part after those that it needs, and last the target."""

import ast
from typing import NamedTuple

from codexlab.data_pipeline.factory.extract.constructors import PlainConstructor
from codexlab.data_pipeline.factory.extract.contents import Contents, Dependency, Part, Target
from codexlab.data_pipeline.factory.extract.modules import Import
from codexlab.data_pipeline.factory.extract.pieces import short_docstring
from codexlab.pysource.names import import_lines


class _Block(NamedTuple):
    """Some lines of a class's body."""

    text: str
    stands_apart: bool  # whether a blank line comes between it and its neighbours


def render_program(contents: Contents, target: Target, constructor: PlainConstructor | None) -> str:
    text = "\n".join(_imports(contents))
    previous: Part | None = None
    for part in _load_order(contents, target.top.statement):
        text += "\n" + "\n" * _blank_lines_between(previous, part)
        text += contents.texts[part]
        if isinstance(part, ast.ClassDef):
            is_targets_class = part is target.top.statement
            text += _class_body(contents, part, target.function, constructor if is_targets_class else None)
        previous = part
    return text.lstrip("\n") + "\n"


def _imports(contents: Contents) -> list[str]:
    imports = []
    for name, meaning in contents.meanings.items():
        if isinstance(meaning, Import):
            imports.append((meaning.module, meaning.name, name))
    for module in contents.submodules:
        imports.append((module, "", module))

    lines = import_lines(imports)
    if contents.postpones_annotations:
        lines.insert(0, "from __future__ import annotations")
    return lines


def _blank_lines_between(previous: Part | None, part: Part) -> int:
    """`previous` is None for the part that follows the imports."""
    if isinstance(previous, ast.FunctionDef | ast.ClassDef) or isinstance(part, ast.FunctionDef | ast.ClassDef):
        return 2
    return 1 if previous is None else 0


def _class_body(
    contents: Contents, owner: ast.ClassDef, target: ast.FunctionDef, constructor: PlainConstructor | None
) -> str:
    indent = contents.members_of(owner).indent
    blocks = []
    if docstring := short_docstring(owner, indent):
        blocks.append(_Block(indent + docstring, stands_apart=True))
    if constructor and constructor.attributes:
        blocks.append(_Block(constructor.text(indent), stands_apart=True))
    target_last = sorted(contents.copied_members(owner), key=lambda member: member is target)
    for member in target_last:
        blocks.append(_Block(contents.member_texts[member], stands_apart=isinstance(member, ast.FunctionDef)))
    if not blocks:
        return f"\n{indent}pass"

    text = ""
    previous = None
    for block in blocks:
        if previous and (previous.stands_apart or block.stands_apart):
            text += "\n"
        text += "\n" + block.text
        previous = block
    return text


def _load_order(contents: Contents, last: ast.stmt) -> list[Part]:
    """Return the parts, each after all that it needs as the program loads."""
    dependencies: dict[Part, list[Dependency]] = {}
    for dependency in contents.dependencies:
        dependencies.setdefault(dependency.dependent, []).append(dependency)

    order = []
    visited: set[Part] = {last}

    def place(part: Part) -> None:
        if part in visited:
            return
        visited.add(part)
        for prerequisite in _prerequisites(part, dependencies):
            place(prerequisite)
        order.append(part)

    for part in contents.texts:
        place(part)
    return [*order, last]


def _prerequisites(part: Part, dependencies: dict[Part, list[Dependency]]) -> list[Part]:
    """Return the parts that must be defined before this one.

    `TABLE = build()` runs `build` as the program loads, and so also needs all that `build` refers to.
    """
    prerequisites = [dependency.needed for dependency in dependencies.get(part, []) if dependency.at_load]
    for prerequisite in prerequisites:  # the list grows as more are found
        if isinstance(part, ast.ClassDef) and isinstance(prerequisite, ast.ClassDef):
            continue  # inheriting from a class runs none of its methods
        for dependency in dependencies.get(prerequisite, []):
            if dependency.needed not in prerequisites:
                prerequisites.append(dependency.needed)
    return prerequisites
