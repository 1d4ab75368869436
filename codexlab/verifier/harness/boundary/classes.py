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
_METHOD_TYPES = (types.FunctionType, property, classmethod, staticmethod)
# Such as `function` and `generator`, which are not among the built-in names.
_BUILT_IN_TYPES = {cls.__name__: cls for cls in vars(types).values() if isinstance(cls, type)}


class ResolvedClass(NamedTuple):
    """The local classes that a reference stands for. The two differ only for a library's class, on a side that trusts.

    Attributes:
        of_instances: The class that arriving instances get.
        as_value: What arrives when the class itself is sent.
    """

    of_instances: type
    as_value: type


class Classes:
    """All the classes that have crossed: listed classes, twins, and classes that one side has described to the other.

    Args:
        owner: The way to the other process, for mirrors.
        find_class: Returns this process's class of a given module and name, if the class may be used.
        trusts_other_side: Take any library's class that `find_class` gives as a value, and not only exceptions.
    """

    def __init__(self, owner: Owner, find_class: Callable[[str, str], type | None], trusts_other_side: bool) -> None:
        self._owner = owner
        self._find_class = find_class
        self._trusts_other_side = trusts_other_side
        self._references: dict[type, Reference] = {object: _OBJECT}
        self._by_name: dict[str, type] = {_OBJECT: object}
        self._numbers = itertools.count(1)
        self._own_by_number: dict[int, type] = {}
        self._theirs_by_number: dict[int, ResolvedClass] = {}
        self._crossing_cache: dict[type, tuple[type, Kind | None]] = {}
        self.twins: set[type] = set()
        self.twin_method_names: set[str] = set()  # also of the twins that the other side turned out not to have
        self.unsent: list[list[Any]] = []  # descriptions, each after those of its bases

    def add_twin(self, name: str, cls: type) -> None:
        self.twins.add(cls)
        for member_name, member in vars(cls).items():
            if type(member) in _METHOD_TYPES:
                self.twin_method_names.add(member_name)
        self._references[cls] = _TWIN + name
        self._by_name[_TWIN + name] = cls
        self._crossing_cache.clear()

    def remove_twin(self, name: str) -> None:
        cls = self._by_name.pop(_TWIN + name)
        self.twins.remove(cls)
        del self._references[cls]
        self._crossing_cache.clear()

    def kind_of(self, cls: type) -> Kind | None:
        return self.crossing(cls)[1]

    def crossing(self, cls: type) -> tuple[type, Kind | None]:
        """Return the class that an instance of `cls` crosses as, and its kind. The kind is None for a proxy."""
        crossing = self._crossing_cache.get(cls)
        if crossing is None:
            crossing = self._crossing_cache[cls] = self._find_crossing(cls)
        return crossing

    def _find_crossing(self, cls: type) -> tuple[type, Kind | None]:
        if issubclass(cls, BaseException):
            return cls, kinds.EXCEPTION
        if cls in self.twins:
            return cls, twin_kind(cls)
        base, kind = _listed_base(cls)
        if kind is None or kind.keeps_subclasses:
            return cls, kind
        return base, kind

    def reference(self, cls: type) -> Reference:
        """Return what messages call this class. A class that is neither listed nor a twin is described on first use."""
        reference = self._references.get(cls)
        if reference is None:
            reference = self._references[cls] = kinds.listed_name(cls) or self._describe(cls)
            if isinstance(reference, str):
                self._by_name[reference] = cls
        return reference

    def _describe(self, cls: type) -> int:
        """Queue a description, from which the other process's `learn` makes a mirror. Return the class's number."""
        bases = [self.reference(base) for base in cls.__bases__]
        mirrored_classes = []  # the classes whose members the mirror must forward
        for base in cls.__mro__:
            is_described = base is cls or isinstance(self.reference(base), int)
            # The other process has the built-in exceptions, and needs none of their methods.
            if is_described and not (issubclass(base, BaseException) and base.__module__ == "builtins"):
                mirrored_classes.append(base)
        number = next(self._numbers)
        self._own_by_number[number] = cls
        self.unsent.append([number, str(cls.__module__), cls.__qualname__, bases, names_defined_by(mirrored_classes)])
        return number

    def resolve(self, reference: Reference) -> ResolvedClass:
        """Look up a reference that has arrived. A side writes its own numbers as they are, and the other's negated."""
        if isinstance(reference, int) and reference > 0:
            return self._theirs_by_number[reference]
        if isinstance(reference, int):
            cls = self._own_by_number[-reference]
        elif reference in self._by_name:
            cls = self._by_name[reference]
        else:
            cls = self._by_name[reference] = kinds.listed_class(reference)
        return ResolvedClass(cls, cls)

    def learn(self, number: int, module: str, qualified_name: str, bases: list[Reference], defined: list[str]) -> None:
        """Take in the other process's description of one of its classes."""
        real = self._find_class(module, qualified_name)
        if real and kinds.listed_name(real):
            raise ValueError(f"a class poses as {qualified_name}, which crosses by value")
        if real and issubclass(real, BaseException):  # it needs no mirror, and `except` must recognise it
            self._theirs_by_number[number] = ResolvedClass(real, real)
            return

        local_bases = []
        for reference in bases:
            base = self.resolve(reference).of_instances
            if self._can_extend(base):
                local_bases.append(base)
        is_copy = any(map(_holds_data, local_bases))
        mirrored = Mirrored(self._owner, frozenset(defined), is_copy, posing_as=real)
        mirror = make_mirror(qualified_name.rpartition(".")[2], module, tuple(local_bases), mirrored)
        if isinstance(real, abc.ABCMeta):  # so that the mirrors of its subclasses count too
            real.register(mirror)
        self._references[mirror] = -number
        as_value = real if real and self._trusts_other_side else mirror
        self._theirs_by_number[number] = ResolvedClass(mirror, as_value)

    def _can_extend(self, base: type) -> bool:
        """Return whether a mirror may inherit from this class."""
        if is_mirror(base) or issubclass(base, BaseException):
            return True
        _, kind = _listed_base(base)
        if base is object or isinstance(base, enum.EnumMeta):
            return False
        return kind is None or kind.keeps_subclasses


def _listed_base(cls: type) -> tuple[type, Kind | None]:
    """Return the nearest listed class that `cls` is or inherits from, and its kind; or `object` and None."""
    for base in cls.__mro__:
        if is_mirror(base):
            continue
        if name := kinds.listed_name(base):
            return base, kinds.listed_kind(name)
    return object, None


def _holds_data(cls: type) -> bool:
    """Return whether an instance has data that crosses by value, as an exception or a subclass of `list` does."""
    if issubclass(cls, BaseException):
        return True
    _, kind = _listed_base(cls)
    return kind is not None


def twin_kind(cls: type) -> Kind | None:
    """Return the kind that the class has as a twin.

    It is None if an instance holds something that is neither an attribute nor a listed class's data.
    """
    if issubclass(cls, enum.Enum):
        return kinds.ENUM_MEMBER
    if issubclass(cls, BaseException):
        return kinds.EXCEPTION
    _, kind = _listed_base(cls)
    if kind:
        return kinds.with_attributes(kind) if kind.keeps_subclasses else None
    for base in cls.__mro__:
        has_fields_in_c = not kinds.is_written_in_python(base) and base.__basicsize__ != object.__basicsize__
        if has_fields_in_c:
            return None
    return kinds.PLAIN_OBJECT


def look_up(namespace: dict[str, Any], qualified_name: str) -> Any:
    """Return the value of a dotted name, or None. Only dictionaries are read, so no module's `__getattr__` runs."""
    *owners, name = qualified_name.split(".")
    for owner in owners:
        namespace = getattr(namespace.get(owner), "__dict__", {})
    return namespace.get(name)


def find_loaded(module: str, qualified_name: str) -> Any:
    """Return what a module has under this name, or None. Nothing is imported."""
    value = look_up(getattr(sys.modules.get(module), "__dict__", {}), qualified_name)
    if value is None and module == "builtins":
        return _BUILT_IN_TYPES.get(qualified_name)
    return value
