"""The places where a statement reads a global name, and what each of those names stands for."""

import ast
import dataclasses
from collections.abc import Iterator

from codexlab.data_pipeline.factory.extract.decorators import blame_decorator
from codexlab.data_pipeline.factory.extract.modules import Import, Module
from codexlab.data_pipeline.factory.extract.names import Meaning, Names, OtherModule
from codexlab.data_pipeline.factory.extract.purity import require_no_side_effects
from codexlab.problems.candidate import Unsuitable


@dataclasses.dataclass(frozen=True)
class Reference:
    """One use of a global name.

    Attributes:
        node: What the program's name for it will replace: `RATE`, or all of `tax.RATE` if `tax` is a project's module.
        meaning: What the node stands for, or None for a built-in.
        preferred_names: The names to try for it in the program, the best first.
        attribute: What is looked up on it, if anything: `empty` in `Cart.empty`.
        is_called: Whether it is called, if only as a decorator or a metaclass.
        at_load: Whether it is evaluated as the program loads, and not only when a function is called.
        decorator: The text of the decorator that it is part of, if any.
    """

    node: ast.expr
    meaning: Meaning | None
    preferred_names: list[str]
    attribute: str
    is_called: bool
    at_load: bool
    decorator: str


@dataclasses.dataclass(frozen=True)
class Place:
    """When one part of a statement is evaluated: a decorator, the parameters, or a statement of the body, say."""

    at_load: bool
    always_runs: bool  # as the program loads, or in every call that a test can make
    decorator: str  # its text, if the part is a decorator


@dataclasses.dataclass(frozen=True)
class Scope:
    """Finds and resolves the global names of one statement."""

    names: Names
    module: Module
    global_names: set[str]
    local_names: set[str]
    annotations: set[ast.expr]
    callees: set[ast.expr]

    def global_reads(self, node: ast.AST) -> Iterator[tuple[ast.Name, list[ast.Attribute]]]:
        """Yield each global that is read outside annotations, with the attribute lookups that follow it."""
        if node in self.annotations:
            return
        root = node
        lookups: list[ast.Attribute] = []
        while isinstance(root, ast.Attribute):
            lookups.insert(0, root)
            root = root.value
        if isinstance(root, ast.Name) and root.id in self.global_names and isinstance(root.ctx, ast.Load):
            yield root, lookups
        else:
            for child in ast.iter_child_nodes(node):
                yield from self.global_reads(child)

    def resolve(self, root: ast.Name, lookups: list[ast.Attribute], place: Place) -> Reference:
        """Return the reference that a global name and the attribute lookups after it make."""
        with blame_decorator(place.decorator):
            meaning = self.names.resolve(self.module, root.id)
            if isinstance(meaning, Import) and meaning.binds_package and lookups:
                meaning = self._with_submodule(meaning, root.id, lookups[0].attr)

            # The program cannot import `shop`, so it reduces `shop.tax.gross` to `gross`, or else to `tax_gross`.
            node: ast.expr = root
            preferred_names = [root.id]
            while isinstance(meaning, OtherModule):
                if not lookups:
                    raise Unsuitable("needs_other_modules", meaning.name)
                lookup, *lookups = lookups
                node = lookup
                preferred_names = self._names_for(meaning, lookup.attr)
                meaning = self.names.attribute(meaning.name, lookup.attr)

            # A side effect in a branch is allowed, since the fuzzer discards the calls that reach it.
            if place.always_runs and (meaning is None or isinstance(meaning, Import)):
                start = meaning.path if meaning else root.id
                attributes = [lookup.attr for lookup in lookups]
                require_no_side_effects(".".join([start, *attributes]))

        return Reference(
            node=node,
            meaning=meaning,
            preferred_names=preferred_names,
            attribute=lookups[0].attr if lookups else "",
            is_called=node in self.callees,
            at_load=place.at_load,
            decorator=place.decorator,
        )

    def _with_submodule(self, first_import: Import, package: str, attribute: str) -> Import:
        """After `import xml.dom` and `import xml.sax`, the use of `xml.sax` needs the second import."""
        submodule = f"{package}.{attribute}"
        for statement in self.module.bindings.get(package, []):
            if isinstance(statement, ast.Import) and any(alias.name == submodule for alias in statement.names):
                return dataclasses.replace(first_import, module=submodule)
        return first_import

    def _names_for(self, module: OtherModule, attribute: str) -> list[str]:
        """Return the names that could replace `MODULE.ATTRIBUTE`, and that no local variable would hide."""
        prefix = module.name.rpartition(".")[2]
        return [name for name in (attribute, f"{prefix}_{attribute}") if name not in self.local_names]
