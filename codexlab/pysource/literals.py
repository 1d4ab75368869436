"""Values as source text. Only exact standard types are written here, so none of the project's methods is called."""

import collections
import datetime
import decimal
import fractions
import ipaddress
import math
import pathlib
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

from .host import tells_of_host

LONGEST = 300
BUILT_IN = {each.__name__: each for each in (abs, bool, bytes, dict, float, int, len, list, max, min, set, str, tuple)}
_SIZED = (str, bytes, bytearray, list, tuple, set, frozenset, dict)
_MADE_FROM: dict[type, type] = {collections.OrderedDict: dict, collections.Counter: dict, collections.deque: list}
_MADE_FROM_TEXT = {
    pathlib.PosixPath: "pathlib.Path",
    pathlib.PurePosixPath: "pathlib.PurePosixPath",
    uuid.UUID: "uuid.UUID",
    ipaddress.IPv4Address: "ipaddress.IPv4Address",
    ipaddress.IPv6Address: "ipaddress.IPv6Address",
}
_USUAL_DTYPES = ("bool", "int64", "float64", "complex128")
Other = Callable[[Any, int], str]  # writes a value of any other type, in so many characters


class Unwritable(Exception):
    pass


def _refuse(value: Any, room: int) -> str:
    raise Unwritable(type(value).__name__)


def literal(value: Any, room: int = LONGEST, other: Other = _refuse) -> str:
    kind = type(value)
    if room <= 0 or (kind in _SIZED and len(value) > room) or (kind is int and value.bit_length() >= 3 * room):
        raise Unwritable("too long a value")
    if value is None or kind in (bool, int):
        return repr(value)
    if kind is float:
        if math.isnan(value):  # which equals nothing
            raise Unwritable("nan")
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind in (str, bytes, bytearray):
        if tells_of_host(value if kind is str else value.decode("latin-1")) or " at 0x" in repr(value):
            raise Unwritable("a text that tells of this machine")
        return repr(value)
    if kind in _SIZED:
        return _container(value, room, other)
    return (
        _standard(value, lambda part: literal(part, room - 10, other)) or _of_numpy(value, room) or other(value, room)
    )


def _container(value: Any, room: int, other: Other) -> str:
    kind = type(value)
    parts = []
    for item in list(value):
        key = literal(item, room - 10, other)
        parts.append(f"{key}: {literal(value[item], room - 10, other)}" if kind is dict else key)
        room -= len(parts[-1]) + 2
    inner = ", ".join(sorted(parts) if kind in (set, frozenset) else parts)
    if kind is tuple:
        return f"({inner},)" if len(parts) == 1 else f"({inner})"
    if kind is frozenset:
        return f"frozenset([{inner}])"
    return f"[{inner}]" if kind is list else f"{{{inner}}}" if parts or kind is dict else "set()"


def _standard(value: Any, write: Callable[[Any], str]) -> str:
    kind = type(value)
    if kind is complex:
        return f"complex({write(value.real)}, {write(value.imag)})"
    if kind is fractions.Fraction:
        return f"Fraction({write(value.numerator)}, {write(value.denominator)})"
    if kind is decimal.Decimal and value.is_finite():
        return f"Decimal({write(str(value))})"
    if kind in (datetime.date, datetime.timedelta, datetime.timezone, range):
        return repr(value)
    if kind in (datetime.datetime, datetime.time) and type(value.tzinfo) in (type(None), datetime.timezone):
        return repr(value)
    if kind is slice:
        return f"slice({write(value.start)}, {write(value.stop)}, {write(value.step)})"
    if kind is re.Pattern:
        flags = value.flags & ~re.UNICODE.value
        return f"re.compile({write(value.pattern)}{f', {flags}' if flags else ''})"
    if kind in _MADE_FROM_TEXT:
        return f"{_MADE_FROM_TEXT[kind]}({write(str(value))})"
    if kind in _MADE_FROM and len(value) <= LONGEST:
        return f"collections.{kind.__name__}({write(_MADE_FROM[kind](value))})"
    if kind is collections.defaultdict and len(value) <= LONGEST:
        return f"collections.defaultdict({write(value.default_factory)}, {write(dict(value))})"
    return next((name for name, each in BUILT_IN.items() if each is value), "")


def _of_numpy(value: Any, room: int) -> str:
    numpy: Any = sys.modules.get("numpy")
    if numpy is None or type(value).__module__ != "numpy":
        return ""
    if isinstance(value, numpy.generic) and value.dtype.kind in "biufcU":
        return literal(value.item(), room)
    if type(value) is numpy.ndarray and value.dtype.kind in "biufc" and value.size <= room // 3:
        # A float is short to write in an argument, and long in a result.
        items = literal(value.tolist(), 3 * room)
        dtype = "" if value.dtype.name in _USUAL_DTYPES else f", dtype='{value.dtype.name}'"
        if value.size or value.ndim == 1:
            return f"numpy.array({items}{dtype})"
    return ""
