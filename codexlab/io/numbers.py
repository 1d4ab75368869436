"""Reading numbers as people write them in a table: 1,250,000, 1.250.000, 1,25e6 or 1.25M."""

import re
from collections.abc import Iterable

MAGNITUDES = {
    "k": 1e3,
    "m": 1e6,
    "b": 1e9,
    "g": 1e9,
    "t": 1e12,
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
    "bn": 1e9,
    "trillion": 1e12,
}
_NUMBER = re.compile(
    r"\+?(?P<digits>[\d.,]*\d[.,]?)"
    r"(?:(?:e|[x\u00d7*]10\^)(?P<exponent>[+-]?\d{1,3}))?"
    rf"(?P<magnitude>{'|'.join(MAGNITUDES)})?"
)
_SPACING = re.compile(r"[\s_'\u2019\udca0]")  # the last is a code page's no-break space
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def _match_number(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(_SPACING.sub("", text.lower()))


def decimal_mark(cells: Iterable[str], usual: str | None) -> str:
    """Return a column's decimal mark, "." or ",".

    A cell such as 2.125 fits either mark, so the first unambiguous cell decides. If there is none, the mark is `usual`.
    A `usual` of None says that the column holds no thousands, so that any mark in it is decimal.
    """
    for cell in cells:
        number = _match_number(cell)
        if not number:
            continue
        marks = re.sub(r"\d", "", number["digits"])
        if not marks:
            continue
        last_mark = marks[-1]
        if marks.count(last_mark) > 1:  # a repeated mark separates thousands
            return "." if last_mark == "," else ","
        is_ambiguous = usual and _GROUPED_THOUSANDS.fullmatch(number["digits"])
        if not is_ambiguous:
            return last_mark
    return usual or "."


def positive_number(text: str, decimal: str) -> float:
    """Return the value of `text`, whose decimal mark is `decimal`, or 0 if it is not a positive number."""
    number = _match_number(text)
    if not number:
        return 0
    whole, _, fraction = number["digits"].partition(decimal)
    if _GROUPED_THOUSANDS.fullmatch(whole):
        digits = re.sub(r"\D", "", whole) + "." + fraction
    else:
        digits = number["digits"].replace(",", ".")
    if digits.count(".") > 1 or "," in digits:
        return 0
    value = float(f"{digits}e{number['exponent'] or 0}") * MAGNITUDES.get(number["magnitude"], 1)
    return value if 1e-100 < value < 1e100 else 0
