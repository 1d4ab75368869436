"""Whether a standalone program's tests could make the arguments that its function needs.

A body may need nothing but the standard library, and still be meant for a pandas frame or a pydantic model. Calling it
with some other value would test what its author never meant.
"""

import ast
import contextlib

from codexlab.data_pipeline.factory.extract.header import Header
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Meaning, Names, OtherModule
from codexlab.data_pipeline.factory.records import PROJECT_NAME, Arguments
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.syntax import parse_quietly

# What these packages put in an annotation describes standard values.
_OF_TYPES_ONLY = ("typing_extensions", "_typeshed", "annotated_types", "numpy")


def require_standard_arguments(
    names: Names, header: Header, recorded: list[Arguments], usable: list[Arguments]
) -> None:
    """Raise Unsuitable if a parameter with no default takes only objects of another package's classes.

    `recorded` are the function's calls, and `usable` is what is left of them in the standalone program.
    """
    finder = _PackageFinder(names, header)
    for parameter in _required_parameters(header.target.function):
        if any(parameter.arg in call for call in usable):
            continue
        packages = [finder.of_annotation(parameter.annotation)]
        packages += [finder.of_recorded_value(call.get(parameter.arg, "")) for call in recorded[:1]]
        if package := next(filter(None, packages), ""):
            raise Unsuitable("needs_other_modules", package)


def _required_parameters(function: ast.FunctionDef) -> list[ast.arg]:
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args]
    required = positional[: len(positional) - len(signature.defaults)]
    for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        if default is None:
            required.append(parameter)
    return [parameter for parameter in required if parameter.arg not in ("self", "cls")]


class _PackageFinder:
    """Each method returns the package without which no such value can be made, or "" if there is none."""

    def __init__(self, names: Names, header: Header) -> None:
        self._names = names
        self._header = header
        self._module = header.target.top.module

    def of_annotation(self, annotation: ast.expr | None) -> str:
        match annotation:
            case ast.Constant(value=str(text)):
                with contextlib.suppress(SyntaxError, ValueError):
                    return self.of_annotation(parse_quietly(f"({text})").body[0].value)  # type: ignore[attr-defined]
            case ast.BinOp(left=left, right=right):
                return self._of_union([left, right])
            case ast.Subscript(value=generic, slice=inside):
                return self._of_generic(generic, inside.elts if isinstance(inside, ast.Tuple) else [inside])
            case ast.Name() | ast.Attribute():
                return self._of_name(self._module, ast.unparse(annotation))
        return ""

    def of_recorded_value(self, text: str) -> str:
        for module, name in PROJECT_NAME.findall(text):
            with contextlib.suppress(Unsuitable):
                if package := self._of_name(self._names.module(module), name):
                    return package
        return ""

    def _of_generic(self, generic: ast.expr, items: list[ast.expr]) -> str:
        kind = ast.unparse(generic).rpartition(".")[2]
        if kind in ("Union", "Optional"):
            return self._of_union(items)
        if kind in ("Literal", "Callable"):
            return ""
        parts = items[:1] if kind == "Annotated" else [generic, *items]
        return next(filter(None, map(self.of_annotation, parts)), "")

    def _of_union(self, alternatives: list[ast.expr]) -> str:
        """One standard alternative is enough, unless that is `None`."""
        packages = [self.of_annotation(item) for item in alternatives if ast.unparse(item) != "None"]
        return packages[0] if packages and all(packages) else ""

    def _of_name(self, module: Module, dotted_name: str) -> str:
        if library := self._library_behind(module, dotted_name):
            return library
        meaning = None
        try:
            meaning = self._follow(module, dotted_name)
            if isinstance(meaning, Definition) and isinstance(meaning.statement, ast.ClassDef):
                self._header.require_copyable(meaning)
        except Unsuitable as unsuitable:
            if unsuitable.reason == "decorated" and isinstance(meaning, Definition):  # such as `@attrs.define`
                return self._library_behind(meaning.module, unsuitable.detail.removeprefix("@"))
            if unsuitable.reason == "needs_other_modules" and not unsuitable.detail.startswith(_OF_TYPES_ONLY):
                return unsuitable.detail
        return ""

    def _library_behind(self, module: Module, dotted_name: str) -> str:
        """Return the library that the module imports the name from, if it has no other way to get it."""
        root = dotted_name.partition(".")[0]
        imports = module.imports_of(root)
        if root in module.typing_only and root not in module.bindings:
            imports = [module.typing_only[root]]
        elif not imports or len(imports) < len(module.bindings[root]):
            return ""
        packages = [source.module.partition(".")[0] for source in imports]
        are_libraries = all(self._names.is_library(package, self._module) for package in packages)
        return packages[0] if are_libraries and packages[0] not in _OF_TYPES_ONLY else ""

    def _follow(self, module: Module, dotted_name: str) -> Meaning | None:
        root, *attributes = dotted_name.split(".")
        meaning = self._names.resolve_in_annotation(module, root)
        for attribute in attributes:
            if isinstance(meaning, OtherModule):
                meaning = self._names.attribute(meaning.name, attribute)
        return meaning
