"""A project's own objects as source text: the call that made each, and the calls that then changed it.

`built(Stack(), _.push(1))` stands for a stack after one push. Nothing here runs a method of the project's.
"""

import contextlib
import dataclasses
import enum
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any

from .values import LONGEST, Unwritable, literal

STATE = "__state"  # after a parameter's name, for the attributes of its value
_MOST_OBJECTS = 5000
_MOST_ATTRIBUTES = 40
_MOST_STEPS = 8
_SHORT = (type(None), bool, int, float, str, bytes)


@dataclasses.dataclass
class _History:
    kept_alive: Any  # or its id would be used again
    call: str
    steps: list[str] = dataclasses.field(default_factory=list)
    last_step: tuple[str, Any] | None = None  # with the state before it: it may have changed nothing


class Objects:
    """`name_of` gives the text for one of the project's classes or functions, and None for any other."""

    def __init__(self, name_of: Callable[[Any], str | None]) -> None:
        self._name_of = name_of
        self._histories: dict[int, _History] = {}

    def write(self, value: Any) -> str:
        steps = self._steps(value)
        text = literal(value, LONGEST, self._object)
        return f"built({', '.join([text, *steps])})" if steps else text

    def write_attributes(self, value: Any) -> str:
        """Those that can be written, as a dictionary."""
        items = []
        for name, each in itertools.islice(attributes_of(value).items(), _MOST_ATTRIBUTES):
            with contextlib.suppress(Unwritable):
                items.append(f"{name!r}: {literal(each, LONGEST, self._object)}")
        return f"{{{', '.join(items)}}}"

    def note_creation(self, value: Any, positional: list[Any], keywords: dict[str, Any]) -> None:
        if id(value) not in self._histories and (name := self._name_of(type(value))):
            if len(self._histories) >= _MOST_OBJECTS:
                self._histories.clear()
            self._histories[id(value)] = _History(value, f"{name}({self._arguments(positional, keywords, LONGEST)})")

    def note_step(self, value: Any, method: str, positional: list[Any], keywords: dict[str, Any]) -> None:
        if (history := self._histories.get(id(value))) and len(self._steps(value)) < _MOST_STEPS:
            history.last_step = f"_.{method}({self._arguments(positional, keywords, LONGEST // 3)})", _outline(value, 4)

    def _steps(self, value: Any) -> list[str]:
        if not (history := self._histories.get(id(value))):
            return []
        if history.last_step and history.last_step[1] != _outline(value, 4):
            history.steps.append(history.last_step[0])
        history.last_step = None
        return history.steps

    def _arguments(self, positional: list[Any], keywords: dict[str, Any], room: int) -> str:
        parts = []
        for prefix, value in [*(("", each) for each in positional), *((f"{k}=", v) for k, v in keywords.items())]:
            parts.append(prefix + literal(value, room - 10, self._object))
            room -= len(parts[-1])
        return ", ".join(parts)

    def _object(self, value: Any, room: int) -> str:
        kind = type(value)
        if (issubclass(kind, type) or kind is types.FunctionType) and (name := self._name_of(value)):
            return name
        if not (name := self._name_of(kind)):
            raise Unwritable(kind.__name__)
        if issubclass(kind, enum.Enum):
            return member_text(name, value)
        if history := self._histories.get(id(value)):
            return history.call
        return f"{name}({self._arguments(*_likely_arguments(value), room)})"


def member_text(name: str, member: Any) -> str:
    is_named = isinstance(member._name_, str) and member._name_.isidentifier()
    return f"{name}.{member._name_}" if is_named else f"{name}({literal(member._value_)})"


def attributes_of(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__[:-1]:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def _likely_arguments(value: Any) -> tuple[list[Any], dict[str, Any]]:
    """For an object whose creation was not seen: most classes store each argument under its own name."""
    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(tuple.__iter__(value)), {}
    makers = (inspect.getattr_static(kind, name) for name in ("__init__", "__new__"))
    maker = next((each for each in map(inspect.unwrap, makers) if type(each) is types.FunctionType), None)
    stored = {name.lstrip("_"): each for name, each in attributes_of(value).items()}
    if maker is None and kind.__mro__[-2].__module__ == "builtins":
        raise Unwritable(kind.__name__)
    parameters = list(inspect.signature(maker).parameters.values())[1:] if maker else []
    keywords = {}
    for each in parameters:
        if each.name in stored and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            if stored[each.name] is not each.default:
                keywords[each.name] = stored[each.name]
        elif each.default is each.empty and each.kind is not each.VAR_KEYWORD:
            raise Unwritable(kind.__name__)
    return [], keywords


def _outline(value: Any, depth: int) -> Any:
    """Enough of a state to see that it has changed."""
    kind = type(value)
    if kind in _SHORT or not depth:
        return value if kind in _SHORT else id(value)
    for base in (dict, list, set, tuple):
        if issubclass(kind, base):
            items = dict.values(value) if base is dict else base.__iter__(value)
            return base.__len__(value), [_outline(each, depth - 1) for each in itertools.islice(items, 8)]
    if kind.__module__ == "collections":
        return len(value) if hasattr(kind, "__len__") else id(value)
    return id(value), [_outline(each, depth - 1) for each in itertools.islice(attributes_of(value).values(), 16)]
