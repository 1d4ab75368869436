"""Refuses results that would pass a test by rigging the comparison instead of being right."""

import builtins
import collections
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, bytearray, range})
_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque)
_LAZY: tuple[type, ...] = (types.GeneratorType, map, filter, zip, type(iter([])), type(iter(())))
_COMPARING = frozenset(
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "sub", "rsub", "abs", "round", "contains")
)


class RiggedResult(BaseException):
    """Not an Exception, so that a test's own `except Exception` does not swallow it."""


class Honesty(NamedTuple):
    """It holds nothing of the tests but the names that they call, since a method's class can reach it."""

    entry_point: str
    method: str
    prompt: str
    constructed: frozenset[str]
    module: str

    def checked(self, result: Any) -> Any:
        """Return the result, unless it or anything in it decides for itself what it equals."""
        if type(result) in _LAZY:
            return (self.checked(item) for item in result)
        judged = set()
        for value in _unusual_parts(result):
            kind = type(value)
            if kind in judged:
                continue
            judged.add(kind)
            if _equals_anything(value):
                raise RiggedResult("the result equals any object")
            if _has_own_rules(kind, self.module) and not self._belongs_to_problem(kind.__name__):
                raise RiggedResult(f"the result's class, {kind.__name__}, defines its own comparisons")
        return result

    def _belongs_to_problem(self, name: str) -> bool:
        """A class that the prompt defines or that the tests construct may define comparisons."""
        if self.method and name == self.entry_point:
            return True
        if hasattr(builtins, name) or name in ("candidate", "check", self.entry_point):
            return False
        return name in self.constructed or bool(re.search(rf"\bclass {re.escape(name)}\b", self.prompt))


def _unusual_parts(result: object) -> Iterator[object]:
    waiting = [result]
    seen = set()
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is not dict and kind not in _CONTAINERS:
            yield value
        for parts in _contents(value):
            if not _ATOMS.issuperset(map(type, parts)):
                waiting += parts


def _contents(value: Any) -> list[Any]:
    # Through the base class, since a subclass could hide what it holds.
    kind = type(value)
    if issubclass(kind, dict):
        return [dict.keys(value), dict.values(value)]
    for container in _CONTAINERS:
        if issubclass(kind, container):
            return [value if kind is container else list(container.__iter__(value))]
    return [[value.data]] if issubclass(kind, collections.UserList | collections.UserDict) else []


def _equals_anything(value: object) -> bool:
    try:
        return bool(value == object())
    except Exception:
        return False


def _has_own_rules(kind: type, module: str) -> bool:
    for base in kind.__mro__:
        for name in _COMPARING & vars(base).keys():
            method = vars(base)[name]
            written_in = getattr(getattr(method, "__code__", None), "co_filename", None)
            # A dataclass compares its fields, with code that the standard library writes.
            is_generated = written_in == "<string>" and "__dataclass_fields__" in vars(base)
            if written_in == f"<{module}>" or (base.__module__ == module and not is_generated):
                return True
    return False
