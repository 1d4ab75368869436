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

from .....pysource.literals import LONGEST, NotSerializable, literal
from .....pysource.objects import attributes_of, member_text

_MOST_OBJECTS = 5000
_MOST_ATTRIBUTES = 40
_MOST_STEPS = 8
_ATOMS = (type(None), bool, int, float, str, bytes)


@dataclasses.dataclass
class _History:
    kept_alive: Any  # or its id would be used again
    call: str
    steps: list[str] = dataclasses.field(default_factory=list)
    pending_step: str = ""  # it may turn out to have changed nothing
    state_before_it: Any = None


class Objects:
    """`name_of` gives the text for one of the project's classes or functions, and None for any other."""

    def __init__(self, name_of: Callable[[Any], str | None]) -> None:
        self._name_of = name_of
        self._histories: dict[int, _History] = {}

    def write(self, value: Any) -> str:
        steps = self._steps(value)
        text = literal(value, LONGEST, self._write_object)
        return f"built({', '.join([text, *steps])})" if steps else text

    def write_attributes(self, value: Any) -> str:
        """Return a dictionary of the attributes that can be written."""
        items = []
        for name, attribute in itertools.islice(attributes_of(value).items(), _MOST_ATTRIBUTES):
            with contextlib.suppress(NotSerializable):
                items.append(f"{name!r}: {literal(attribute, LONGEST, self._write_object)}")
        return f"{{{', '.join(items)}}}"

    def note_creation(self, value: Any, positional: list[Any], keywords: dict[str, Any]) -> None:
        if id(value) not in self._histories and (name := self._name_of(type(value))):
            if len(self._histories) >= _MOST_OBJECTS:
                self._histories.clear()
            self._histories[id(value)] = _History(
                value, f"{name}({self._write_arguments(positional, keywords, LONGEST)})"
            )

    def note_step(self, value: Any, method: str, positional: list[Any], keywords: dict[str, Any]) -> None:
        """Note a method call that is about to run."""
        history = self._histories.get(id(value))
        if history and len(self._steps(value)) < _MOST_STEPS:
            step = f"_.{method}({self._write_arguments(positional, keywords, LONGEST // 3)})"
            history.pending_step, history.state_before_it = step, _outline(value)

    def _steps(self, value: Any) -> list[str]:
        """Return the calls that have changed the object. Only now can it be seen whether the last one did."""
        history = self._histories.get(id(value))
        if not history:
            return []
        if history.pending_step and history.state_before_it != _outline(value):
            history.steps.append(history.pending_step)
        history.pending_step = ""
        return history.steps

    def _write_arguments(self, positional: list[Any], keywords: dict[str, Any], room: int) -> str:
        parts = []
        prefixes = [""] * len(positional) + [f"{name}=" for name in keywords]
        for prefix, value in zip(prefixes, [*positional, *keywords.values()], strict=True):
            parts.append(prefix + literal(value, room - 10, self._write_object))
            room -= len(parts[-1])
        return ", ".join(parts)

    def _write_object(self, value: Any, room: int) -> str:
        kind = type(value)
        if (issubclass(kind, type) or kind is types.FunctionType) and (name := self._name_of(value)):
            return name
        if not (name := self._name_of(kind)):
            raise NotSerializable(kind.__name__)
        if issubclass(kind, enum.Enum):
            return member_text(name, value)
        if history := self._histories.get(id(value)):
            return history.call
        return f"{name}({self._write_arguments(*_likely_arguments(value), room)})"


def _likely_arguments(value: Any) -> tuple[list[Any], dict[str, Any]]:
    """Guess how an object was made, if that was not seen: most classes store each argument under its own name."""
    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(tuple.__iter__(value)), {}

    if fields := _pydantic_fields(value):
        return [], fields

    stored = {name.lstrip("_"): attribute for name, attribute in attributes_of(value).items()}
    keywords = {}
    for parameter in _constructor_parameters(kind):
        takes_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if takes_keyword and parameter.name in stored:
            if stored[parameter.name] is not parameter.default:
                keywords[parameter.name] = stored[parameter.name]
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            raise NotSerializable(kind.__name__)
    return [], keywords


def _pydantic_fields(value: Any) -> dict[str, Any]:
    """Return the fields that a pydantic model was given, under the names that its constructor takes."""
    declared = inspect.getattr_static(type(value), "__pydantic_fields__", {})
    if not declared:
        return {}
    given = object.__getattribute__(value, "__pydantic_fields_set__")
    stored = attributes_of(value)
    return {field.alias or name: stored[name] for name, field in declared.items() if name in given}


def _constructor_parameters(kind: type) -> list[inspect.Parameter]:
    for name in ("__init__", "__new__"):
        constructor = inspect.unwrap(inspect.getattr_static(kind, name))
        if type(constructor) is types.FunctionType:
            return list(inspect.signature(constructor).parameters.values())[1:]
    if kind.__mro__[-2].__module__ == "builtins":  # such as a list's subclass, whose items are no attributes
        raise NotSerializable(kind.__name__)
    return []


def _outline(value: Any, depth: int = 4) -> Any:
    """Return enough of an object's state to see later that it has changed."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if depth == 0:
        return id(value)
    for base in (dict, list, set, tuple):
        if issubclass(kind, base):
            items = dict.values(value) if base is dict else base.__iter__(value)
            return base.__len__(value), [_outline(item, depth - 1) for item in itertools.islice(items, 8)]
    if kind.__module__ == "collections":
        return len(value) if hasattr(kind, "__len__") else id(value)
    attributes = itertools.islice(attributes_of(value).values(), 16)
    return id(value), [_outline(attribute, depth - 1) for attribute in attributes]
