"""Following a global name, across a package's modules, to the statement or the standard import behind it."""

import ast
import builtins
import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Iterator

from codexlab.data_pipeline.problems.tracing.purity import Unsuitable, changed_name, is_standard
from codexlab.data_pipeline.problems.tracing.recordings import Fact, SourceFile, is_value
from codexlab.problems.functions import opening_line
from codexlab.problems.problem import parse_quietly

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_MOST_HOPS = 8


class Module:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.lines = file.text.encode(errors="replace").split(b"\n")
        try:
            self.body = parse_quietly(file.text).body
        except (SyntaxError, ValueError, RecursionError):
            raise Unsuitable("unreadable_source", file.module) from None
        self.bindings: dict[str, list[ast.stmt]] = {}
        for statement in _unnested(self.body):
            for name in set(bound_names(statement)):
                self.bindings.setdefault(name, []).append(statement)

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
        self.module = functools.cache(self._parse)

    def _parse(self, name: str) -> Module:
        if name not in self._files:
            raise Unsuitable("needs_other_modules", name)
        return Module(self._files[name])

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
        if imports and is_standard(imports[0].module) and (only or not fact.module or _is_public(fact)):
            return imports[0]
        if _is_public(fact):
            return Standard(fact.module.lstrip("_"), fact.name)
        if fact.module and not fact.name:
            is_dotted = bool(imports) and imports[0].binds_package
            return OtherModule(name if is_dotted else fact.module)
        if fact.module in self._files and (there := self.module(fact.module).defined_at(fact.name, fact.line)):
            return Definition(self.module(fact.module), there, fact.name)
        if not statements and name not in module.file.facts and hasattr(builtins, name) and name != "__name__":
            return None
        sources = imports if only else [] if statements else list(_stars(module, name))
        for source in sources if hops else []:
            with contextlib.suppress(Unsuitable):
                if found := self.attribute(source.module, source.name, hops - 1):
                    return found
        # A list or a dictionary that the module fills as it goes may be a cache.
        if fact.value and is_value(fact.value) and fact.value not in ("[]", "{}", "set()"):
            return Value(fact.value)
        raise Unsuitable("needs_other_modules" if imports or fact.module else "needs_module_state", name)

    def attribute(self, module: str, name: str, hops: int = _MOST_HOPS) -> Meaning | None:
        if is_standard(module):
            return Standard(module, name)
        is_shadowed = module in self._files and self._files[module].facts.get(name, Fact()).name
        if f"{module}.{name}" in self._files and not is_shadowed:
            return OtherModule(f"{module}.{name}")
        return self.resolve(self.module(module), name, hops)


def _is_public(fact: Fact) -> bool:
    return is_standard(fact.module.lstrip("_"))


def _imported(module: Module, statement: ast.stmt, name: str) -> Standard | None:
    for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else []:
        if (alias.asname or alias.name.partition(".")[0]) == name:
            if isinstance(statement, ast.ImportFrom):
                return Standard(module.source_of(statement), alias.name)
            return Standard(alias.name, binds_package=not alias.asname)
    return None


def _stars(module: Module, name: str) -> Iterator[Standard]:
    """The project's modules first: a standard one is believed without a look."""
    sources = [module.source_of(each) for each in module.bindings.get("*", []) if isinstance(each, ast.ImportFrom)]
    sources.reverse()  # the last import wins
    return (Standard(source, name) for source in sorted(sources, key=is_standard))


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
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif (changed := changed_name(node)) and not isinstance(node, ast.Attribute):
        yield changed
    elif not isinstance(node, ast.comprehension | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)
