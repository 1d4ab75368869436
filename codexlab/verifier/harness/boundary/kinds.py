"""The closed list of classes that cross by value, and how each is taken apart and put together again.

Nothing else is ever built from a message. The methods are the listed class's own, so a subclass cannot replace them.
"""

import collections
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ....pysource.syntax import is_special

Parts = list[Any]
# Bits of a class's `__flags__`.
_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9


class Kind(NamedTuple):
    """How the instances of one class cross.

    An immutable value is built from its parts. A mutable value is built empty, from its shape, and then filled.

    Attributes:
        parts: Returns what a value holds, one level deep.
        build: Takes the class, and then the parts or the shape, and returns a new value.
        fill: Makes a mutable value hold these parts. None for an immutable value.
        shape: Returns what must be known to build an empty value, such as an array's dtype.
        keeps_subclasses: Whether an instance of a subclass keeps its own methods, or crosses as the listed class.
        hashes_parts: Whether filling a value hashes its parts, which must therefore be filled first.
        has_attributes: Whether a value's attributes are among its parts.
    """

    parts: Callable[[Any], Parts]
    build: Callable[..., Any]
    fill: Callable[[Any, Parts], object] | None = None
    shape: Callable[[Any], Parts] = lambda value: []
    keeps_subclasses: bool = False
    hashes_parts: bool = False
    has_attributes: bool = False


def by_fields(*names: str) -> Kind:
    """Return the kind of an immutable class whose constructor takes these attributes."""
    return Kind(lambda value: [getattr(value, name) for name in names], lambda cls, *fields: cls(*fields))


def _immutable(base: Any, parts: Callable[[Any], Parts], argument: Callable[..., Any]) -> Kind:
    """Return the kind of a built-in class and its subclasses. `argument` turns the parts into `base`'s one argument."""
    return Kind(parts, lambda cls, *parts: base.__new__(cls, argument(*parts)), keeps_subclasses=True)


def _mutable(base: Any, parts: Callable[[Any], Parts], fill: Callable[[Any, Parts], object], **more: Any) -> Kind:
    return Kind(parts, lambda cls: base.__new__(cls), fill, keeps_subclasses=True, **more)


def _flatten(pairs: Iterable[tuple[Any, Any]]) -> Parts:
    """Turn pairs into `[key, value, key, value, ...]`. `_pairs` does the reverse."""
    return list(itertools.chain.from_iterable(pairs))


def _pairs(parts: Any) -> Iterable[tuple[Any, Any]]:
    return zip(parts[::2], parts[1::2], strict=True)


def _fill_dict(value: Any, parts: Parts) -> None:
    dict.clear(value)
    dict.update(value, _pairs(parts))


def _fill_ordered_dict(value: Any, parts: Parts) -> None:
    collections.OrderedDict.clear(value)
    for key, item in _pairs(parts):
        collections.OrderedDict.__setitem__(value, key, item)


def _fill_default_dict(value: Any, parts: Parts) -> None:
    object.__setattr__(value, "default_factory", parts[0])
    _fill_dict(value, parts[1:])


def _exception_parts(error: BaseException) -> Parts:
    # `args` lacks what some built-in classes add, such as a file's name.
    cause = error.__cause__
    arguments = _built_in_base(type(error)).__reduce__(error)[1]
    return [cause, *arguments]


def _build_exception(cls: Any, cause: BaseException | None, *arguments: Any) -> BaseException:
    """The class's own constructor may take other arguments than it stores, so it is not called."""
    base = _built_in_base(cls)
    error: BaseException = base.__new__(cls, *arguments)
    base.__init__(error, *arguments)
    error.__cause__ = cause
    return error


def _built_in_base(cls: type) -> Any:
    """Return the nearest base that is one of Python's own classes. There always is one: `object`, at the latest."""
    return next(base for base in cls.__mro__ if base.__module__ == "builtins" and not is_written_in_python(base))


def is_written_in_python(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def attributes_of(value: Any) -> dict[str, Any]:
    """Return what an object has in its `__dict__` and its slots.

    Special names are left out: with one such as `__array_interface__`, a value could tell a library what to do.
    """
    cls: type = type(value)
    attributes = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for name, slot in _slots(cls).items():
        try:
            attributes[name] = slot.__get__(value)
        except AttributeError:  # the slot is not set
            continue
    return {name: item for name, item in attributes.items() if not is_special(name)}


@functools.cache
def _slots(cls: type) -> dict[str, Any]:
    slots = {}
    for base in filter(is_written_in_python, cls.__mro__):
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType:
                slots[name] = member
    return slots


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    """Give a value exactly these attributes, bypassing properties and a frozen dataclass's `__setattr__`."""
    cls: type = type(value)
    slots = _slots(cls)
    stored = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else {}
    for name in attributes_of(value).keys() - attributes.keys():
        if name in slots:
            slots[name].__delete__(value)
        else:
            del stored[name]
    for name, item in attributes.items():
        if name in slots:
            slots[name].__set__(value, item)
        elif not is_special(name):
            stored[name] = item


@functools.cache
def with_attributes(kind: Kind) -> Kind:
    """Extend a kind so that a value's attributes cross too.

    The parts then start with the number of attributes, and each attribute's name and value.
    """
    if kind.has_attributes:
        return kind

    def parts(value: Any) -> Parts:
        attributes = attributes_of(value)
        return [len(attributes), *_flatten(attributes.items()), *kind.parts(value)]

    def split(parts: Any) -> tuple[dict[str, Any], Any]:
        end = 1 + 2 * parts[0]
        return dict(_pairs(parts[1:end])), parts[end:]

    def build(cls: type, *parts: Any) -> Any:
        attributes, rest = split(parts)
        value = kind.build(cls, *rest)
        _set_attributes(value, attributes)
        return value

    def fill(value: Any, parts: Parts) -> None:
        assert kind.fill
        attributes, rest = split(parts)
        _set_attributes(value, attributes)
        kind.fill(value, rest)

    if kind.fill:
        return kind._replace(parts=parts, fill=fill, has_attributes=True)
    return kind._replace(parts=parts, build=build, has_attributes=True)


def _zone_parts(zone: Any) -> Parts:
    return list(zone.__getinitargs__())


def _time_kind(*names: str) -> Kind:
    """Return the kind of `time` or `datetime`, whose constructors take `fold` only as a keyword."""
    return Kind(
        parts=by_fields(*names, "tzinfo", "fold").parts,
        build=lambda cls, *fields: cls(*fields[:-1], fold=fields[-1]),
    )


def _rebuild_match(_: type, pattern: Any, text: Any, start: int, end: int, span: tuple[int, int]) -> Any:
    """A match cannot be built, but the search can be repeated."""
    attempts = (pattern.search(text, start, end), pattern.match(text, span[0], end), pattern.fullmatch(text, *span))
    return next(match for match in attempts if match and match.span() == span)


def _signature_parts(code: Any) -> Parts:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return [code.co_name, code.co_flags, *counts, *code.co_varnames]


def _empty_code(_: type, name: str, flags: int, count: int, positional: int, keywords: int, *names: str) -> Any:
    """Only a function's signature crosses, for the sake of `inspect`. Its instructions and constants never do."""
    return (lambda: None).__code__.replace(
        co_name=name,
        co_flags=flags,
        co_varnames=names,
        co_nlocals=len(names),
        co_argcount=count,
        co_posonlyargcount=positional,
        co_kwonlyargcount=keywords,
    )


def _fill_array(value: Any, parts: Parts) -> None:
    value[:] = type(value)(value.typecode, parts[0])


PLAIN_OBJECT = with_attributes(_mutable(object, lambda value: [], lambda value, parts: None))
EXCEPTION = with_attributes(Kind(_exception_parts, _build_exception, keeps_subclasses=True))
ENUM_MEMBER = by_fields("_value_")
_DICT = _mutable(dict, lambda value: _flatten(dict.items(value)), _fill_dict, hashes_parts=True)
_VIA_TEXT = Kind(lambda value: [str(value)], lambda cls, text: cls(text))
_TIME_FIELDS = ("hour", "minute", "second", "microsecond")
# By each class's top-level package and name.
_KINDS = {
    # Exact numbers and texts are JSON's own. These are for their subclasses, and for long integers.
    "builtins.int": _immutable(int, lambda value: [hex(int.__index__(value))], lambda text: int(text, 16)),
    "builtins.float": _immutable(float, lambda value: [float.__float__(value)], float),
    "builtins.str": _immutable(str, lambda value: [str.__str__(value)], str.__str__),
    "builtins.bytes": _immutable(
        bytes, lambda value: [bytes.decode(value, "latin-1")], lambda text: str.encode(text, "latin-1")
    ),
    "builtins.complex": _immutable(complex, lambda value: [value.real, value.imag], complex),
    "builtins.tuple": _immutable(tuple, lambda value: list(tuple.__iter__(value)), lambda *items: items),
    "builtins.frozenset": _immutable(frozenset, lambda value: list(frozenset.__iter__(value)), lambda *items: items),
    "builtins.range": by_fields("start", "stop", "step"),
    "builtins.slice": by_fields("start", "stop", "step"),
    "builtins.ellipsis": by_fields(),
    "builtins.NotImplementedType": by_fields(),
    "builtins.code": Kind(_signature_parts, _empty_code),
    "builtins.list": _mutable(list, list.copy, list.__init__),
    "builtins.set": _mutable(set, lambda value: list(set.__iter__(value)), set.__init__, hashes_parts=True),
    "builtins.dict": _DICT,
    "builtins.bytearray": _mutable(
        bytearray,
        lambda value: [bytearray.decode(value, "latin-1")],
        lambda value, parts: bytearray.__init__(value, parts[0], "latin-1"),
    ),
    "builtins.dict_keys": Kind(list, lambda cls, *keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": Kind(list, lambda cls, *items: dict(enumerate(items)).values()),
    "builtins.dict_items": Kind(_flatten, lambda cls, *parts: dict(_pairs(parts)).items()),
    "builtins.mappingproxy": Kind(lambda value: _flatten(value.items()), lambda cls, *parts: cls(dict(_pairs(parts)))),
    "types.SimpleNamespace": with_attributes(_mutable(types.SimpleNamespace, lambda value: [], lambda *_: None)),
    "collections.Counter": _DICT,
    "collections.OrderedDict": _mutable(
        collections.OrderedDict,
        lambda value: _flatten(collections.OrderedDict.items(value)),
        _fill_ordered_dict,
        hashes_parts=True,
    ),
    "collections.defaultdict": _mutable(
        collections.defaultdict,
        lambda value: [value.default_factory, *_DICT.parts(value)],
        _fill_default_dict,
        hashes_parts=True,
    ),
    "collections.deque": _mutable(
        collections.deque,
        lambda value: [value.maxlen, *collections.deque.__iter__(value)],
        lambda value, parts: collections.deque.__init__(value, parts[1:], parts[0]),
    ),
    "collections.ChainMap": PLAIN_OBJECT,
    "collections.UserDict": PLAIN_OBJECT,
    "collections.UserList": PLAIN_OBJECT,
    "collections.UserString": PLAIN_OBJECT,
    "array.array": Kind(
        parts=lambda value: [value.tobytes()],
        build=lambda cls, code: cls(code),
        fill=_fill_array,
        shape=lambda value: [value.typecode],
    ),
    "datetime.date": by_fields("year", "month", "day"),
    "datetime.time": _time_kind(*_TIME_FIELDS),
    "datetime.datetime": _time_kind("year", "month", "day", *_TIME_FIELDS),
    "datetime.timedelta": by_fields("days", "seconds", "microseconds"),
    "datetime.timezone": Kind(_zone_parts, lambda cls, *arguments: cls(*arguments)),
    "zoneinfo.ZoneInfo": by_fields("key"),
    "decimal.Decimal": _VIA_TEXT,
    "fractions.Fraction": by_fields("numerator", "denominator"),
    "uuid.UUID": _VIA_TEXT,
    "re.Pattern": Kind(by_fields("pattern", "flags").parts, lambda cls, *fields: sys.modules["re"].compile(*fields)),
    "re.Match": Kind(lambda match: [match.re, match.string, match.pos, match.endpos, match.span()], _rebuild_match),
    "pathlib.PurePosixPath": _VIA_TEXT,
    "pathlib.PureWindowsPath": _VIA_TEXT,
    "pathlib.PosixPath": _VIA_TEXT,
    "ipaddress.IPv4Address": _VIA_TEXT,
    "ipaddress.IPv4Network": _VIA_TEXT,
    "ipaddress.IPv4Interface": _VIA_TEXT,
    "ipaddress.IPv6Address": _VIA_TEXT,
    "ipaddress.IPv6Network": _VIA_TEXT,
    "ipaddress.IPv6Interface": _VIA_TEXT,
}
_ARRAY_LIBRARIES = ("numpy", "pandas", "torch")
# No module has these classes under their own names.
_UNEXPORTED: dict[str, type] = {
    "builtins.dict_keys": type({}.keys()),
    "builtins.dict_values": type({}.values()),
    "builtins.dict_items": type({}.items()),
    "builtins.mappingproxy": types.MappingProxyType,
    "builtins.ellipsis": types.EllipsisType,
    "builtins.NotImplementedType": types.NotImplementedType,
    "builtins.code": types.CodeType,
}
_PANDAS_MISSING_VALUES = ("pandas.NAType", "pandas.NaTType")


def listed_kind(name: str) -> Kind | None:
    """Return the kind that is listed under a name such as `collections.deque`, or None."""
    if name.partition(".")[0] in _ARRAY_LIBRARIES:
        from .arrays import ARRAY_KINDS

        return ARRAY_KINDS.get(name)
    return _KINDS.get(name)


def listed_class(name: str) -> type:
    """Return the class that is listed under this name. Only a package that is on the list is ever imported."""
    if not listed_kind(name):
        raise ValueError(f"{name} does not cross by value")
    if name in _UNEXPORTED:
        return _UNEXPORTED[name]
    package, _, attribute = name.partition(".")
    module = __import__(package)
    if name in _PANDAS_MISSING_VALUES:
        module = module.api.typing
    cls: type = getattr(module, attribute)
    return cls


def listed_name(cls: type) -> str | None:
    """Return the name that this very class is listed under, or None. A class that only has the same name gets None."""
    package = str(cls.__module__).partition(".")[0]
    name = f"{package}.{cls.__name__}"
    if listed_kind(name) and listed_class(name) is cls:
        return name
    return None
