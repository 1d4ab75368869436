"""The statements of a file and of its classes, by the names that they bind, and the blocks in which they stand."""

import ast
import dataclasses
import functools
from typing import Any, NamedTuple

from codexlab.data_pipeline.factory.extract.classes import is_attribute_of_self
from codexlab.data_pipeline.factory.extract.in_file.source import Lines, block_indent, text_of
from codexlab.data_pipeline.factory.extract.in_file.uses import paths_in_text
from codexlab.data_pipeline.factory.extract.modules import Module, bound_names, is_overload
from codexlab.pysource.names import name_bound_by
from codexlab.pysource.syntax import FUNCTIONS

_FILES_AT_ONCE = 150  # whose sites are kept


class Clause(NamedTuple):
    """One branch of an `if` or a `try`."""

    header: str
    body: list[ast.stmt]


@dataclasses.dataclass(eq=False)
class Site:
    """A statement that a prompt may show. Each name of an import statement is a site of its own.

    Attributes:
        parent: The class, `if` or `try` that it stands in.
        clause: The number of its branch, if the parent has branches.
        excerpt_cache: What `excerpts.py` has made of it.
    """

    module: Module
    statement: ast.stmt
    indent: str
    parent: "Site | None"
    clause: int
    names: tuple[str, ...] = ()
    alias: ast.alias | None = None
    excerpt_cache: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_class(self) -> bool:
        return isinstance(self.statement, ast.ClassDef)

    @property
    def is_function(self) -> bool:
        return isinstance(self.statement, FUNCTIONS)

    @property
    def is_assignment(self) -> bool:
        return isinstance(self.statement, ast.Assign | ast.AnnAssign)

    @property
    def position(self) -> tuple[int, int]:
        node = self.alias or self.statement
        return node.lineno, node.col_offset

    @functools.cached_property
    def inner_indent(self) -> str:
        """The indentation of a class's or a function's body."""
        assert isinstance(self.statement, (*FUNCTIONS, ast.ClassDef))
        return block_indent(self.module.lines, self.statement.body, self.indent)

    @functools.cached_property
    def clauses(self) -> list[Clause]:
        return _clauses_of(self.module.lines, self.statement)

    @functools.cached_property
    def condition_names(self) -> set[str]:
        """The names in the conditions under which it stands, such as `TYPE_CHECKING`."""
        if not self.parent:
            return set()
        headers = " ".join(clause.header for clause in self.parent.clauses[: self.clause + 1])
        return self.parent.condition_names | {path[0] for path in paths_in_text(headers)}

    @functools.cached_property
    def members(self) -> "Namespace":
        assert isinstance(self.statement, ast.ClassDef)
        return Namespace(self.module, self.statement.body, self)

    @functools.cached_property
    def settings(self) -> dict[str, list[ast.stmt]]:
        """For a method, the statements of its body that assign to each attribute of `self`."""
        settings: dict[str, list[ast.stmt]] = {}
        for statement in self.statement.body if isinstance(self.statement, FUNCTIONS) else []:
            for node in ast.walk(statement):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_attribute_of_self(node):
                    settings.setdefault(node.attr, []).append(statement)
        return settings


class Namespace:
    """The sites of a module or of a class, in the file's order, with those inside an `if` or a `try`."""

    def __init__(self, module: Module, body: list[ast.stmt], owner: Site | None) -> None:
        self.module = module
        self.sites: list[Site] = []
        self._add_block(body, owner.inner_indent if owner else "", owner, clause=0)
        self.by_name: dict[str, list[Site]] = {}
        for site in self.sites:
            for name in site.names:
                self.by_name.setdefault(name, []).append(site)

    def site_of(self, statement: ast.stmt, name: str) -> Site:
        return next(site for site in self.by_name[name] if site.statement is statement)

    @functools.cached_property
    def imports(self) -> list[Site]:
        return [site for site in self.sites if site.alias]

    @functools.cached_property
    def fields(self) -> list[Site]:
        return [site for site in self.sites if site.is_assignment]

    @functools.cached_property
    def functions(self) -> list[Site]:
        return [site for site in self.sites if site.is_function]

    @functools.cached_property
    def subclasses(self) -> dict[str, list[Site]]:
        """The classes, by the name of each of their bases."""
        subclasses: dict[str, list[Site]] = {}
        for site in self.sites:
            for base in site.statement.bases if isinstance(site.statement, ast.ClassDef) else []:
                subclasses.setdefault(ast.unparse(base).partition("[")[0], []).append(site)
        return subclasses

    @functools.cached_property
    def setters(self) -> dict[str, list[Site]]:
        """For a class, the methods that assign to each attribute, `__init__` first."""
        setters: dict[str, list[Site]] = {}
        for method in sorted(self.functions, key=lambda site: site.names != ("__init__",)):
            for attribute in method.settings:
                setters.setdefault(attribute, []).append(method)
        return setters

    def _add_block(self, block: list[ast.stmt], indent: str, parent: Site | None, clause: int) -> None:
        for statement in block:
            site = Site(self.module, statement, indent, parent, clause)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for alias in statement.names:
                    self.sites.append(
                        Site(self.module, statement, indent, parent, clause, (name_bound_by(alias),), alias)
                    )
            elif isinstance(statement, ast.If | ast.Try | ast.TryStar):
                self._add_branches(site)
            elif not isinstance(statement, ast.Delete) and not is_overload(statement):
                site.names = tuple(dict.fromkeys(bound_names(statement)))
                if site.names:
                    self.sites.append(site)

    def _add_branches(self, site: Site) -> None:
        for number, (header, body) in enumerate(site.clauses):
            is_main_guard = "__name__ ==" in header and "__main__" in header
            if not is_main_guard:
                self._add_block(body, block_indent(self.module.lines, body, site.indent), site, number)


@functools.lru_cache(_FILES_AT_ONCE)
def globals_of(module: Module) -> Namespace:
    return Namespace(module, module.body, owner=None)


def _clauses_of(lines: Lines, statement: ast.stmt) -> list[Clause]:
    """Return the branches of an `if` or a `try`. Any other statement has none."""
    clauses = []
    if isinstance(statement, ast.If):
        clauses.append(Clause(f"if {_on_one_line(lines, statement.test)}:", statement.body))
        rest = statement.orelse
        while len(rest) == 1 and isinstance(branch := rest[0], ast.If) and branch.col_offset == statement.col_offset:
            clauses.append(Clause(f"elif {_on_one_line(lines, branch.test)}:", branch.body))
            rest = branch.orelse
        clauses.append(Clause("else:", rest))
    elif isinstance(statement, ast.Try | ast.TryStar):
        clauses.append(Clause("try:", statement.body))
        for handler in statement.handlers:
            header = "except*" if isinstance(statement, ast.TryStar) else "except"
            if handler.type:
                header += f" {_on_one_line(lines, handler.type)}"
            if handler.name:
                header += f" as {handler.name}"
            clauses.append(Clause(header + ":", handler.body))
        clauses += [Clause("else:", statement.orelse), Clause("finally:", statement.finalbody)]
    return [clause for clause in clauses if clause.body]


def _on_one_line(lines: Lines, node: ast.expr) -> str:
    return text_of(lines, node) if node.lineno == node.end_lineno else ast.unparse(node)
