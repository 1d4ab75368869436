"""What a header is for, and what it holds so far. `header.py` explains the idea."""

import ast
import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from codexlab.data_pipeline.factory.extract.classes import Members, read_members
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Meaning
from codexlab.problems.candidate import Unsuitable

# How a method's class is copied. A function's form is always "whole".
#   whole  with its own constructor
#   plain  with a constructor that only stores the attributes that the method uses
#   bare   as "plain", and without its bases and decorators
Form = Literal["whole", "plain", "bare"]

Part = ast.stmt | str  # of a program: a top-level statement, or the name of a constant whose value was recorded


@dataclasses.dataclass(frozen=True)
class Target:
    """The function or the method that is to become a problem."""

    function: ast.FunctionDef
    top: Definition  # the top-level definition that holds it: the function itself, or the method's class
    form: Form = "whole"


class Member(NamedTuple):
    """A name that is looked up on a class. A base may be what defines it, or nothing may."""

    owner: ast.ClassDef
    name: str


class Dependency(NamedTuple):
    dependent: ast.stmt  # a top-level statement; a class also stands for its members
    needed: Part
    at_load: bool  # whether it is needed as the program loads, and not only when something is called


@dataclasses.dataclass
class Contents:
    """The code that has been gathered for one program.

    Attributes:
        meanings: What each global name of the program stands for. None is a built-in.
        submodules: The modules that need a dotted import, such as `os.path`.
        names: The name of each top-level statement, which is set before the statement's own needs are gathered.
        texts: The text of each part, which is set after its needs are gathered. A class's is without its body.
        dependencies: Which part needs which, so that the parts can be put in order.
        classes: The module of each top-level class.
        member_texts: The text of each statement that has been copied from a class's body.
        required_members: The members that the code cannot do without.
        handled_members: The required members that have been looked up.
        attributes: The name of every attribute that the code uses, on any object.
        annotated_classes: The classes that the target's or a constructor's annotations name.
        characters: About how long the code is, without its docstrings and comments.
        postpones_annotations: Whether the program needs `from __future__ import annotations`.
    """

    meanings: dict[str, Meaning | None] = dataclasses.field(default_factory=dict)
    submodules: set[str] = dataclasses.field(default_factory=set)
    names: dict[ast.stmt, str] = dataclasses.field(default_factory=dict)
    texts: dict[Part, str] = dataclasses.field(default_factory=dict)
    dependencies: list[Dependency] = dataclasses.field(default_factory=list)
    classes: dict[ast.ClassDef, Module] = dataclasses.field(default_factory=dict)
    member_texts: dict[ast.stmt, str] = dataclasses.field(default_factory=dict)
    required_members: set[Member] = dataclasses.field(default_factory=set)
    handled_members: set[Member] = dataclasses.field(default_factory=set)
    attributes: set[str] = dataclasses.field(default_factory=set)
    annotated_classes: list[Definition] = dataclasses.field(default_factory=list)
    characters: int = 0
    postpones_annotations: bool = False

    @contextlib.contextmanager
    def rollback_if_unsuitable(self) -> Iterator[None]:
        """If the block raises Unsuitable, undo all that it added, and continue after the block."""
        snapshot = self._snapshot()
        try:
            yield
        except Unsuitable:
            vars(self).update(snapshot)

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[None]:
        """Undo all that the block adds, however it ends."""
        snapshot = self._snapshot()
        try:
            yield
        finally:
            vars(self).update(snapshot)

    def _snapshot(self) -> dict[str, object]:
        return {field: copy.copy(value) for field, value in vars(self).items()}

    def require_members(self, owner: ast.ClassDef, names: Iterable[str]) -> None:
        for name in names:
            self.required_members.add(Member(owner, name))

    def members_of(self, owner: ast.ClassDef) -> Members:
        """Return all the members that the class has in its module, whether or not they have been copied."""
        first_line = self.classes[owner].lines[owner.body[0].lineno - 1]
        return read_members(owner, first_line)

    def copied_members(self, owner: ast.ClassDef) -> list[ast.stmt]:
        return [statement for statement in owner.body if statement in self.member_texts]

    def bases_of(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """Return the program's classes that this class needs as it loads, which are taken to be its bases."""
        bases = []
        for dependent, needed, at_load in self.dependencies:
            if dependent is owner and at_load and isinstance(needed, ast.ClassDef) and needed in self.classes:
                bases.append(needed)
        return bases

    def class_and_ancestors(self, statement: ast.stmt) -> list[ast.ClassDef]:
        """Return a class and all the program's classes above it, the nearest first. A function has none."""
        if not isinstance(statement, ast.ClassDef):
            return []
        family = [statement]
        for owner in family:  # the list grows as bases are found
            family += [base for base in self.bases_of(owner) if base not in family]
        return family
