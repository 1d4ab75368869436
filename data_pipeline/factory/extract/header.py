"""Gathering what a function needs, from any of its package's modules, into one namespace."""

import ast
import contextlib
import copy
import dataclasses
import itertools
import re
import typing
from collections.abc import Iterable, Iterator

from codexlab.data_pipeline.factory.extract import classes
from codexlab.data_pipeline.factory.extract.constructors import PlainConstructor
from codexlab.data_pipeline.factory.extract.names import (
    Definition,
    Meaning,
    Module,
    Names,
    Standard,
    Value,
    bound_names,
)
from codexlab.data_pipeline.factory.extract.pieces import Edit, Piece, blaming, piece_of, short_docstrings, summary_of
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.names import import_lines

# A class comes with its own constructor; with a plain one; or with a plain one, and without its bases and decorators.
Form = typing.Literal["whole", "plain", "bare"]
_SPARE_ROOM = 1.5  # for what the tests may turn out not to need


@dataclasses.dataclass
class _Gathered:
    meanings: dict[str, Meaning | None]
    submodules: set[str] = dataclasses.field(default_factory=set)
    names: dict[ast.stmt, str] = dataclasses.field(default_factory=dict)  # of top-level statements, from their start
    texts: dict[ast.stmt | str, str] = dataclasses.field(default_factory=dict)  # each after those that it needs
    owners: dict[ast.ClassDef, Module] = dataclasses.field(default_factory=dict)
    members: dict[ast.stmt, str] = dataclasses.field(default_factory=dict)
    required: set[tuple[ast.ClassDef, str]] = dataclasses.field(default_factory=set)
    completed: set[tuple[ast.ClassDef, str]] = dataclasses.field(default_factory=set)
    needs: list[tuple[ast.stmt, ast.stmt | str, bool]] = dataclasses.field(default_factory=list)  # and if at once
    attributes: set[str] = dataclasses.field(default_factory=set)
    hinted: list[Definition] = dataclasses.field(default_factory=list)  # classes that annotations name
    characters: int = 0
    postpones_annotations: bool = False


class Header:
    """Names that clash are changed. `top` is the function, or the class of which `target` is a method."""

    def __init__(
        self, names: Names, top: Definition, target: ast.FunctionDef, most_characters: int, form: Form
    ) -> None:
        self._form = form
        self.constructor: PlainConstructor | None = None
        self._names = names
        self._top = top
        self._target = target
        self._most_characters = most_characters
        self._has = _Gathered({top.name: top})
        self._add(top, top.name)
        if isinstance(owner := top.statement, ast.ClassDef):
            self._add_member(owner, target)
            marks = {getattr(each, "id", "") for each in target.decorator_list}
            if form == "whole" and not marks & {"staticmethod", "classmethod"}:
                self._has.required |= {(owner, name) for name in classes.CONSTRUCTORS}
        self._complete()
        if form != "whole":
            self.constructor = self._plain_constructor()
        self._most_characters = int(_SPARE_ROOM * most_characters)

    def offer(self, definition: Definition) -> str | None:
        """Add something that a test may want, if it can be lifted, and return its name."""
        with self._if_possible():
            name = self._name(definition, [definition.name])
            self._complete()
            return name
        return None

    def offer_members(self, wanted: Iterable[str]) -> None:
        """Those, any that the code names on some object, and the classes in annotations."""
        self._has.attributes.update(wanted)
        seen: set[object] = set()
        while waiting := [each for each in self._optional() if each not in seen]:
            for each in waiting:
                seen.add(each)
                self.offer(each) if isinstance(each, Definition) else self._offer_member(*each)

    def members(self, owner: ast.ClassDef) -> classes.Members:
        return classes.members_of(owner, self._has.owners[owner].lines[owner.body[0].lineno - 1])

    def docstrings(self) -> dict[str, str]:
        """In full, by qualified name: those of the classes and of their methods."""
        found = {}
        for owner in self._has.owners:
            methods = (each for each in owner.body if isinstance(each, ast.FunctionDef) and each in self._has.members)
            found[self._has.names[owner]] = ast.get_docstring(owner) or ""
            found |= {f"{self._has.names[owner]}.{each.name}": ast.get_docstring(each) or "" for each in methods}
        return {name: text for name, text in found.items() if text}

    def modules(self) -> list[Module]:
        """Those that it has taken code from, the function's own first."""
        definitions = (meaning for meaning in self._has.meanings.values() if isinstance(meaning, Definition))
        return list(dict.fromkeys(definition.module for definition in definitions))

    def program(self) -> str:
        has = self._has
        imports = [(each.module, each.name, name) for name, each in has.meanings.items() if type(each) is Standard]
        imports += [(module, "", module) for module in has.submodules]
        future = ["from __future__ import annotations"] if has.postpones_annotations else []
        text = "\n".join([*future, *import_lines(imports)])
        newlines_before_constant = 2
        for key in self._in_order():
            is_constant = not isinstance(key, ast.FunctionDef | ast.ClassDef)
            part = self._class_text(key) if isinstance(key, ast.ClassDef) else has.texts[key]
            text += "\n" * (newlines_before_constant if is_constant else 3) + part
            newlines_before_constant = 1 if is_constant else 3
        return text.lstrip("\n") + "\n"

    def _family(self) -> list[ast.ClassDef]:
        family = [each for each in self._has.owners if each is self._top.statement]
        for each in family:
            family += [base for base in self._bases(each) if base not in family]
        return family

    def _plain_constructor(self) -> PlainConstructor:
        family = self._family()
        methods = [each for owner in family for each in owner.body if each in self._has.members]
        nodes = [node for each in methods if not classes.is_abstract(each) for node in ast.walk(each)]
        own = [each for each in nodes if isinstance(each, ast.Attribute) and getattr(each.value, "id", "") == "self"]
        missing = {each.attr for each in own} - {name for each in methods for name in bound_names(each)} - {"__class__"}
        called = {each.func for each in nodes if isinstance(each, ast.Call)}
        if lacking := [
            each.attr for each in own if each.attr in missing and (each in called or classes.is_special(each.attr))
        ]:
            raise Unsuitable("needs_other_modules", f"self.{lacking[0]}")
        if self._form == "bare" and any(getattr(each, "id", "") == "super" for each in nodes):
            raise Unsuitable("needs_other_modules", "super()")
        return PlainConstructor(self._top.name, family, missing)

    def _class_text(self, owner: ast.ClassDef) -> str:
        indent = self.members(owner).indent
        kept = sorted((each for each in owner.body if each in self._has.members), key=lambda each: each is self._target)
        text = self._has.texts[owner]
        gap = ""
        if summary := summary_of(owner, indent):
            text += f"\n{indent}{summary}"
            gap = "\n"
        if is_made := owner is self._top.statement and self.constructor and self.constructor.stored:
            text += f"\n{gap}{self.constructor.text(indent)}"
            gap = "\n"
        for number, member in enumerate(kept, start=bool(is_made)):
            is_method = isinstance(member, ast.FunctionDef)
            text += "\n" + ("\n" if is_method and number else gap) + self._has.members[member]
            gap = "\n" if is_method else ""
        return text if kept or summary else f"{text}\n{indent}pass"

    def _in_order(self) -> list[ast.stmt | str]:
        """Each after what it needs at once. What is called at once needs all that it refers to."""
        needs: dict[object, list[tuple[ast.stmt | str, bool]]] = {}
        for statement, needed, is_early in self._has.needs:
            needs.setdefault(statement, []).append((needed, is_early))
        order: list[ast.stmt | str] = []
        started: set[object] = {self._top.statement}

        def place(key: ast.stmt | str) -> None:
            if key not in started:
                started.add(key)
                first = [needed for needed, is_early in needs.get(key, []) if is_early]
                for each in first:
                    if not (isinstance(key, ast.ClassDef) and isinstance(each, ast.ClassDef)):
                        first += [needed for needed, _ in needs.get(each, []) if needed not in first]
                for each in first:
                    place(each)
                order.append(key)

        for key in self._has.texts:
            place(key)
        return [*order, self._top.statement]

    @contextlib.contextmanager
    def _if_possible(self) -> Iterator[None]:
        before = _Gathered(**{key: copy.copy(value) for key, value in vars(self._has).items()})
        try:
            yield
        except Unsuitable:
            self._has = before

    def _optional(self) -> Iterator[Definition | tuple[ast.ClassDef, str]]:
        named = self._has.attributes | classes.CONSTRUCTORS
        for owner in self._has.owners:
            yield from ((owner, name) for name in self.members(owner).by_name if name in named)
        yield from self._has.hinted
        for owner in self._has.owners:
            yield from ((owner, name) for name in sorted(self.members(owner).special))

    def _offer_member(self, owner: ast.ClassDef, name: str) -> None:
        statements = self._statements(owner, name)
        if self._is_replaced(owner, name) or all(each in self._has.members for each in statements):
            return
        with self._if_possible():
            self._has.required.add((owner, name))
            self._complete()
            return
        if isinstance(first := statements[0], ast.FunctionDef) and first.name != "__getattr__":
            self._has.members[first] = classes.stub(owner, first, self.members(owner).indent)

    def _is_replaced(self, owner: ast.ClassDef, name: str) -> bool:
        return self._form != "whole" and name in classes.CONSTRUCTORS and owner in self._family()

    def _statements(self, owner: ast.ClassDef, name: str) -> list[ast.stmt]:
        """The target comes last, so its setter cannot come at all."""
        statements = self.members(owner).by_name.get(name, [])
        if self._form != "whole":  # a bare annotation stands for an attribute
            statements = [each for each in statements if getattr(each, "value", True)]
        return [self._target] if self._target in statements else statements

    def _complete(self) -> None:
        """Add the members that are required, each from the nearest class that has it."""
        while waiting := self._has.required - self._has.completed:
            self._has.completed |= waiting
            for owner, name in sorted(waiting, key=lambda each: (self._has.names[each[0]], each[1])):
                statements = self._statements(owner, name)
                if self._is_replaced(owner, name):
                    raise Unsuitable("too_long", "it needs its class's own constructor")
                for statement in statements:
                    self._add_member(owner, statement)
                if not statements or any("super()" in self._has.members[each] for each in statements):
                    self._has.required |= {(base, name) for base in self._bases(owner)}

    def _bases(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        early = (needed for statement, needed, is_early in self._has.needs if statement is owner and is_early)
        return [each for each in early if isinstance(each, ast.ClassDef) and each in self._has.owners]

    def _add_member(self, owner: ast.ClassDef, statement: ast.stmt) -> None:
        if statement in self._has.members:
            return
        members = self.members(owner)
        if isinstance(statement, ast.FunctionDef) and classes.is_abstract(statement):
            self._has.members[statement] = classes.stub(owner, statement, members.indent)
            return
        self._has.members[statement] = ""
        piece = piece_of(
            self._names, self._has.owners[owner], statement, members.before(statement), statement is self._target
        )
        if not isinstance(statement, ast.FunctionDef) and self._target.name in piece.own_attributes:
            raise Unsuitable("unusual_layout", f"a member would have to follow {self._target.name}")
        self._has.members[statement] = piece.text(self._edits(piece, owner), members.indent)
        # What a helper calls in turn is only offered, since the tests may never reach it.
        is_helper = isinstance(statement, ast.FunctionDef) and statement is not self._target
        is_offered = is_helper and self._form == "whole" and owner in self._family()
        wanted = piece.own_attributes - (members.methods if is_offered else set())
        self._has.required |= {(owner, name) for name in wanted}

    def _add(self, definition: Definition, name: str) -> None:
        module = definition.module
        statement = definition.statement
        if statement in self._has.names:
            return
        self._has.names[statement] = name
        if isinstance(statement, ast.ClassDef):
            self._has.owners[statement] = module
            fields = self.members(statement).fields if self._form == "whole" or definition != self._top else ()
            self._has.required |= {(statement, each) for each in fields}
        if self._form == "bare" and definition == self._top:
            piece = Piece(module, statement, [], [], [], set(), set(), 0)
        else:
            piece = piece_of(self._names, module, statement, None, statement is self._target)
        edits = self._edits(piece, statement)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for other in set(bound_names(statement)) - {definition.name}:
                if self._has.meanings.setdefault(other, beside := Definition(module, statement, other)) != beside:
                    raise Unsuitable("name_clash", other)
            targets = (node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.Name))
            edits += [(node, name) for node in targets if node.id == definition.name]
        renamed = rf"^(def|class) +{definition.name}\b"
        self._has.texts[statement] = re.sub(renamed, rf"\1 {name}", piece.text(edits), count=1, flags=re.M)

    def _edits(self, piece: Piece, top: ast.stmt) -> list[Edit]:
        """Adds all that the piece refers to. `top` is the piece's own statement, or its class."""
        has = self._has
        has.characters += piece.characters
        if has.characters > self._most_characters:
            raise Unsuitable("too_long", "with what it needs")
        has.attributes |= piece.attributes
        edits = [] if piece.statement is self._target else list(short_docstrings(piece.statement))
        for reference in piece.references:
            meaning = reference.meaning
            with blaming(reference.decorator):
                name = self._name(meaning, reference.wishes)
            edits += [] if getattr(reference.node, "id", "") == name else [(reference.node, name)]
            self._note_need(top, meaning, name, reference.is_early)
            if isinstance(meaning, Definition) and isinstance(meaning.statement, ast.ClassDef):
                is_made = reference.is_called and (reference.is_early or meaning == self._top)
                wanted = [reference.attribute, *(classes.CONSTRUCTORS if is_made else ())]
                self._has.required |= {(meaning.statement, each) for each in wanted}
        for name in piece.hinted:
            self._annotate(piece, top, name)
        return edits

    def _note_need(self, top: ast.stmt, meaning: Meaning | None, name: str, is_early: bool) -> None:
        if isinstance(meaning, Definition) and meaning == self._top and is_early:
            raise Unsuitable("unusual_layout", f"{self._has.names[top]} would have to follow {name}")
        if isinstance(meaning, Definition | Value):
            self._has.needs.append((top, meaning.statement if isinstance(meaning, Definition) else name, is_early))

    def _name(self, meaning: Meaning | None, wishes: list[str]) -> str:
        has = self._has
        if isinstance(meaning, Standard) and meaning.binds_package:
            has.submodules.add(meaning.module)
            meaning = Standard(meaning.module.partition(".")[0])
        known = (name for name, each in has.meanings.items() if isinstance(each, Definition) and each == meaning)
        numbered = (f"{wishes[-1]}_{number}" for number in range(2, 9) if meaning and wishes)
        for name in itertools.chain(known, wishes, numbered):
            if has.meanings.setdefault(name, meaning) == meaning:
                if isinstance(meaning, Definition):
                    self._add(meaning, name)
                elif isinstance(meaning, Value):
                    has.texts[name] = f"{name} = {meaning.text}"
                return name
        raise Unsuitable("name_clash", "".join(wishes[:1]))

    def _annotate(self, piece: Piece, top: ast.stmt, name: str) -> None:
        """Annotations bring standard imports and aliases with them. A class comes only if a test wants it."""
        with self._if_possible():
            meaning = self._names.resolve(piece.module, name) if name != "None" else None
            if isinstance(meaning, Definition) and isinstance(meaning.statement, ast.ClassDef):
                is_called = (
                    piece.statement is self._target or getattr(piece.statement, "name", "__init__") == "__init__"
                )
                self._has.hinted += [meaning] if is_called else []
            elif self._name(meaning, [name]) == name:
                self._note_need(top, meaning, name, is_early=True)
                if meaning is None or hasattr(typing, name) or not piece.module.postpones_annotations:
                    return
        self._has.postpones_annotations = True
