"""Adding code to a program, together with all that it requires. `header.py` explains the idea.

Top-level statements are gathered depth first: `_add_definition` has `_add_references` go through the names that the
statement reads, and `bind` gives each of those a name in the program and adds its definition in turn. A class's members
are only noted as required on the way. `add_required_members` adds them afterwards, once the class's bases are known.
"""

import ast
import contextlib
import re
import typing
from collections.abc import Iterator

from codexlab.data_pipeline.factory.extract.classes import CONSTRUCTORS, is_abstract, stub_text
from codexlab.data_pipeline.factory.extract.contents import Contents, Dependency, Member, Target
from codexlab.data_pipeline.factory.extract.decorators import blame_decorator
from codexlab.data_pipeline.factory.extract.modules import Import, Module, bound_names
from codexlab.data_pipeline.factory.extract.names import Definition, Meaning, Names, OtherModule, RecordedValue
from codexlab.data_pipeline.factory.extract.pieces import Edit, Piece, docstring_edits, read_piece
from codexlab.data_pipeline.factory.extract.references import Reference
from codexlab.problems.candidate import Unsuitable

_NAME_SUFFIXES = range(2, 9)  # for a name that is taken: `RATE_2`, `RATE_3`, ...


class Gatherer:
    """Fills `contents`. A method that raises Unsuitable leaves them half changed, for its caller to roll back."""

    def __init__(self, names: Names, target: Target, contents: Contents, most_characters: int) -> None:
        self._names = names
        self._target = target
        self._contents = contents
        self.most_characters = most_characters

    def add_target(self) -> None:
        top = self._target.top
        self._contents.meanings[top.name] = top
        self._add_definition(top, top.name)
        if isinstance(top.statement, ast.ClassDef):
            self._add_member(top.statement, self._target.function)
            if self._target.form == "whole" and _needs_instance(self._target.function):
                self._contents.require_members(top.statement, CONSTRUCTORS)
        self.add_required_members()

    @contextlib.contextmanager
    def _blame_library(self, module: Module) -> Iterator[None]:
        """Whatever keeps a library's code from being copied, the cause for the user is that the library is needed."""
        try:
            yield
        except Unsuitable:
            if library := self._library_of(module):
                raise Unsuitable("needs_other_modules", library) from None
            raise

    def _library_of(self, module: Module) -> str:
        package = module.file.module.partition(".")[0]
        return package if self._names.is_library(package, self._target.top.module) else ""

    # Top-level statements.

    def bind(self, meaning: Meaning | None, preferred_names: list[str]) -> str:
        """Return the program's name for `meaning`, after adding its definition if the program lacks that."""
        contents = self._contents
        if isinstance(meaning, Import) and meaning.binds_package:
            contents.submodules.add(meaning.module)
            meaning = Import(meaning.module.partition(".")[0])

        for name in self._possible_names(meaning, preferred_names):
            if contents.meanings.setdefault(name, meaning) != meaning:
                continue  # it stands for something else
            if isinstance(meaning, Definition):
                with self._blame_library(meaning.module):
                    self._add_definition(meaning, name)
            elif isinstance(meaning, RecordedValue):
                contents.texts[name] = f"{name} = {meaning.text}"
            return name
        raise Unsuitable("name_clash", preferred_names[0] if preferred_names else "")

    def _possible_names(self, meaning: Meaning | None, preferred_names: list[str]) -> Iterator[str]:
        if isinstance(meaning, Definition):  # it is copied only once, and so keeps the name that it has been given
            for name, known_meaning in self._contents.meanings.items():
                if known_meaning == meaning:
                    yield name
        yield from preferred_names
        is_built_in = meaning is None
        if preferred_names and not is_built_in:
            for number in _NAME_SUFFIXES:
                yield f"{preferred_names[-1]}_{number}"

    def _add_definition(self, definition: Definition, name: str) -> None:
        """Add a top-level statement under this name. A class comes without its members."""
        contents = self._contents
        statement = definition.statement
        if statement in contents.names:
            return
        contents.names[statement] = name
        # A library's function may be short, but its classes only ever come out in part, and then fail when they run.
        library = self._library_of(definition.module)
        if library and isinstance(statement, ast.ClassDef) and not name.endswith(("Error", "Exception", "Warning")):
            raise Unsuitable("needs_other_modules", library)

        form = self._target.form if definition == self._target.top else "whole"
        if isinstance(statement, ast.ClassDef):
            contents.classes[statement] = definition.module
            if form == "whole":
                contents.require_members(statement, contents.members_of(statement).fields)
        if form == "bare":
            piece = Piece(definition.module, statement)  # which has no bases and no decorators
        else:
            piece = read_piece(self._names, definition.module, statement, is_target=statement is self._target.function)

        edits = self._add_references(piece, statement)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            self._reserve_other_names(definition)
            for node in ast.iter_child_nodes(statement):
                if isinstance(node, ast.Name) and node.id == definition.name:
                    edits.append(Edit(node, name))
        # The name after `def` or `class` has no node of its own for an edit to replace.
        opening = rf"^(def|class) +{definition.name}\b"
        contents.texts[statement] = re.sub(opening, rf"\1 {name}", piece.text(edits), count=1, flags=re.MULTILINE)

    def _reserve_other_names(self, assignment: Definition) -> None:
        """`LOW, HIGH = 0, 9` binds both names, even if only one of them was asked for."""
        for name in sorted(set(bound_names(assignment.statement)) - {assignment.name}):
            meaning = Definition(assignment.module, assignment.statement, name)
            if self._contents.meanings.setdefault(name, meaning) != meaning:
                raise Unsuitable("name_clash", name)

    # What a statement or a member refers to.

    def _add_references(self, piece: Piece, dependent: ast.stmt) -> list[Edit]:
        """Add all that the piece refers to, and return the edits that its text needs.

        `dependent` is the piece's own statement or, for a member, its class.
        """
        contents = self._contents
        contents.characters += piece.characters
        if contents.characters > self.most_characters:
            raise Unsuitable("too_long", "with what it needs")
        contents.attributes |= piece.attributes

        edits = []
        if piece.statement is not self._target.function:
            edits += docstring_edits(piece.statement)
        for reference in piece.references:
            with blame_decorator(reference.decorator):
                name = self.bind(reference.meaning, reference.preferred_names)
            keeps_its_name = isinstance(reference.node, ast.Name) and reference.node.id == name
            if not keeps_its_name:
                edits.append(Edit(reference.node, name))
            self._note_dependency(dependent, reference.meaning, name, reference.at_load)
            self._require_members_used(reference)
        for name in piece.annotation_names:
            if not self._add_annotation_name(piece, dependent, name):
                contents.postpones_annotations = True
        return edits

    def _note_dependency(self, dependent: ast.stmt, meaning: Meaning | None, name: str, at_load: bool) -> None:
        if isinstance(meaning, Definition):
            if at_load and meaning == self._target.top:  # which has to come last
                raise Unsuitable("unusual_layout", f"{self._contents.names[dependent]} would have to follow {name}")
            self._contents.dependencies.append(Dependency(dependent, meaning.statement, at_load))
        elif isinstance(meaning, RecordedValue):
            self._contents.dependencies.append(Dependency(dependent, name, at_load))

    def _require_members_used(self, reference: Reference) -> None:
        """`Cart.empty` needs that member of the class, and `Cart()` needs its constructor."""
        meaning = reference.meaning
        if not isinstance(meaning, Definition) or not isinstance(meaning.statement, ast.ClassDef):
            return
        self._contents.require_members(meaning.statement, [reference.attribute])
        # If another class is called only inside a function, its constructor is optional.
        if reference.is_called and (reference.at_load or meaning == self._target.top):
            self._contents.require_members(meaning.statement, CONSTRUCTORS)

    def _add_annotation_name(self, piece: Piece, dependent: ast.stmt, name: str) -> bool:
        """Add the import or the alias that an annotation names, and return whether Python can then evaluate the name.

        A class is not added, since that is of use only if a test wants an instance of it.
        """
        with self._contents.rollback_if_unsuitable():
            meaning = None if name == "None" else self._names.resolve_in_annotation(piece.module, name)
            if isinstance(meaning, Definition) and isinstance(meaning.statement, ast.ClassDef):
                if self._takes_test_inputs(piece.statement):
                    self._contents.annotated_classes.append(meaning)
                return False
            # The program makes no import that only type checkers see, nor one of another package.
            is_typing_only = isinstance(meaning, Import) and name in piece.module.typing_only
            if isinstance(meaning, OtherModule) or (is_typing_only and name not in piece.module.bindings):
                return False
            if self.bind(meaning, [name]) != name:  # annotations are never edited
                return False
            self._note_dependency(dependent, meaning, name, at_load=True)
            # A module that never evaluates its annotations may have some that would fail.
            return meaning is None or hasattr(typing, name) or not piece.module.postpones_annotations
        return False

    def _takes_test_inputs(self, statement: ast.stmt) -> bool:
        """Return whether a test may have to supply values of the types that the statement's annotations name."""
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            return statement is self._target.function or statement.name == "__init__"
        return True  # it may be a dataclass's field

    # The members of classes.

    def add_required_members(self) -> None:
        """Add each required member, from the nearest class that has it."""
        contents = self._contents
        while waiting := contents.required_members - contents.handled_members:
            contents.handled_members |= waiting
            for member in sorted(waiting, key=lambda member: (contents.names[member.owner], member.name)):
                if self.is_replaced_constructor(member):
                    raise Unsuitable("too_long", "it needs its class's own constructor")
                statements = self.statements_of(member)
                with self._blame_library(contents.classes[member.owner]):
                    for statement in statements:
                        self._add_member(member.owner, statement)
                calls_super = any("super()" in contents.member_texts[statement] for statement in statements)
                if calls_super or not statements:
                    for base in contents.bases_of(member.owner):
                        contents.required_members.add(Member(base, member.name))

    def statements_of(self, member: Member) -> list[ast.stmt]:
        """Return the statements to copy from the member's own class. There are none if it is inherited."""
        statements = self._contents.members_of(member.owner).by_name.get(member.name, [])
        if self._target.function in statements:
            return [self._target.function]  # the target comes last, so its setter cannot come at all
        if self._target.form == "whole":
            return statements
        # A bare `size: int` stands for an attribute, which the plain constructor will store.
        return [statement for statement in statements if not _is_bare_annotation(statement)]

    def is_replaced_constructor(self, member: Member) -> bool:
        """Return whether the plain constructor takes this member's place."""
        return self._target.form != "whole" and member.name in CONSTRUCTORS and self._is_targets_family(member.owner)

    def _is_targets_family(self, owner: ast.ClassDef) -> bool:
        return owner in self._contents.class_and_ancestors(self._target.top.statement)

    def _add_member(self, owner: ast.ClassDef, statement: ast.stmt) -> None:
        contents = self._contents
        if statement in contents.member_texts:
            return
        members = contents.members_of(owner)
        is_method = isinstance(statement, ast.FunctionDef)
        if isinstance(statement, ast.FunctionDef) and is_abstract(statement):
            contents.member_texts[statement] = stub_text(owner, statement, members.indent)
            return

        target = self._target.function
        is_target = statement is target
        piece = read_piece(self._names, contents.classes[owner], statement, is_target, members.names_before(statement))
        if not is_method and target.name in piece.own_attributes:
            raise Unsuitable("unusual_layout", f"a member would have to follow {target.name}")
        edits = self._add_references(piece, owner)
        contents.member_texts[statement] = piece.text(edits, members.indent)

        required = piece.own_attributes
        is_helper = is_method and not is_target
        if is_helper and self._target.form == "whole" and self._is_targets_family(owner):
            # The methods that a helper calls in turn are optional, since the tests may never reach them.
            required = required - members.ordinary_methods
        contents.require_members(owner, required)


def _needs_instance(method: ast.FunctionDef) -> bool:
    for decorator in method.decorator_list:
        if isinstance(decorator, ast.Name) and decorator.id in ("staticmethod", "classmethod"):
            return False
    return True


def _is_bare_annotation(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.AnnAssign) and statement.value is None
