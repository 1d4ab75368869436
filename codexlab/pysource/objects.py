"""Writing what a call gave as source text, when it holds objects that have no literal.

The fuzzer writes a reference's results in this way. The verifier writes those of a sample that runs inside its project.
"""

import contextlib
import enum
import types
from collections.abc import Callable
from typing import Any

from .literals import NotSerializable, literal

# These give the plain value of a subclass's instance, whatever the subclass overrides.
_TO_PLAIN_VALUE: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}
# An object with a base class from any other library may hold state that its attributes do not show.
_TRANSPARENT_PACKAGES = ("abc", "typing", "collections", "pydantic")


class ResultWriter:
    """Writes an object as `Having(Class, attribute=value)`, since it may have no equality of its own.

    Args:
        name_of: Returns the name of one of the program's own classes, and None for any other class.
        skips_unwritable: Leave out an attribute that cannot be written, and do not refuse the whole object.
    """

    def __init__(self, name_of: Callable[[Any], str | None], skips_unwritable: bool = False) -> None:
        self._name_of = name_of
        self._skipped_errors = (NotSerializable, RecursionError) if skips_unwritable else ()

    def write(self, value: Any, room: int) -> str:
        """Return an expression of about `room` characters at most, or raise NotSerializable."""
        return literal(value, room, self._write_object)

    def _write_object(self, value: Any, room: int) -> str:
        if isinstance(value, type) and (name := self._name_of(value)):
            return name
        value_class = type(value)
        class_name = self._name_of(value_class)
        if class_name and isinstance(value, enum.Enum):
            return member_text(class_name, value)

        # An instance of a built-in type's subclass is compared as a value of that type.
        for container in (dict, list, tuple, set, frozenset):
            if isinstance(value, container):
                return self.write(container(value), room)
        for scalar, to_plain_value in _TO_PLAIN_VALUE.items():
            if isinstance(value, scalar):
                return literal(to_plain_value(value), room)

        if not class_name or not self._is_transparent(value_class.__mro__[-2]):
            raise NotSerializable(value_class.__name__)
        parts = [class_name]
        for name, attribute in attributes_of(value).items():
            is_empty_cache = name.startswith("_") and attribute is None
            if not is_empty_cache and not name.startswith("__"):
                with contextlib.suppress(*self._skipped_errors):
                    parts.append(f"{name}={self.write(attribute, room - 30)}")
                    room -= len(parts[-1])
        return f"Having({', '.join(parts)})"

    def _is_transparent(self, first_base: type) -> bool:
        return first_base.__module__.partition(".")[0] in _TRANSPARENT_PACKAGES or bool(self._name_of(first_base))


def member_text(enum_name: str, member: Any) -> str:
    """Write an enum's member. A combination of flags has no name of its own."""
    if isinstance(member._name_, str) and member._name_.isidentifier():
        return f"{enum_name}.{member._name_}"
    return f"{enum_name}({literal(member._value_)})"


def attributes_of(value: Any) -> dict[str, Any]:
    """Return what is in the object's `__dict__` and slots, without going through its `__getattribute__`."""
    attributes: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        attributes |= object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__[:-1]:
        if "__slots__" not in vars(base):
            continue
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    attributes[name] = slot.__get__(value)
    return attributes
