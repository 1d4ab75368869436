"""A function's header: the imports, constants, helpers and classes that must come before it for it to run alone.

In its package, a function may reach into several modules:

    # shop/tax.py                       # shop/cart.py
    RATE = 0.2                          import math
                                        from shop import tax
    def gross(price):
        return price * (1 + RATE)       def total(prices):
                                            return math.ceil(tax.gross(sum(prices)))

A problem is one file. So each global name that the function reads is followed to its definition, which is copied, and
the names that the copy reads are followed in turn. Whatever is never reached stays behind:

    import math

    RATE = 0.2

    def gross(price):
        return price * (1 + RATE)

    def total(prices):
        return math.ceil(gross(sum(prices)))

The function, called the target, always comes last, since a model has to write its body. If two modules use one name
for different things, the second gets a number: `gross_2`. A class is copied member by member, and not as a whole.

Code is either required or optional. If something that the target needs cannot be copied, the target is `Unsuitable`.
Optional code is what only a test may want, such as the class of a recorded argument, or `__eq__`. It is added if it
can be, and `trimming.py` takes it out again once the tests turn out not to use it.

The work is divided among these modules:

    names.py      follows a global name to its definition
    pieces.py     reads one statement: what it refers to, and its text under new names
    gathering.py  adds a statement, with all that it requires, to the `Contents` of contents.py
    rendering.py  writes the contents as a program
"""

import ast
from collections.abc import Iterable, Iterator

from codexlab.data_pipeline.factory.extract.classes import CONSTRUCTORS, Members, stub_text
from codexlab.data_pipeline.factory.extract.constructors import PlainConstructor, missing_attributes
from codexlab.data_pipeline.factory.extract.contents import Contents, Member, Target
from codexlab.data_pipeline.factory.extract.gathering import Gatherer
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.extract.rendering import render_program

_SPARE_ROOM = 1.5  # optional code may exceed the limit on characters, since the tests may turn out not to need it


class Header:
    """A target with the code that it requires, to which optional code can be added.

    Raises:
        Unsuitable: The required code cannot be copied, or has more than `most_characters`.
    """

    def __init__(self, names: Names, target: Target, most_characters: int) -> None:
        self.target = target
        self._contents = Contents()
        self._gatherer = Gatherer(names, target, self._contents, most_characters)
        self._gatherer.add_target()

        self.constructor: PlainConstructor | None = None  # in place of the class's own
        if target.form != "whole":
            self.constructor = self._plain_constructor()
        self._gatherer.most_characters = int(_SPARE_ROOM * most_characters)

    def try_add(self, definition: Definition) -> str | None:
        """Add an optional definition, and return its name in the program, or None if it cannot be copied."""
        with self._contents.rollback_if_unsuitable():
            name = self._gatherer.bind(definition, [definition.name])
            self._gatherer.add_required_members()
            return name
        return None

    def require_copyable(self, definition: Definition) -> None:
        """Raise Unsuitable if the definition could not be added. The header stays as it is."""
        with self._contents.on_trial():
            self._gatherer.bind(definition, [definition.name])
            self._gatherer.add_required_members()

    def add_optional_code(self, member_names: Iterable[str]) -> None:
        """Try to add the members with these names, and whatever else a test may want."""
        self._contents.attributes.update(member_names)
        tried: set[Definition | Member] = set()
        while True:  # what one round adds may name more
            untried = [candidate for candidate in self._optional_code() if candidate not in tried]
            if not untried:
                return
            tried.update(untried)
            for candidate in untried:
                if isinstance(candidate, Definition):
                    self.try_add(candidate)
                else:
                    self._add_member_or_stub(candidate)

    def program(self) -> str:
        """Return the text of the header and then of the target."""
        return render_program(self._contents, self.target, self.constructor)

    def members_of(self, owner: ast.ClassDef) -> Members:
        return self._contents.members_of(owner)

    def class_docstrings(self) -> dict[str, str]:
        """Return the uncut docstrings of the program's classes and of their methods, by qualified name."""
        docstrings = {}
        for owner in self._contents.classes:
            class_name = self._contents.names[owner]
            docstrings[class_name] = ast.get_docstring(owner)
            for member in self._contents.copied_members(owner):
                if isinstance(member, ast.FunctionDef):
                    docstrings[f"{class_name}.{member.name}"] = ast.get_docstring(member)
        return {name: text for name, text in docstrings.items() if text}

    def source_modules(self) -> list[Module]:
        """Return the modules that code was copied from, the target's own first."""
        modules = [meaning.module for meaning in self._contents.meanings.values() if isinstance(meaning, Definition)]
        return list(dict.fromkeys(modules))

    def _plain_constructor(self) -> PlainConstructor:
        family = self._contents.class_and_ancestors(self.target.top.statement)
        members = []
        for owner in family:
            members += self._contents.copied_members(owner)
        attributes = missing_attributes(members, has_bases=self.target.form != "bare")
        return PlainConstructor(self.target.top.name, family, attributes)

    def _optional_code(self) -> Iterator[Definition | Member]:
        """Yield what a test may want, the likeliest first, since the room may run out."""
        contents = self._contents
        # The type of `x` in `x.name` is unknown, so any class's member of that name may be meant.
        mentioned = contents.attributes | CONSTRUCTORS
        for owner in contents.classes:
            for name in contents.members_of(owner).by_name:
                if name in mentioned:
                    yield Member(owner, name)
        yield from contents.annotated_classes
        for owner in contents.classes:
            for name in contents.members_of(owner).special_names:
                yield Member(owner, name)

    def _add_member_or_stub(self, member: Member) -> None:
        contents = self._contents
        statements = self._gatherer.statements_of(member)
        is_copied = all(statement in contents.member_texts for statement in statements)
        if is_copied or self._gatherer.is_replaced_constructor(member):
            return
        with contents.rollback_if_unsuitable():
            contents.required_members.add(member)
            self._gatherer.add_required_members()
            return

        first = statements[0]
        if isinstance(first, ast.FunctionDef) and first.name != "__getattr__":
            contents.member_texts[first] = stub_text(member.owner, first, contents.members_of(member.owner).indent)
