"""Leaving out of a prompt what its tests turned out not to need."""

import ast
import dataclasses
import io
import re
import tokenize
from collections.abc import Collection, Iterable

from codexlab.data_pipeline.factory.extract.classes import CONSTRUCTORS, is_field, is_stub
from codexlab.data_pipeline.factory.extract.layout import split
from codexlab.data_pipeline.factory.extract.names import bound_names
from codexlab.data_pipeline.factory.extract.pieces import decorator_name
from codexlab.data_pipeline.factory.records import Program
from codexlab.pysource.functions import opening_line
from codexlab.pysource.syntax import last_function, parse_quietly

_ORDERING = ("__lt__", "__le__", "__gt__", "__ge__")


def trimmed(lifted: Program, test: str, ran: Collection[str], most_characters: int) -> Program:
    """`ran` holds the qualified names of the methods that the tests run.

    A prompt that is still too long also loses the methods that only its helpers name, and its helpers' remarks.
    """
    lifted = _without_unused(lifted, test, ran, follows_helpers=True)
    if len(lifted.prompt) <= most_characters:
        return lifted
    return _without_remarks(_without_unused(lifted, test, ran, follows_helpers=False))


class _Needed:
    """The statements and the members that the last function and the tests can reach."""

    def __init__(self, tree: ast.Module, test: str, ran: Collection[str], follows_helpers: bool) -> None:
        self._ran = ran
        self._follows_helpers = follows_helpers
        self._target = last_function(tree)
        self._owners = {"self", "cls", "super", *(each.name for each in tree.body if isinstance(each, ast.ClassDef))}
        self._attributes: set[str] = set()
        self._own_attributes: set[str] = set()  # of `self` or of a class
        self._called: set[str] = set()
        self.names = {"annotations", *bound_names(tree.body[-1])}
        self.kept: set[ast.stmt] = set()
        self._note([parse_quietly(test)])
        size = -1
        while size < len(self.kept):
            size = len(self.kept)
            for statement in tree.body:
                self._visit(statement)

    def _visit(self, statement: ast.stmt) -> None:
        if statement not in self.kept and not self.names.isdisjoint(bound_names(statement)):
            self.kept.add(statement)
            if isinstance(statement, ast.ClassDef):
                self._note([*statement.decorator_list, *statement.bases, *statement.keywords])
            else:
                self._note([statement])
        if isinstance(statement, ast.ClassDef) and statement in self.kept:
            for member in _members(statement):
                if member not in self.kept and (member is self._target or self._is_needed(member, statement)):
                    self._keep(member)

    def _keep(self, member: ast.stmt) -> None:
        self.kept.add(member)
        is_helper = isinstance(member, ast.FunctionDef) and member is not self._target
        self._note([member], is_followed=self._follows_helpers or not is_helper)
        # In a class's body, a bare name may be another member.
        early = member.decorator_list if isinstance(member, ast.FunctionDef) else [member]
        self._own_attributes.update(node.id for each in early for node in ast.walk(each) if isinstance(node, ast.Name))

    def _note(self, roots: Iterable[ast.AST], is_followed: bool = True) -> None:
        for node in (node for root in roots for node in ast.walk(root)):
            match node:
                case ast.Name(id=name):
                    self.names.add(name)
                case ast.Call(func=ast.Name(id=name)):
                    self._called.add(name)
                case ast.Attribute(value=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))) if (
                    name in self._owners and is_followed
                ):
                    self._own_attributes.add(node.attr)
            if isinstance(node, ast.Attribute):
                self._attributes.add(node.attr)

    def _is_needed(self, member: ast.stmt, owner: ast.ClassDef) -> bool:
        if not isinstance(member, ast.FunctionDef):
            value = getattr(member, "value", None)
            is_alias = isinstance(value, ast.Name) and f"{owner.name}.{value.id}" in self._ran
            is_named = not (self._attributes | self.names).isdisjoint(bound_names(member))
            return is_alias or is_named or is_field(member, owner)
        reasons = [
            f"{owner.name}.{member.name}" in self._ran,
            member.name in self._own_attributes,
            member.name in CONSTRUCTORS and owner.name in self._called,
            member.name in _ORDERING and "total_ordering" in map(decorator_name, owner.decorator_list),
        ]
        return any(reasons) and not is_stub(member)


def _members(owner: ast.ClassDef) -> list[ast.stmt]:
    return [each for each in owner.body if not isinstance(each, ast.Expr | ast.Pass)]


def _without_unused(lifted: Program, test: str, ran: Collection[str], follows_helpers: bool) -> Program:
    tree = parse_quietly(lifted.text)
    needed = _Needed(tree, test, ran, follows_helpers)
    lines: list[str | None] = list(lifted.text.split("\n"))
    for statement in tree.body:
        if statement not in needed.kept:
            _remove(statement, lines)
        elif isinstance(statement, ast.ImportFrom):
            statement.names = [each for each in statement.names if (each.asname or each.name) in needed.names]
            lines[statement.lineno - 1] = ast.unparse(statement)
        elif isinstance(statement, ast.ClassDef):
            unused = [each for each in _members(statement) if each not in needed.kept]
            for member in unused:
                _remove(member, lines)
            if unused == statement.body:
                lines[unused[0].lineno - 1] = " " * unused[0].col_offset + "pass"
    text = "\n".join(each for each in lines if each is not None).lstrip("\n")
    return split(re.sub(r"(?m)^(class .*:\n)\n+", r"\1", text))


def _remove(statement: ast.stmt, lines: list[str | None]) -> None:
    """A definition takes the blank lines before it along."""
    start = opening_line(statement) - 1
    end = statement.end_lineno or 0
    while start and lines[start - 1] == "" and isinstance(statement, ast.FunctionDef | ast.ClassDef):
        start -= 1
    lines[start:end] = [None] * (end - start)


def _without_remarks(lifted: Program) -> Program:
    tree = parse_quietly(lifted.text)
    target = last_function(tree)
    assert target
    lines: list[str | None] = list(lifted.signature.split("\n"))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno < target.lineno and ast.get_docstring(node):
            docstring, *rest = node.body
            if rest and node.lineno < docstring.lineno <= (docstring.end_lineno or 0) < rest[0].lineno:
                _remove(docstring, lines)
    for token in tokenize.generate_tokens(io.StringIO(lifted.text).readline):
        if token.type == tokenize.COMMENT and token.line.lstrip().startswith("#") and token.start[0] < len(lines):
            lines[token.start[0] - 1] = None
    return dataclasses.replace(lifted, signature="\n".join(each for each in lines if each is not None))
