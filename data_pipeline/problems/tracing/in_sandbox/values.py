"""Values as source text. Only exact standard types are written, so none of the project's methods is called."""

import datetime
import decimal
import fractions
import math
from typing import Any

_LONGEST = 300
_SIZED = (str, bytes, list, tuple, set, frozenset, dict)


class Unwritable(Exception):
    pass


def literal(value: Any, room: int = _LONGEST) -> str:
    kind = type(value)
    if room <= 0 or (kind in _SIZED and len(value) > room):
        raise Unwritable
    if value is None or kind in (bool, str, bytes) or (kind is int and value.bit_length() < 3 * room):
        return repr(value)
    if kind is float and not math.isnan(value):  # which equals nothing
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is complex:
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if kind is fractions.Fraction:
        return f"Fraction({literal(value.numerator, room)}, {literal(value.denominator, room)})"
    if kind is decimal.Decimal and value.is_finite():
        return f"Decimal({literal(str(value), room)})"
    if kind in (datetime.date, datetime.timedelta) or (kind in (datetime.datetime, datetime.time) and not value.tzinfo):
        return repr(value)
    if kind not in _SIZED:
        raise Unwritable
    parts = []
    for item in list(value):
        parts.append(literal(item, room - 10) + (f": {literal(value[item], room - 10)}" if kind is dict else ""))
        room -= len(parts[-1]) + 2
    inner = ", ".join(sorted(parts) if kind in (set, frozenset) else parts)
    if kind is tuple:
        return f"({inner},)" if len(parts) == 1 else f"({inner})"
    if kind is frozenset:
        return f"frozenset([{inner}])"
    return f"[{inner}]" if kind is list else f"{{{inner}}}" if parts or kind is dict else "set()"
