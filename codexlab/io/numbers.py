"""Numbers as people write them in a table: 1,250,000, 1.250.000, 1,25e6 or 1.25M."""

import re
from collections.abc import Iterable

MAGNITUDES = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
MAGNITUDES |= {"thousand": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9, "trillion": 1e12}
_NUMBER = re.compile(rf"\+?([\d.,]*\d[.,]?)(?:(?:e|[x\u00d7*]10\^)([+-]?\d{{1,3}}))?({'|'.join(MAGNITUDES)})?")
_SPACING = re.compile(r"[\s_'\u2019\udca0]")  # the last is a code page's no-break space
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def _parts(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(_SPACING.sub("", text.lower()))


def decimal_mark(cells: Iterable[str], usual: str | None) -> str:
    """A column's. A cell such as 2.125 fits either, so the first clear cell decides; with none, it is the usual mark.

    With no usual mark, the column holds no thousands, so any mark in it is decimal.
    """
    for parts in filter(None, map(_parts, cells)):
        if marks := re.sub(r"\d", "", parts[1]):
            if marks.count(marks[-1]) > 1:
                return "." if marks[-1] == "," else ","
            if not (usual and _GROUPED.fullmatch(parts[1])):
                return marks[-1]
    return usual or "."


def positive_number(text: str, decimal: str) -> float:
    """0 for any other text."""
    parts = _parts(text)
    if not parts:
        return 0
    whole, _, fraction = parts[1].partition(decimal)
    digits = re.sub(r"\D", "", whole) + "." + fraction if _GROUPED.fullmatch(whole) else parts[1].replace(",", ".")
    if digits.count(".") > 1 or "," in digits:
        return 0
    number = float(f"{digits}e{parts[2] or 0}") * MAGNITUDES.get(parts[3], 1)
    return number if 1e-100 < number < 1e100 else 0
