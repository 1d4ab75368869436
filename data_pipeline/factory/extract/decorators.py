"""Which decorators go into a program. One that changes no result is left out, with all the code behind it."""

import ast
import contextlib
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.names import local_names

_CACHE = re.compile(r"(lru_)?cache")
_PROPERTY = re.compile(r"_?(cached?|lazy|memoized?)_?(property|readonly|attribute)|reify|cachedproperty", re.I)
# Other packages' decorators that are known by name to leave results alone.
_MARKER = re.compile(
    r"_?(deprecat\w*|n?jit|public|export\w*|overrides?|final|abstractmethod|set_module|dispatchable|memoi[sz]ed?|cacheit"
    r"|cached|not_implemented_for|register\w*|no_type_check|\w*doc|\w*docs?tring\w*|doctest\w*|version(added|changed))"
)


def decorator_name(decorator: ast.expr) -> str:
    """Return the decorator's last name: `lru_cache` for `@functools.lru_cache(8)`."""
    if isinstance(decorator, ast.Call):
        decorator = decorator.func
    if isinstance(decorator, ast.Attribute):
        return decorator.attr
    return decorator.id if isinstance(decorator, ast.Name) else ""


def decorators_to_keep(
    names: Names, module: Module, decorators: list[ast.expr], is_target: bool
) -> list[ast.expr | str]:
    """Return the decorators that may change a result. A string is the text that replaces a decorator."""
    kept: list[ast.expr | str] = []
    for decorator in decorators:
        name = decorator_name(decorator)
        if _PROPERTY.fullmatch(name):
            kept.append("property")
        elif is_target and _CACHE.fullmatch(name):  # a helper may need its cache
            continue
        elif not _returns_its_argument(names, module, decorator) and not _MARKER.fullmatch(name):
            kept.append(decorator)
    return kept


@contextlib.contextmanager
def blame_decorator(decorator: str) -> Iterator[None]:
    """If `decorator` holds a decorator's text, give that as the reason for any Unsuitable that the block raises."""
    try:
        yield
    except Unsuitable:
        if not decorator:
            raise
        without_arguments = decorator.partition("(")[0]
        raise Unsuitable("decorated", f"@{without_arguments}") from None


def _returns_its_argument(names: Names, module: Module, decorator: ast.expr) -> bool:
    """Return whether the decorator is one of the project's functions, and always returns what it decorates."""
    if not isinstance(decorator, ast.Name):
        return False
    try:
        meaning = names.resolve(module, decorator.id)
    except Unsuitable:
        return False
    if not isinstance(meaning, Definition):
        return False
    function = meaning.statement
    if not isinstance(function, ast.FunctionDef) or not function.args.args:
        return False

    parameter = function.args.args[0].arg
    returns = {ast.unparse(node) for node in ast.walk(function) if isinstance(node, ast.Return)}
    return returns == {f"return {parameter}"} and parameter not in local_names(ast.Module(function.body, []))
