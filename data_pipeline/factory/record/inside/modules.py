"""A module's text, and what its global names turned out to be, whichever way it imported or defined them."""

import contextlib
import functools
import inspect
import sys
import tokenize
import types
from typing import Any

from .values import literal

_CACHED: type = type(functools.cache(len))
_MOST_CHARACTERS = 2**20


def describe(module: Any) -> dict[str, Any] | None:
    """The host never opens a path that the sandbox names, so the text goes too."""
    namespace = vars(module) if isinstance(module, types.ModuleType) else {}
    file = namespace.get("__file__")
    if not (isinstance(file, str) and file.endswith(".py")):
        return None
    with tokenize.open(file) as source:
        text = source.read(_MOST_CHARACTERS)
    facts = {}
    for name, value in list(namespace.items()):
        with contextlib.suppress(Exception):
            facts[name] = _fact(value)
    return {
        "module": namespace["__name__"],
        "package": namespace.get("__package__") or "",
        "text": text if len(text) < _MOST_CHARACTERS else "",
        "facts": {name: fact for name, fact in facts.items() if fact and not name.startswith("__")},
    }


def _fact(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return {"module": vars(value)["__name__"]}
    if kind in (types.FunctionType, _CACHED):
        function = inspect.unwrap(value)
        code = function.__code__
        place = {"module": function.__globals__["__name__"], "name": code.co_qualname, "line": code.co_firstlineno}
        return place if code.co_qualname.isidentifier() else None
    if kind is types.BuiltinFunctionType or issubclass(kind, type):
        home = sys.modules.get(value.__module__)
        is_named = getattr(home, value.__qualname__, None) is value
        return {"module": value.__module__, "name": value.__qualname__} if is_named else None
    return {"value": literal(value)}
