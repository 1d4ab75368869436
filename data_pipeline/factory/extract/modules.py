"""A parsed module, and which of its statements bind each global name."""

import ast
import dataclasses
import importlib.util
from collections.abc import Iterator
from typing import Any

from codexlab.data_pipeline.factory.extract.purity import mutated_name
from codexlab.data_pipeline.factory.extract.type_checking import skipped_branch, type_checking_flags
from codexlab.data_pipeline.factory.records import SourceFile
from codexlab.pysource.functions import opening_line
from codexlab.pysource.names import name_bound_by


@dataclasses.dataclass(frozen=True)
class Import:
    """`import MODULE`, or `from MODULE import NAME`."""

    module: str
    name: str = ""
    binds_package: bool = False  # as `import os.path` binds `os`

    @property
    def path(self) -> str:
        """The dotted name of what the import binds."""
        if self.binds_package:
            return self.module.partition(".")[0]
        return f"{self.module}.{self.name}".rstrip(".")


class Module:
    """One source file.

    Attributes:
        lines: Its text, as bytes, because the syntax tree's columns count bytes.
        bindings: By global name, the statements that bind or mutate it, even inside an `if` or a `try`.
        typing_only: By name, the imports under `if TYPE_CHECKING`. They never run, so they are not among the bindings.
        postpones_annotations: Whether it imports from `__future__`, and so may never evaluate its annotations.
        piece_cache: What `pieces.py` has worked out about its statements.
    """

    def __init__(self, file: SourceFile, tree: ast.Module) -> None:
        self.file = file
        self.body = tree.body
        self.lines = file.text.encode(errors="replace").split(b"\n")
        self.postpones_annotations = any(map(_is_future_import, self.body))
        self.piece_cache: dict[tuple[ast.stmt, bool], Any] = {}
        self.bindings: dict[str, list[ast.stmt]] = {}
        self.typing_only: dict[str, Import] = {}
        self._type_checking_flags = type_checking_flags(self.body)
        for statement in self._statements_that_may_run(self.body):
            if is_overload(statement):
                continue
            for name in dict.fromkeys(bound_names(statement)):
                self.bindings.setdefault(name, []).append(statement)

    def definition_at(self, name: str, line: int) -> ast.stmt | None:
        """Return the function or class of this name that starts on the line. With line 0, it must be the only one."""
        statements = self.bindings.get(name, [])
        definitions = [statement for statement in statements if isinstance(statement, ast.FunctionDef | ast.ClassDef)]
        if not line and len(definitions) == 1:
            return definitions[0]
        for definition in definitions:
            if opening_line(definition) == line:
                return definition
        return None

    def imports_of(self, name: str) -> list[Import]:
        """Return what the name is imported as, once for each import statement that binds it."""
        imports = []
        for statement in self.bindings.get(name, []):
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                continue
            aliases = [alias for alias in statement.names if name_bound_by(alias) == name]
            if aliases:
                imports.append(self._import_of(statement, aliases[0]))
        return imports

    def star_imported_modules(self) -> list[str]:
        """Return each MODULE of `from MODULE import *`."""
        return [star_import.module for star_import in self.imports_of("*")]

    def absolute_source(self, statement: ast.ImportFrom) -> str:
        relative_name = "." * statement.level + (statement.module or "")
        try:
            return importlib.util.resolve_name(relative_name, self.file.package)
        except ImportError:  # it leads out of the package
            return "."

    def _statements_that_may_run(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Yield the statements, with each `if` and `try` replaced by the statements in its branches."""
        for statement in statements:
            if isinstance(statement, ast.If):
                if "__name__" in ast.unparse(statement.test):  # the guard of a script's main code
                    continue
                skipped = skipped_branch(statement, self._type_checking_flags)
                self._note_typing_only(skipped)
                for branch in (statement.body, statement.orelse):
                    if branch is not skipped:
                        yield from self._statements_that_may_run(branch)
            elif isinstance(statement, ast.Try):
                yield from self._statements_that_may_run(statement.body + statement.orelse)
                for handler in statement.handlers:
                    yield from self._statements_that_may_run(handler.body)
            else:
                yield statement

    def _note_typing_only(self, statements: list[ast.stmt]) -> None:
        for node in ast.walk(ast.Module(statements, [])):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    self.typing_only.setdefault(name_bound_by(alias), self._import_of(node, alias))

    def _import_of(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Import:
        if isinstance(statement, ast.ImportFrom):
            return Import(self.absolute_source(statement), alias.name)
        return Import(alias.name, binds_package=not alias.asname)


def bound_names(statement: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds or mutates in its own scope."""
    stack = [statement]  # with no recursion: a sum of a thousand terms is a tree of that depth
    while stack:
        node = stack.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield name_bound_by(node)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif not isinstance(node, ast.Attribute) and (name := mutated_name(node)):
            yield name
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            stack += reversed(list(ast.iter_child_nodes(node)))


def is_overload(statement: ast.stmt) -> bool:
    decorators = getattr(statement, "decorator_list", [])
    return any(ast.unparse(decorator).endswith("overload") for decorator in decorators)


def _is_future_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
