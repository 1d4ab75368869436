"""How one process names a class to the other, and which kind of value its instances are."""

import abc
import enum
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from . import kinds
from .kinds import Kind
from .mirrors import Mirrored, Owner, is_mirror, make_mirror, names_defined_by

Reference = str | int  # the name of a listed class or of a twin, or the number of a class that has been described
_TWIN = "twin "
_OBJECT = "object"
_METHODS = (types.FunctionType, property, classmethod, staticmethod)
# Such as `function` and `generator`, which are not among the built-in names.
_BUILT_IN_TYPES = {cls.__name__: cls for cls in vars(types).values() if isinstance(cls, type)}


class Foreign(NamedTuple):
    """A class that the other process has described."""

    of_instances: type
    as_value: type


class Classes:
    """A twin is a class that both processes have made from the same source, such as the prompt's `ListNode`."""

    def __init__(self, owner: Owner, find_class: Callable[[str, str], type | None], trusts: bool) -> None:
        """With `trusts`, any library's class that `find_class` gives is taken as a value, and not only exceptions."""
        self._owner = owner
        self._find_class = find_class
        self._trusts = trusts
        self._references: dict[type, Reference] = {object: _OBJECT}
        self._named: dict[str, type] = {_OBJECT: object}
        self._numbers = itertools.count(1)
        self._described: dict[int, type] = {}  # our own, by our numbers
        self._foreign: dict[int, Foreign] = {}  # theirs, by their numbers
        self._crossings: dict[type, tuple[type, Kind | None]] = {}
        self.twins: set[type] = set()
        self.twins_methods: set[str] = set()  # also of those that the other side turned out not to have
        self.unsent: list[list[Any]] = []  # descriptions, each after those of its bases

    def add_twin(self, name: str, cls: type) -> None:
        self.twins.add(cls)
        self.twins_methods.update(name for name, member in vars(cls).items() if type(member) in _METHODS)
        self._references[cls] = _TWIN + name
        self._named[_TWIN + name] = cls
        self._crossings.clear()

    def remove_twin(self, name: str) -> None:
        cls = self._named.pop(_TWIN + name)
        self.twins.remove(cls)
        del self._references[cls]
        self._crossings.clear()

    def kind_of(self, cls: type) -> Kind | None:
        return self.crossing(cls)[1]

    def crossing(self, cls: type) -> tuple[type, Kind | None]:
        """The class that an instance crosses as, and its kind. It has none if it crosses as a proxy."""
        if (known := self._crossings.get(cls)) is None:
            known = self._crossings[cls] = self._find_crossing(cls)
        return known

    def _find_crossing(self, cls: type) -> tuple[type, Kind | None]:
        if issubclass(cls, BaseException):
            return cls, kinds.EXCEPTION
        if cls in self.twins:
            return cls, twin_kind(cls)
        base, kind = _listed_base(cls)
        return (cls if kind is None or kind.keeps_subclasses else base), kind

    def reference(self, cls: type) -> Reference:
        if (known := self._references.get(cls)) is None:
            known = self._references[cls] = kinds.listed_name(cls) or self._describe(cls)
            if isinstance(known, str):
                self._named[known] = cls
        return known

    def _describe(self, cls: type) -> int:
        bases = [self.reference(base) for base in cls.__bases__]
        own = [base for base in cls.__mro__ if base is cls or isinstance(self.reference(base), int)]
        # The other process has the built-in exceptions, and needs none of their methods.
        own = [base for base in own if not (issubclass(base, BaseException) and base.__module__ == "builtins")]
        number = next(self._numbers)
        self._described[number] = cls
        self.unsent.append([number, str(cls.__module__), cls.__qualname__, bases, names_defined_by(own)])
        return number

    def resolve(self, reference: Reference) -> Foreign:
        """Each side writes its own numbers as they are, and the other's as their negatives."""
        if isinstance(reference, int) and reference > 0:
            return self._foreign[reference]
        if isinstance(reference, int):
            cls = self._described[-reference]
        elif reference in self._named:
            cls = self._named[reference]
        else:
            cls = self._named[reference] = kinds.listed_class(reference)
        return Foreign(cls, cls)

    def learn(self, number: int, module: str, qualified_name: str, bases: list[Reference], defined: list[str]) -> None:
        real = self._find_class(module, qualified_name)
        if real and kinds.listed_name(real):
            raise ValueError(f"a class poses as {qualified_name}, which crosses by value")
        if real and issubclass(real, BaseException):
            self._foreign[number] = Foreign(real, real)
            return
        own_bases = tuple(
            base for base in (self.resolve(base).of_instances for base in bases) if self._can_extend(base)
        )
        is_copy = any(issubclass(base, BaseException) or _listed_base(base)[1] for base in own_bases)
        mirrored = Mirrored(self._owner, frozenset(defined), is_copy, real)
        mirror = make_mirror(qualified_name.rpartition(".")[2], module, own_bases, mirrored)
        if isinstance(real, abc.ABCMeta):  # so that the mirrors of its subclasses count too
            real.register(mirror)
        self._references[mirror] = -number
        self._foreign[number] = Foreign(mirror, real if real and self._trusts else mirror)

    def _can_extend(self, base: type) -> bool:
        if is_mirror(base) or issubclass(base, BaseException):
            return True
        kind = _listed_base(base)[1]
        return base is not object and not isinstance(base, enum.EnumMeta) and (kind is None or kind.keeps_subclasses)


def _listed_base(cls: type) -> tuple[type, Kind | None]:
    for base in cls.__mro__:
        if not is_mirror(base) and (name := kinds.listed_name(base)):
            return base, kinds.listed_kind(name)
    return object, None


def twin_kind(cls: type) -> Kind | None:
    """None if an instance holds something that is neither an attribute nor a listed class's data."""
    if issubclass(cls, enum.Enum):
        return kinds.ENUM_MEMBER
    if issubclass(cls, BaseException):
        return kinds.EXCEPTION
    if kind := _listed_base(cls)[1]:
        return kinds.with_attributes(kind) if kind.keeps_subclasses else None
    is_plain = all(
        kinds.is_written_in_python(base) or base.__basicsize__ == object.__basicsize__ for base in cls.__mro__
    )
    return kinds.PLAIN_OBJECT if is_plain else None


def look_up(namespace: dict[str, Any], qualified_name: str) -> Any:
    """None if it is not there. It reads dictionaries only, so that no module's `__getattr__` runs."""
    *owners, name = qualified_name.split(".")
    for owner in owners:
        namespace = getattr(namespace.get(owner), "__dict__", {})
    return namespace.get(name)


def loaded(module: str, qualified_name: str) -> Any:
    """What a module that is already loaded has under this name."""
    found = look_up(getattr(sys.modules.get(module), "__dict__", {}), qualified_name)
    return _BUILT_IN_TYPES.get(qualified_name) if found is None and module == "builtins" else found
