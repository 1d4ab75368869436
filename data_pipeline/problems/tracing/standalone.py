"""Lifting a function out of its package, with just the imports, constants and helpers that it needs."""

import ast
import contextlib
import copy
import dataclasses
import inspect
import itertools
import re
import textwrap
import typing

from codexlab.data_pipeline.problems.tracing.names import (
    Definition,
    Meaning,
    Module,
    Names,
    OtherModule,
    Standard,
    Value,
    bound_names,
)
from codexlab.data_pipeline.problems.tracing.purity import Unsuitable, require_pure
from codexlab.problems.functions import opening_line
from codexlab.problems.problem import PAPER_STOPS, parse_quietly
from codexlab.problems.syntax import annotations, global_names, import_lines, local_names

_Edit = tuple[ast.expr, str]
_CACHES = re.compile(r"(\w+\.)?(lru_)?cache(\(.*\))?")


@dataclasses.dataclass(frozen=True)
class Lifted:
    """The program is these three in a row."""

    signature: str  # with the header
    docstring: str  # its lines as they stand; empty if there is none
    body: str


def lift(names: Names, module_name: str, name: str, line: int, most_characters: int) -> Lifted:
    module = names.module(module_name)
    function = module.defined_at(name, line)
    if not isinstance(function, ast.FunctionDef):
        raise Unsuitable("unusual_layout")
    if not all(_changes_no_result(names, module, each) for each in function.decorator_list):
        raise Unsuitable("decorated")  # its docstring may describe what the decorator adds
    header = _Header(names, Definition(module, function, name), most_characters)
    text = header.program()
    program = parse_quietly(text)
    require_pure(program, header.global_names())
    return _split(text, program.body[-1])


def _changes_no_result(names: Names, module: Module, decorator: ast.expr) -> bool:
    """A cache, or a decorator that only marks or registers its function."""
    if _CACHES.fullmatch(ast.unparse(decorator)):
        return True
    with contextlib.suppress(Unsuitable):
        meaning = names.resolve(module, decorator.id) if isinstance(decorator, ast.Name) else None
        if isinstance(meaning, Definition) and isinstance(marker := meaning.statement, ast.FunctionDef):
            returned = {ast.unparse(node) for node in ast.walk(marker) if isinstance(node, ast.Return)}
            stored = local_names(ast.Module(marker.body, []))
            return any(returned == {f"return {each.arg}"} and each.arg not in stored for each in marker.args.args[:1])
    return False


def _split(text: str, function: ast.stmt) -> Lifted:
    assert isinstance(function, ast.FunctionDef)
    lines = text.split("\n")
    first = function.body[0]
    start = opening_line(first) - 1
    end = start if ast.get_docstring(function) is None else first.end_lineno or 0
    # A comment in the first column would be one of the paper's stops.
    lines[end:] = [re.sub("^#", lines[start][: first.col_offset] + "#", line) for line in lines[end:]]
    body = "\n".join(lines[end:]).lstrip("\n")
    shares_a_line = lines[first.lineno - 1][: first.col_offset].strip() or (end > start and len(function.body) < 2)
    if shares_a_line or function.body[end > start].lineno == end or any(stop in "\n" + body for stop in PAPER_STOPS):
        raise Unsuitable("unusual_layout")
    while end == start and lines[start - 1].strip()[:1] in ("", "#"):  # a comment before the first statement
        start = end = start - 1
        body = "\n".join(lines[end:]).lstrip("\n")
    return Lifted("\n".join(lines[:start]) + "\n", "".join(each + "\n" for each in lines[start:end]), body)


class _Header:
    """Gathers definitions from several modules into one namespace, renaming those that clash."""

    def __init__(self, names: Names, function: Definition, most_characters: int) -> None:
        self._names = names
        self._function = function
        self._characters = 0  # of code; docstrings may yet be cut
        self._most_characters = most_characters
        self._meanings: dict[str, Meaning | None] = {function.name: function}
        self._submodules: set[str] = set()
        self._texts: dict[ast.stmt | str, str] = {}  # each after those that it needs
        self._started: set[ast.stmt] = set()
        self._postpones_annotations = False

    def global_names(self) -> set[str]:
        return set(self._meanings)

    def program(self) -> str:
        self._add(self._function, self._function.name)
        imports = [(each.module, each.name, name) for name, each in self._meanings.items() if type(each) is Standard]
        imports += [(module, "", module) for module in self._submodules]
        future = ["from __future__ import annotations"] if self._postpones_annotations else []
        text = "\n".join([*future, *import_lines(imports)])
        newlines_before_constant = 2
        for key, part in self._texts.items():
            is_constant = not isinstance(key, ast.FunctionDef | ast.ClassDef)
            text += "\n" * (newlines_before_constant if is_constant else 3) + part
            newlines_before_constant = 1 if is_constant else 3
        return text.lstrip("\n") + "\n"

    def _add(self, definition: Definition, name: str) -> None:
        module = definition.module
        statement = definition.statement
        if statement in self._started:
            return
        self._started.add(statement)
        self._characters += sum(map(len, module.lines[statement.lineno - 1 : statement.end_lineno]))
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            self._characters -= len(ast.get_docstring(statement, clean=False) or "")
        if self._characters > self._most_characters:
            raise Unsuitable("too_long")
        is_target = definition == self._function
        parts = list(ast.iter_child_nodes(statement))
        decorators = statement.decorator_list if isinstance(statement, ast.FunctionDef) else []
        is_bare = all(_changes_no_result(self._names, module, each) for each in decorators) and (
            is_target or not any(_CACHES.fullmatch(ast.unparse(each)) for each in decorators)  # a helper may need one
        )
        parts = [part for part in parts if not (is_bare and part in decorators)]
        used = global_names(statement)
        own = local_names(statement)
        hints = set(annotations(statement))
        edits = [edit for part in parts for edit in self._edits(module, part, used, own, hints)]
        for hinted in sorted({node.id for each in hints for node in ast.walk(each) if isinstance(node, ast.Name)}):
            self._annotate(module, hinted)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for other in set(bound_names(statement)) - {definition.name}:
                if self._meanings.setdefault(other, beside := Definition(module, statement, other)) != beside:
                    raise Unsuitable("name_clash", other)
            edits += [(node, name) for node in parts if isinstance(node, ast.Name) and node.id == definition.name]
        text = _edited(
            module, statement, edits + ([] if is_target else _short_docstrings(statement)), bool(decorators) and is_bare
        )
        self._texts[statement] = re.sub(rf"^(def|class) +{definition.name}\b", rf"\1 {name}", text, count=1, flags=re.M)

    def _edits(self, module: Module, node: ast.AST, used: set[str], own: set[str], hints: set[ast.expr]) -> list[_Edit]:
        if node in hints:
            return []
        chain = [node]
        while isinstance(chain[0], ast.Attribute):
            chain.insert(0, chain[0].value)
        root, *attributes = chain
        if not (isinstance(root, ast.Name) and root.id in used and isinstance(root.ctx, ast.Load)):
            children = ast.iter_child_nodes(node)
            return [edit for child in children for edit in self._edits(module, child, used, own, hints)]
        meaning = self._names.resolve(module, root.id)
        wishes = [root.id]
        replaced = root
        while isinstance(meaning, OtherModule):
            step = attributes.pop(0) if attributes else None
            if not isinstance(step, ast.Attribute):
                raise Unsuitable("needs_other_modules", meaning.name)
            wishes = [each for each in (step.attr, f"{meaning.name.rpartition('.')[2]}_{step.attr}") if each not in own]
            meaning, replaced = self._names.attribute(meaning.name, step.attr), step  # type: ignore[assignment]
        name = self._name(meaning, wishes)
        return [] if replaced is root and name == root.id else [(replaced, name)]

    def _name(self, meaning: Meaning | None, wishes: list[str]) -> str:
        if isinstance(meaning, Standard) and meaning.binds_package:
            self._submodules.add(meaning.module)
            meaning = Standard(meaning.module.partition(".")[0])
        known = (name for name, each in self._meanings.items() if each == meaning and isinstance(each, Definition))
        numbered = (f"{wishes[-1]}_{number}" for number in range(2, 9) if meaning and wishes)
        for name in itertools.chain(known, wishes, numbered):
            if self._meanings.setdefault(name, meaning) == meaning:
                if isinstance(meaning, Definition):
                    self._add(meaning, name)
                elif isinstance(meaning, Value):
                    self._texts[name] = f"{name} = {meaning.text}"
                return name
        raise Unsuitable("name_clash", "".join(wishes[:1]))

    def _annotate(self, module: Module, name: str) -> None:
        """Annotations bring standard imports and aliases with them, but no classes."""
        before = {key: copy.copy(value) for key, value in vars(self).items() if isinstance(value, dict | set | int)}
        with contextlib.suppress(Unsuitable):
            imports = module.bindings.get(name, [])
            is_typing = hasattr(typing, name) and any(getattr(e, "module", "") == "typing_extensions" for e in imports)
            meaning = Standard("typing", name) if is_typing else self._names.resolve(module, name)
            is_alias = isinstance(meaning, Definition) and isinstance(meaning.statement, ast.Assign | ast.AnnAssign)
            if (meaning is None or is_alias or isinstance(meaning, Standard)) and self._name(meaning, [name]) == name:
                return
        vars(self).update(before, _postpones_annotations=True)


def _short_docstrings(statement: ast.stmt) -> list[_Edit]:
    """A helper keeps only the first paragraph of its docstring."""
    edits = []
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and isinstance(first := node.body[0], ast.Expr):
            summary, *rest = inspect.cleandoc(ast.get_docstring(node) or "").split("\n\n")
            if rest and not re.search(r'\\|"""|"$', summary):
                edits.append((first.value, f'"""{textwrap.indent(summary, " " * first.col_offset).strip()}"""'))
    return edits


def _edited(module: Module, statement: ast.stmt, edits: list[_Edit], is_undecorated: bool) -> str:
    first = statement.lineno if is_undecorated else opening_line(statement)
    lines = module.lines[first - 1 : statement.end_lineno]
    starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
    text = b"\n".join(lines)
    for node, new in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        assert node.end_lineno and node.end_col_offset is not None
        start = starts[node.lineno - first] + node.col_offset
        end = starts[node.end_lineno - first] + node.end_col_offset
        text = text[:start] + new.encode(errors="replace") + text[end:]
    return re.sub(rf"^[ \t]{{{statement.col_offset}}}", "", text.decode(errors="replace"), flags=re.M)
