"""Writing values as source text.

Only exact standard types are written here, so no method of the code under test is ever called. A text that tells of
the machine, such as one of its paths, is refused, since it must never reach a dataset.
"""

import collections
import datetime
import decimal
import fractions
import ipaddress
import math
import os
import pathlib
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

LONGEST = 300  # characters, roughly
BUILT_IN = {item.__name__: item for item in (abs, bool, bytes, dict, float, int, len, list, max, min, set, str, tuple)}
_NESTING_COST = 10  # characters for each level, which also bounds the depth
_SIZED = (str, bytes, bytearray, list, tuple, set, frozenset, dict)
_MADE_FROM: dict[type, type] = {collections.OrderedDict: dict, collections.Counter: dict, collections.deque: list}
_MADE_FROM_TEXT = {
    pathlib.PosixPath: "pathlib.Path",
    pathlib.PurePosixPath: "pathlib.PurePosixPath",
    uuid.UUID: "uuid.UUID",
    ipaddress.IPv4Address: "ipaddress.IPv4Address",
    ipaddress.IPv6Address: "ipaddress.IPv6Address",
}
_DEFAULT_DTYPES = ("bool", "int64", "float64", "complex128")
ObjectWriter = Callable[[Any, int], str]  # writes a value of any other type, in so many characters

_host_marks: set[str] = set()  # no text may contain one of these
_host_folders: set[str] = set()  # nor be one of these


class NotSerializable(Exception):
    """The value cannot be written as a short expression."""


def learn_host(*paths: str) -> None:
    """From now on, refuse texts that name these paths, Python's or codexlab's folders, or the kernel's build."""
    for name in [*paths, __file__, *sys.path, sys.prefix, sys.base_prefix, os.getcwd()]:
        path = pathlib.PurePosixPath(name)
        if not path.is_absolute() or len(path.parts) < 2:
            continue
        _host_folders.add(f"/{path.parts[1]}")
        if len(path.parts) > 2:
            _host_marks.add(f"/{path.parts[1]}/{path.parts[2]}")
        else:
            _host_marks.add(f"{path}/")
    kernel = os.uname()
    _host_marks.update(mark for mark in (kernel.release, kernel.version) if len(mark) > 8)


def tells_of_host(text: str) -> bool:
    return text in _host_folders or any(mark in text for mark in _host_marks)


def _refuse(value: Any, room: int) -> str:
    raise NotSerializable(type(value).__name__)


def literal(value: Any, room: int = LONGEST, write_object: ObjectWriter = _refuse) -> str:
    """Return an expression of about `room` characters at most, or raise NotSerializable."""
    kind = type(value)
    if room <= 0 or (kind in _SIZED and len(value) > room) or (kind is int and value.bit_length() >= 3 * room):
        raise NotSerializable("too long a value")
    if value is None or kind in (bool, int):
        return repr(value)
    if kind is float:
        return _float(value)
    if kind in (str, bytes, bytearray):
        return _text(value)
    if kind in _SIZED:
        return _container(value, room, write_object)

    def write_part(part: Any) -> str:
        return literal(part, room - _NESTING_COST, write_object)

    text = _standard_object(value, write_part) or _numpy_value(value, room) or _pandas_value(value, room)
    return text or write_object(value, room)


def _float(value: float) -> str:
    if math.isnan(value):  # it equals nothing, so no test could expect it
        raise NotSerializable("nan")
    return repr(value) if math.isfinite(value) else f"float('{value}')"


def _text(value: str | bytes | bytearray) -> str:
    text = value if isinstance(value, str) else value.decode("latin-1")
    holds_address = " at 0x" in repr(value)
    if holds_address or tells_of_host(text):
        raise NotSerializable("a text that tells of this machine")
    return repr(value)


def _container(value: Any, room: int, write_object: ObjectWriter) -> str:
    kind = type(value)
    parts = []
    for item in list(value):
        part = literal(item, room - _NESTING_COST, write_object)
        if kind is dict:
            part += f": {literal(value[item], room - _NESTING_COST, write_object)}"
        parts.append(part)
        room -= len(part) + len(", ")
    if kind in (set, frozenset):
        parts.sort()

    items = ", ".join(parts)
    if kind is list:
        return f"[{items}]"
    if kind is tuple:
        return f"({items},)" if len(parts) == 1 else f"({items})"
    if kind is frozenset:
        return f"frozenset([{items}])"
    if kind is set and not parts:
        return "set()"
    return f"{{{items}}}"


def _standard_object(value: Any, write: Callable[[Any], str]) -> str:
    """Return the call that makes a value of one of the standard library's classes, or "" for any other value."""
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
        return f"re.compile({write(value.pattern)}, {flags})" if flags else f"re.compile({write(value.pattern)})"
    if kind in _MADE_FROM_TEXT:
        return f"{_MADE_FROM_TEXT[kind]}({write(str(value))})"
    if kind in _MADE_FROM and len(value) <= LONGEST:
        return f"collections.{kind.__name__}({write(_MADE_FROM[kind](value))})"
    if kind is collections.defaultdict and len(value) <= LONGEST:
        return f"collections.defaultdict({write(value.default_factory)}, {write(dict(value))})"
    for name, built_in in BUILT_IN.items():
        if value is built_in:
            return name
    return ""


def _numpy_value(value: Any, room: int) -> str:
    """Return a NumPy scalar or a small array of numbers as text, or "" for any other value."""
    numpy: Any = sys.modules.get("numpy")
    if numpy is None or type(value).__module__ != "numpy":
        return ""
    if isinstance(value, numpy.generic) and value.dtype.kind in "biufcU":
        return literal(value.item(), room)
    if type(value) is numpy.ndarray and value.dtype.kind in "biufc" and value.size <= room // 3:
        # A float is short to write in an argument, and long in a result.
        items = literal(value.tolist(), 3 * room)
        dtype = "" if value.dtype.name in _DEFAULT_DTYPES else f", dtype='{value.dtype.name}'"
        if value.size or value.ndim == 1:  # an empty list would lose any other shape
            return f"numpy.array({items}{dtype})"
    return ""


def _pandas_value(value: Any, room: int) -> str:
    """Return a moment, a span of time, or a small series or frame as text, or "" for any other value."""
    pandas: Any = sys.modules.get("pandas")
    kind = type(value)
    if pandas is None or not kind.__module__.startswith("pandas"):
        return ""
    if kind in (pandas.Timestamp, pandas.Timedelta):
        return f"pandas.{kind.__name__}({str(value)!r})"
    if kind not in (pandas.Series, pandas.DataFrame) or value.size > room // 3:
        return ""

    def write_cells(cells: Any) -> str:
        # A missing value is common here, and is compared as equal to another.
        texts = ["None" if pandas.isna(cell) is True else literal(cell, room) for cell in cells.tolist()]
        return f"[{', '.join(texts)}]"

    if kind is pandas.Series:
        data = write_cells(value)
    else:
        columns = [f"{literal(name, room)}: {write_cells(column)}" for name, column in value.items()]
        data = f"{{{', '.join(columns)}}}"
    is_numbered = value.index.tolist() == list(range(len(value)))
    index = "" if is_numbered else f", index={write_cells(value.index)}"
    text = f"pandas.{kind.__name__}({data}{index})"
    if len(text) > 2 * room:
        raise NotSerializable("too long a value")
    return text
