"""Following a global name, across a package's modules, to the statement or the standard import behind it.

There are two kinds of evidence. The source text shows the statements that bind the name. If the project's tests were
run, a recorded `Fact` also tells what the name was then, which settles what the text leaves open.
"""

import ast
import builtins
import dataclasses
import functools
import importlib.util
import typing
import warnings
from collections.abc import Collection

from codexlab.data_pipeline.factory.extract.modules import Import, Module
from codexlab.data_pipeline.factory.extract.purity import is_standard, mutated_name
from codexlab.data_pipeline.factory.record.storage import is_value
from codexlab.data_pipeline.factory.records import UNREADABLE, Fact, SourceFile
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.syntax import parse_quietly

_COPYABLE = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)
_MOST_HOPS = 8  # the imports that a name is followed through
_MODULES_AT_ONCE = 150  # that are kept parsed
_ACTS_ON_IMPORT = ("antigravity", "this", "idlelib", "turtledemo", "__main__")
_NO_FACT = Fact()


@dataclasses.dataclass(frozen=True)
class Definition:
    """A function, a class or an assignment in one of the recording's modules, which a program can copy."""

    module: Module
    statement: ast.stmt
    name: str


@dataclasses.dataclass(frozen=True)
class RecordedValue:
    """A constant whose statements cannot be copied, but whose value was recorded when the tests ran."""

    text: str


@dataclasses.dataclass(frozen=True)
class OtherModule:
    """A module that a program cannot import. Only its attributes can be followed further."""

    name: str


# What a global name stands for. An Import is then always a standard one. Where None is allowed too, it is a built-in.
Meaning = Definition | Import | RecordedValue | OtherModule


class _Global:
    """One global name of one module, with the evidence of what it stands for."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self.statements = module.bindings.get(name, [])
        self.imports = module.imports_of(name)
        self.fact = module.file.facts.get(name, _NO_FACT)
        self.is_bound_once = len(self.statements) == 1
        self.is_only_imported = len(self.imports) == len(self.statements)

    def is_built_in(self) -> bool:
        """An import that fails here, such as Python 2's `imap as map`, leaves the built-in in its place."""
        is_bound = not self.is_only_imported or not all(map(_is_missing, self.imports))
        return not is_bound and self.name not in self.module.file.facts and hasattr(builtins, self.name)

    def own_definition(self) -> Definition | None:
        """Return the name's only definition in its module, or else the one there that ran."""
        if self.is_bound_once:
            statement = self.statements[0]
            if isinstance(statement, _COPYABLE) and statement in self.module.body:
                return Definition(self.module, statement, self.name)
        if self.fact.name and self.fact.module == self.module.file.module:
            return _recorded_definition(self.module, self.fact)
        return None

    def standard_import(self) -> Import | None:
        fact = self.fact
        recorded_module = fact.module.lstrip("_")  # `_functools` implements `functools`
        was_standard = is_standard(recorded_module)

        imports = [candidate for candidate in self.imports if is_standard(candidate.module)]
        if not self.is_bound_once or self.statements[0] not in self.module.body:
            # Code for several Pythons has imports in branches, and some are not for this one.
            imports = [candidate for candidate in imports if _can_import(candidate)]
        if imports and (self.is_bound_once or not fact.module or was_standard):
            return imports[0]

        is_backport = any(candidate.module == "typing_extensions" for candidate in self.imports)
        if is_backport and hasattr(typing, self.name):
            return Import("typing", self.name)
        if was_standard:
            return Import(recorded_module, fact.name)
        return None

    def imported_module(self) -> OtherModule | None:
        """Return the module that `import MODULE` binds to the name. `import a.b` and `import a.c` both bind `a`."""
        if not self.imports or self.imports[0].name:
            return None
        is_one_package = self.is_only_imported and all(candidate.binds_package for candidate in self.imports)
        if not (self.is_bound_once or is_one_package):
            return None
        first = self.imports[0]
        return OtherModule(self.name if first.binds_package else first.module)

    def fallback_definition(self) -> Definition | None:
        """Return the definition in the last branch of an `if` or a `try`, which usually needs no other package."""
        definitions = [statement for statement in self.statements if isinstance(statement, _COPYABLE)]
        is_bound_otherwise = len(definitions) + len(self.imports) < len(self.statements)
        if self.fact.value or not definitions or is_bound_otherwise:
            return None
        if any(statement in self.module.body for statement in definitions[:-1]):
            return None  # they are steps and not alternatives
        working = [statement for statement in definitions if not self._is_for_another_python(statement)]
        if not working:
            return None
        last = working[-1]
        if isinstance(last, ast.Assign | ast.AnnAssign):
            mutates = any(mutated_name(node) for node in ast.walk(last))
            is_placeholder = isinstance(last.value, ast.Constant) and last.value.value is None
            if mutates or is_placeholder:
                return None
        return Definition(self.module, last, self.name)

    def _is_for_another_python(self, statement: ast.stmt) -> bool:
        """Return whether it is an alias of something that this Python lacks, as `itertools.imap` or `unicode`."""
        match statement:
            case ast.Assign(value=ast.Attribute(value=ast.Name(id=name), attr=attribute)):
                modules = [candidate.path for candidate in self.module.imports_of(name) if not candidate.name]
                return any(_is_missing(Import(module, attribute)) for module in modules)
            case ast.Assign(value=ast.Name(id=name)):
                is_bound = name != self.name and (name in self.module.bindings or "*" in self.module.bindings)
                return not is_bound and not hasattr(builtins, name)
        return False

    def recorded_value(self) -> RecordedValue | None:
        text = self.fact.value
        may_be_a_cache = text in ("[]", "{}", "set()")  # which the module fills as it goes
        if text and is_value(text) and not may_be_a_cache:
            return RecordedValue(text)
        return None


class Names:
    """The global names of a recording's modules. A module is parsed when it is first needed."""

    def __init__(self, files: dict[str, SourceFile]) -> None:
        self._files = files
        self._full_names = _full_module_names(files)
        own_modules = [name for name, full_name in self._full_names.items() if files[full_name].in_project]
        self._own_packages = {name.partition(".")[0] for name in own_modules}
        self._parse = functools.lru_cache(_MODULES_AT_ONCE)(lambda name: _parse_module(files[name]))
        self._exports = functools.cache(self._read_exports)

    def module(self, name: str) -> Module:
        if name not in self._full_names:
            raise Unsuitable("needs_other_modules", name.partition(".")[0] or name)
        return self._parse(self._full_names[name])

    def is_library(self, package: str, seen_from: Module) -> bool:
        """Return whether a top-level package is neither standard, nor the project's, nor that module's own."""
        is_own = package in self._own_packages or package == seen_from.file.module.partition(".")[0]
        return bool(package) and not is_own and not is_standard(package)

    def resolve(self, module: Module, name: str, hops: int = _MOST_HOPS) -> Meaning | None:
        """Return what a global name of the module stands for, or None for a built-in. Raise Unsuitable if unknown."""
        variable = _Global(module, name)
        meaning = variable.own_definition() or variable.standard_import() or self._recorded_elsewhere(variable)
        if meaning:
            return meaning
        if variable.is_built_in():
            return None
        return variable.imported_module() or variable.fallback_definition() or self._follow_imports(variable, hops)

    def resolve_in_annotation(self, module: Module, name: str) -> Meaning | None:
        """An annotation may also use a name that is imported only for type checkers."""
        source = module.typing_only.get(name)
        if source is None or name in module.bindings:
            return self.resolve(module, name)
        if source.name:
            return self.attribute(source.module, source.name)
        return source if is_standard(source.module) else OtherModule(source.path)

    def attribute(self, module: str, name: str, hops: int = _MOST_HOPS) -> Meaning | None:
        """Return what `MODULE.NAME` stands for."""
        if is_standard(module):
            return Import(module, name)
        submodule = f"{module}.{name}".lstrip(".")
        if submodule in self._full_names and not self._shadows_submodule(module, name):
            return OtherModule(submodule)
        return self.resolve(self.module(module), name, hops)

    def _recorded_elsewhere(self, variable: _Global) -> Definition | OtherModule | None:
        """Return the module, or the definition in a module, that the name stood for when the tests ran."""
        fact = variable.fact
        if fact.module and not fact.name:
            if variable.imports and variable.imports[0].binds_package:
                return OtherModule(variable.name)
            return OtherModule(fact.module)
        if fact.module in self._files:
            return _recorded_definition(self.module(fact.module), fact)
        return None

    def _follow_imports(self, variable: _Global, hops: int) -> Meaning:
        """Look the name up in the modules that it may come from. Failing that, return its recorded value."""
        sources = []
        if variable.imports and variable.is_only_imported and all(map(_is_missing, variable.imports)):
            raise Unsuitable("needs_other_modules", variable.imports[0].path)
        if not variable.statements:
            sources = self._star_sources(variable, hops)
        elif variable.is_only_imported:
            sources = variable.imports

        is_from_elsewhere = variable.imports or variable.fact.module
        failure = Unsuitable("needs_other_modules" if is_from_elsewhere else "needs_module_state", variable.name)
        for source in sources:
            if not hops or not source.name:
                continue
            try:
                if meaning := self.attribute(source.module, source.name, hops - 1):
                    return meaning
            except Unsuitable as unsuitable:
                if variable.imports:  # a star import was only a guess, so its failure says nothing
                    failure = unsuitable

        if value := variable.recorded_value():
            return value
        raise failure

    def _star_sources(self, variable: _Global, hops: int) -> list[Import]:
        """Return the star imports that may supply the name, those of the project's modules first."""
        latest_first = reversed(variable.module.star_imported_modules())  # the last import wins
        sources = []
        for module in sorted(latest_first, key=is_standard):
            source = Import(module, variable.name)
            if is_standard(module) and not _can_import(source):
                continue
            if self.may_export(module, variable.name, hops):
                sources.append(source)
        return sources

    def may_export(self, module: str, name: str, hops: int) -> bool:
        """Without this, a search through hundreds of star imports would parse their modules again for every name."""
        if is_standard(module) or f"{module}.{name}" in self._full_names:
            return True
        own_names, star_imported_modules = self._exports(module)
        if name in own_names:
            return True
        return hops > 0 and any(self.may_export(source, name, hops - 1) for source in star_imported_modules)

    def _read_exports(self, name: str) -> tuple[set[str], list[str]]:
        """Return the names that a module has, and the modules from which it imports everything."""
        try:
            module = self.module(name)
        except Unsuitable:
            return set(), []
        return {*module.bindings, *module.file.facts}, module.star_imported_modules()

    def _shadows_submodule(self, package: str, name: str) -> bool:
        """Return whether the package hides its submodule, as `from .name import name` does."""
        if package not in self._full_names:
            return False
        for statement in self.module(package).bindings.get(name, []):
            if isinstance(statement, ast.ImportFrom) and statement.module and statement.module.endswith(name):
                return True
        return False


def _full_module_names(modules: Collection[str]) -> dict[str, str]:
    """Return each module's name in the recording, by every name under which an import may ask for it.

    The folder that a project's imports start from may lie deeper than the one that its files are named from:
    `backend/shop/cart.py` may be imported as `shop.cart`, unless `backend` is itself a package.
    """
    full_names = {}
    for folders_cut in (3, 2, 1, 0):  # the fewer are cut, the better the match, so it comes later
        for module in modules:
            short_name = module.split(".", folders_cut)[-1]
            folder = module.removesuffix(short_name).rstrip(".")
            if folder not in modules:
                full_names[short_name] = module
    return full_names


def _parse_module(file: SourceFile) -> Module:
    if file.text == UNREADABLE:
        detail = f"{file.module} is over 1 MiB, or not text in the encoding that it states"
        raise Unsuitable("unreadable_source", detail)
    try:
        tree = parse_quietly(file.text)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Unsuitable("unreadable_source", f"{file.module}: {error}") from None
    try:
        return Module(file, tree)
    except RecursionError:
        raise Unsuitable("unreadable_source", f"{file.module}: it is nested too deeply") from None


def _recorded_definition(module: Module, fact: Fact) -> Definition | None:
    statement = module.definition_at(fact.name, fact.line)
    return Definition(module, statement, fact.name) if statement else None


def _is_missing(candidate: Import) -> bool:
    """Return whether it asks a standard module for something that this Python lacks."""
    return is_standard(candidate.module) and not _can_import(candidate)


@functools.cache
def _can_import(standard: Import) -> bool:
    """Return whether a standard import works in this Python."""
    if not set(standard.module.split(".")).isdisjoint(_ACTS_ON_IMPORT):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            module = importlib.import_module(standard.module)
            if not standard.name or hasattr(module, standard.name):
                return True
            return importlib.util.find_spec(standard.path) is not None  # the name may be a submodule
    except Exception:
        return False
