"""Following a global name, across a package's modules, to the statement or the standard import behind it."""

import ast
import builtins
import contextlib
import dataclasses
import functools
import importlib.util
import typing
import warnings
from collections.abc import Iterator

from codexlab.data_pipeline.factory.extract.purity import changed_name, is_standard
from codexlab.data_pipeline.factory.record.storage import is_value
from codexlab.data_pipeline.factory.records import UNREADABLE, Fact, SourceFile
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import opening_line
from codexlab.pysource.syntax import parse_quietly

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_MOST_HOPS = 8
_MODULES_AT_ONCE = 150
_ACTS_ON_IMPORT = ("antigravity", "this", "idlelib", "turtledemo", "__main__")


class Module:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.lines = file.text.encode(errors="replace").split(b"\n")
        if file.text == UNREADABLE:
            raise Unsuitable(
                "unreadable_source", f"{file.module} is over 1 MiB, or not text in the encoding that it states"
            )
        try:
            self.body = parse_quietly(file.text).body
        except (SyntaxError, ValueError, RecursionError) as error:
            raise Unsuitable("unreadable_source", f"{file.module}: {error}") from None
        self.postpones_annotations = any(getattr(each, "module", "") == "__future__" for each in self.body)
        self.pieces: dict[object, typing.Any] = {}  # what has been worked out about its statements
        self.bindings: dict[str, list[ast.stmt]] = {}
        try:
            for statement in _unnested(self.body):
                for name in dict.fromkeys(() if is_overload(statement) else bound_names(statement)):
                    self.bindings.setdefault(name, []).append(statement)
        except RecursionError:
            raise Unsuitable("unreadable_source", f"{file.module}: it is nested too deeply") from None

    def defined_at(self, name: str, line: int) -> ast.stmt | None:
        found = [each for each in self.bindings.get(name, []) if isinstance(each, _DEFINITIONS)]
        return next((each for each in found if opening_line(each) == line or (not line and len(found) == 1)), None)

    def source_of(self, statement: ast.ImportFrom) -> str:
        with contextlib.suppress(ImportError):
            return importlib.util.resolve_name("." * statement.level + (statement.module or ""), self.file.package)
        return "."


@dataclasses.dataclass(frozen=True)
class Definition:
    module: Module
    statement: ast.stmt
    name: str


@dataclasses.dataclass(frozen=True)
class Standard:
    """`import MODULE` or `from MODULE import NAME`."""

    module: str
    name: str = ""
    binds_package: bool = False  # as `import os.path` does

    @property
    def path(self) -> str:
        return self.module.partition(".")[0] if self.binds_package else f"{self.module}.{self.name}".rstrip(".")


@dataclasses.dataclass(frozen=True)
class Value:
    text: str


@dataclasses.dataclass(frozen=True)
class OtherModule:
    name: str


Meaning = Definition | Standard | Value | OtherModule


class Names:
    def __init__(self, files: dict[str, SourceFile]) -> None:
        self._files = files
        self._parsed = functools.lru_cache(_MODULES_AT_ONCE)(lambda name: Module(files[name]))
        self._exports = functools.cache(self._exports_of)
        # The folder that a project's imports start from may lie deeper than the one that its files are named from.
        cuts = ((name, name.split(".", depth)[-1]) for depth in (3, 2, 1, 0) for name in files)
        self._full_names = {tail: name for name, tail in cuts if name.removesuffix(tail).rstrip(".") not in files}

    def module(self, name: str) -> Module:
        if name not in self._full_names:
            raise Unsuitable("needs_other_modules", name.partition(".")[0] or name)
        return self._parsed(self._full_names[name])

    def resolve(self, module: Module, name: str, hops: int = _MOST_HOPS) -> Meaning | None:
        """None for a built-in."""
        statements = module.bindings.get(name, [])
        fact = module.file.facts.get(name, Fact())
        imports = [meaning for each in statements if (meaning := _imported(module, each, name))]
        only = statements[0] if len(statements) == 1 else None
        if only in module.body and isinstance(only, (*_DEFINITIONS, ast.Assign, ast.AnnAssign)):
            return Definition(module, only, name)
        if fact.name and fact.module == module.file.module and (here := module.defined_at(fact.name, fact.line)):
            return Definition(module, here, fact.name)
        standard = [each for each in imports if is_standard(each.module) and (only or _exists(each))]
        if standard and (only or not fact.module or _is_public(fact)):
            return standard[0]
        if any(each.module == "typing_extensions" for each in imports) and hasattr(typing, name):
            return Standard("typing", name)
        if _is_public(fact):
            return Standard(fact.module.lstrip("_"), fact.name)
        if fact.module and not fact.name:
            is_dotted = bool(imports) and imports[0].binds_package
            return OtherModule(name if is_dotted else fact.module)
        if fact.module in self._files and (there := self.module(fact.module).defined_at(fact.name, fact.line)):
            return Definition(self.module(fact.module), there, fact.name)
        if not statements and name not in module.file.facts and hasattr(builtins, name):
            return None
        is_package = len(imports) == len(statements) and all(each.binds_package for each in imports)
        if imports and (only or is_package) and not imports[0].name:
            return OtherModule(name if imports[0].binds_package else imports[0].module)
        if not fact.value and (fallback := _fallback(module, statements, len(imports))):
            return Definition(module, fallback, name)
        sources = imports if len(imports) == len(statements) else []
        sources = sources if statements else [each for each in _stars(module, name) if self._may_give(each, hops)]
        failure = Unsuitable("needs_other_modules" if imports or fact.module else "needs_module_state", name)
        for source in (each for each in sources if hops and each.name):
            try:
                if found := self.attribute(source.module, source.name, hops - 1):
                    return found
            except Unsuitable as unsuitable:
                failure = unsuitable if imports else failure
        # A list or a dictionary that the module fills as it goes may be a cache.
        if fact.value and is_value(fact.value) and fact.value not in ("[]", "{}", "set()"):
            return Value(fact.value)
        raise failure

    def attribute(self, module: str, name: str, hops: int = _MOST_HOPS) -> Meaning | None:
        if is_standard(module):
            return Standard(module, name)
        inner = f"{module}.{name}".lstrip(".")
        if inner in self._full_names and not self._is_shadowed(module, name):
            return OtherModule(inner)
        return self.resolve(self.module(module), name, hops)

    def _may_give(self, source: Standard, hops: int) -> bool:
        """Without this, a search through hundreds of star imports would parse their modules again for every name."""
        if is_standard(source.module) or f"{source.module}.{source.name}" in self._full_names:
            return True
        names, starred = self._exports(source.module)
        further = (Standard(each, source.name) for each in starred if hops)
        return source.name in names or any(self._may_give(each, hops - 1) for each in further)

    def _exports_of(self, name: str) -> tuple[set[str], list[str]]:
        """The names that a module has, and the modules from which it imports all."""
        try:
            module = self.module(name)
        except Unsuitable:
            return set(), []
        return {*module.bindings, *module.file.facts}, _starred(module)

    def _is_shadowed(self, package: str, name: str) -> bool:
        """As by `from .name import name`."""
        bindings = self.module(package).bindings.get(name, []) if package in self._full_names else []
        return any(getattr(each, "module", "") and each.module.endswith(name) for each in bindings)  # type: ignore[attr-defined]


def is_overload(statement: ast.stmt) -> bool:
    return any(ast.unparse(each).endswith("overload") for each in getattr(statement, "decorator_list", []))


def _fallback(module: Module, statements: list[ast.stmt], imports: int) -> ast.stmt | None:
    """Of a name's several definitions, the one that needs no other package: the last branch of an `if` or a `try`."""
    defining = [each for each in statements if isinstance(each, (*_DEFINITIONS, ast.Assign, ast.AnnAssign))]
    if not defining or len(defining) + imports < len(statements):
        return None
    last = defining[-1]
    is_rebound = not isinstance(last, _DEFINITIONS) and any(changed_name(node) for node in ast.walk(last))
    is_alone = sum(each in module.body for each in defining) <= (last in module.body)
    return (
        last if is_alone and not is_rebound and getattr(getattr(last, "value", None), "value", 0) is not None else None
    )


@functools.cache
def _exists(standard: Standard) -> bool:
    """Code for several Pythons tries one import after another."""
    if not set(standard.module.split(".")).isdisjoint(_ACTS_ON_IMPORT):
        return False
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(standard.module)
        return not standard.name or hasattr(module, standard.name) or bool(importlib.util.find_spec(standard.path))
    return False


def _is_public(fact: Fact) -> bool:
    return is_standard(fact.module.lstrip("_"))


def _imported(module: Module, statement: ast.stmt, name: str) -> Standard | None:
    for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else []:
        if (alias.asname or alias.name.partition(".")[0]) == name:
            if isinstance(statement, ast.ImportFrom):
                return Standard(module.source_of(statement), alias.name)
            return Standard(alias.name, binds_package=not alias.asname)
    return None


def _starred(module: Module) -> list[str]:
    return [module.source_of(each) for each in module.bindings.get("*", []) if isinstance(each, ast.ImportFrom)]


def _stars(module: Module, name: str) -> Iterator[Standard]:
    """The project's modules first."""
    sources = reversed(_starred(module))  # the last import wins
    found = (Standard(source, name) for source in sorted(sources, key=is_standard))
    return (each for each in found if not is_standard(each.module) or _exists(each))


def _unnested(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            continue
        if isinstance(statement, ast.If | ast.Try):
            handled = [each for handler in getattr(statement, "handlers", []) for each in handler.body]
            yield from _unnested([*statement.body, *statement.orelse, *handled])
        else:
            yield statement


def bound_names(node: ast.AST) -> Iterator[str]:
    """The module-level names that a statement binds or changes."""
    waiting = [node]  # with no recursion: a sum of a thousand terms is a tree of that depth
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif (changed := changed_name(node)) and not isinstance(node, ast.Attribute):
            yield changed
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            waiting += reversed(list(ast.iter_child_nodes(node)))
