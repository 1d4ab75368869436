"""Leaving out of a prompt what its tests turned out not to need.

A draft's header holds whatever a test might want. Once the tests are chosen, all that neither they nor the function
can reach is removed.
"""

import ast
import dataclasses
import io
import re
import tokenize
from collections.abc import Collection

from codexlab.data_pipeline.factory.extract.classes import CONSTRUCTORS, is_field, is_stub
from codexlab.data_pipeline.factory.extract.decorators import decorator_name
from codexlab.data_pipeline.factory.extract.layout import split_program
from codexlab.data_pipeline.factory.extract.modules import bound_names
from codexlab.data_pipeline.factory.records import Program
from codexlab.pysource.functions import opening_line
from codexlab.pysource.syntax import last_function, parse_quietly

_ORDERING_METHODS = ("__lt__", "__le__", "__gt__", "__ge__")


def trim_program(program: Program, test: str, methods_run: Collection[str], most_characters: int) -> Program:
    """Return the program without the code that is unused. `methods_run` names what the test runs, as `Class.method`.

    A prompt that is still too long also loses the methods that only its helpers name, and then its comments and its
    helpers' docstrings.
    """
    program = _remove_unused(program, test, methods_run, follows_helpers=True)
    if len(program.prompt) <= most_characters:
        return program
    program = _remove_unused(program, test, methods_run, follows_helpers=False)
    return _remove_comments_and_docstrings(program)


class _Reachable:
    """Finds the statements and the members that a program's last function and its test can reach.

    With `follows_helpers`, a method is kept if another kept method names it, even if no test runs it.
    """

    def __init__(self, tree: ast.Module, test: str, methods_run: Collection[str], follows_helpers: bool) -> None:
        self._methods_run = methods_run
        self._follows_helpers = follows_helpers
        self._target = last_function(tree)
        class_names = [statement.name for statement in tree.body if isinstance(statement, ast.ClassDef)]
        self._owner_names = {"self", "cls", "super", *class_names}

        self.statements: set[ast.stmt] = set()
        # What those statements and the test use. `annotations` keeps the import from `__future__`.
        self.names = {"annotations", *bound_names(tree.body[-1])}
        self._called_names: set[str] = set()
        self._attributes: set[str] = set()  # of any object
        self._own_attributes: set[str] = set()  # of `self` or of a class

        self._note_uses(parse_quietly(test))
        while True:
            count_before = len(self.statements)
            for statement in tree.body:
                self._visit(statement)
            if len(self.statements) == count_before:
                break

    def _visit(self, statement: ast.stmt) -> None:
        if statement not in self.statements and not self.names.isdisjoint(bound_names(statement)):
            self._keep_statement(statement)
        if isinstance(statement, ast.ClassDef) and statement in self.statements:
            for member in _members(statement):
                if member not in self.statements and self._is_needed(member, statement):
                    self._keep_member(member)

    def _keep_statement(self, statement: ast.stmt) -> None:
        self.statements.add(statement)
        if isinstance(statement, ast.ClassDef):
            for part in [*statement.decorator_list, *statement.bases, *statement.keywords]:
                self._note_uses(part)
        else:
            self._note_uses(statement)

    def _keep_member(self, member: ast.stmt) -> None:
        self.statements.add(member)
        is_helper = isinstance(member, ast.FunctionDef) and member is not self._target
        self._note_uses(member, with_own_attributes=self._follows_helpers or not is_helper)

        # In a class's body, outside its methods, a bare name may be another member.
        in_class_scope = member.decorator_list if isinstance(member, ast.FunctionDef) else [member]
        for part in in_class_scope:
            self._own_attributes.update(node.id for node in ast.walk(part) if isinstance(node, ast.Name))

    def _note_uses(self, tree: ast.AST, with_own_attributes: bool = True) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                self.names.add(node.id)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                self._called_names.add(node.func.id)
            elif isinstance(node, ast.Attribute):
                self._attributes.add(node.attr)
                if with_own_attributes and self._is_self_or_class(node.value):
                    self._own_attributes.add(node.attr)

    def _is_self_or_class(self, expression: ast.expr) -> bool:
        if isinstance(expression, ast.Call):  # as `super()` or `Cart()`
            expression = expression.func
        return isinstance(expression, ast.Name) and expression.id in self._owner_names

    def _is_needed(self, member: ast.stmt, owner: ast.ClassDef) -> bool:
        if member is self._target:
            return True
        if isinstance(member, ast.FunctionDef):
            return not is_stub(member) and self._is_method_needed(member.name, owner)

        value = getattr(member, "value", None)
        is_alias_of_method_run = isinstance(value, ast.Name) and f"{owner.name}.{value.id}" in self._methods_run
        is_named = any(name in self._attributes or name in self.names for name in bound_names(member))
        return is_alias_of_method_run or is_named or is_field(member, owner)

    def _is_method_needed(self, name: str, owner: ast.ClassDef) -> bool:
        if f"{owner.name}.{name}" in self._methods_run or name in self._own_attributes:
            return True
        if name in CONSTRUCTORS:
            return owner.name in self._called_names
        return name in _ORDERING_METHODS and "total_ordering" in map(decorator_name, owner.decorator_list)


class _Lines:
    """A text from which lines are removed, while the others keep the numbers that the syntax tree knows them by."""

    def __init__(self, text: str) -> None:
        self._lines: list[str | None] = list(text.split("\n"))

    def replace(self, number: int, line: str | None) -> None:
        self._lines[number - 1] = line

    def remove(self, statement: ast.stmt) -> None:
        """A function or a class takes the blank lines above it along."""
        start = opening_line(statement) - 1
        end = statement.end_lineno or 0
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            while start > 0 and self._lines[start - 1] == "":
                start -= 1
        self._lines[start:end] = [None] * (end - start)

    def text(self) -> str:
        return "\n".join(line for line in self._lines if line is not None)


def _members(owner: ast.ClassDef) -> list[ast.stmt]:
    return [statement for statement in owner.body if not isinstance(statement, ast.Expr | ast.Pass)]


def _remove_unused(program: Program, test: str, methods_run: Collection[str], follows_helpers: bool) -> Program:
    tree = parse_quietly(program.text)
    reachable = _Reachable(tree, test, methods_run, follows_helpers)
    lines = _Lines(program.text)
    for statement in tree.body:
        if statement not in reachable.statements:
            lines.remove(statement)
        elif isinstance(statement, ast.ImportFrom):
            statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in reachable.names]
            lines.replace(statement.lineno, ast.unparse(statement))
        elif isinstance(statement, ast.ClassDef):
            unused = [member for member in _members(statement) if member not in reachable.statements]
            for member in unused:
                lines.remove(member)
            if unused == statement.body:
                lines.replace(unused[0].lineno, " " * unused[0].col_offset + "pass")

    text = lines.text().lstrip("\n")
    text = re.sub(r"(?m)^(class .*:\n)\n+", r"\1", text)  # no blank line opens a class's body
    return split_program(text)


def _remove_comments_and_docstrings(program: Program) -> Program:
    """Remove from the header its functions' docstrings, and the comments that have a line to themselves."""
    tree = parse_quietly(program.text)
    target = last_function(tree)
    assert target
    lines = _Lines(program.signature)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno < target.lineno and _has_removable_docstring(node):
            lines.remove(node.body[0])

    last_signature_line = program.signature.count("\n")
    for token in tokenize.generate_tokens(io.StringIO(program.text).readline):
        line_number = token.start[0]
        is_comment_line = token.type == tokenize.COMMENT and token.line.lstrip().startswith("#")
        if is_comment_line and line_number <= last_signature_line:
            lines.replace(line_number, None)
    return dataclasses.replace(program, signature=lines.text())


def _has_removable_docstring(function: ast.FunctionDef) -> bool:
    """Return whether the function has a docstring on lines of its own, and other statements too."""
    if not ast.get_docstring(function) or len(function.body) < 2:
        return False
    docstring, next_statement = function.body[:2]
    return function.lineno < docstring.lineno and (docstring.end_lineno or 0) < next_statement.lineno
