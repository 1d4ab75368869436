"""Whether a program's answer to a case is the expected one. This runs on the host, on text alone."""

import decimal
import json
import math
import re
from typing import Any, Literal

from codexlab.io.json_limits import long_integers

Rule = Literal["strict", "any_case", "lenient"]
_DECIMAL = re.compile(r"[-+]?(?:(?:\d*\.\d+|\d+\.)(?:[eE][-+]?\d+)?|\d+[eE][-+]\d+)")
_WHOLE = re.compile(r"-?(?:0|[1-9]\d*)")  # 007 is a string of digits
_TOLERANCE = 1e-6


def printed_matches(actual: str, expected: str, rule: Rule) -> bool:
    """Strictly, the same words on the same lines, with a tolerance only where a decimal is expected."""
    if rule == "any_case":
        actual = actual.casefold()
        expected = expected.casefold()
    got, wanted = ([words for line in text.splitlines() if (words := line.split())] for text in (actual, expected))
    if got == wanted:
        return True
    if [*map(len, got)] == [*map(len, wanted)] and all(
        all(map(_same_word, *pair)) for pair in zip(got, wanted, strict=True)
    ):
        return True
    return rule == "lenient" and _loosely_matches(got, wanted)


def _same_word(actual: str, expected: str) -> bool:
    try:
        if _WHOLE.fullmatch(expected) and _DECIMAL.fullmatch(actual):
            return decimal.Decimal(actual) == decimal.Decimal(expected)
        return actual == expected or (bool(_DECIMAL.fullmatch(expected)) and _is_close(float(actual), float(expected)))
    except (ValueError, ArithmeticError):
        return False


def _is_close(actual: float, expected: float) -> bool:
    return math.isclose(actual, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _loosely_matches(got: list[list[str]], wanted: list[list[str]]) -> bool:
    """APPS's own rule: lines and words in any order, and numbers that are near, whole ones too."""
    if {*map(frozenset, got)} == {*map(frozenset, wanted)}:
        return True
    try:
        first, second = ([[*map(float, line)] for line in lines] for lines in (got, wanted))
    except ValueError:
        return False
    has_one_number_a_line = len(first) == len(second) and all(len(line) == 1 for line in first + second)
    if has_one_number_a_line and all(
        abs(a - b) <= 1e-8 + 1e-5 * abs(b) for (a,), (b,) in zip(first, second, strict=True)
    ):
        return True
    rounded = [{frozenset(round(number, 3) for number in line) for line in lines} for lines in (first, second)]
    return rounded[0] == rounded[1]


def returned_matches(actual: str, expected: str, rule: Rule) -> bool:
    """Both are JSON, so a tuple equals a list. APPS's own rule also accepts the first item of an expected list."""
    try:
        with long_integers():
            got = json.loads(actual)
            wanted = json.loads(expected)
        accepted = [wanted, *(wanted[:1] if rule == "lenient" and isinstance(wanted, list) else [])]
        return any(_same_value(got, each) for each in accepted)
    except (ValueError, OverflowError, RecursionError):
        return False


def _same_value(actual: Any, expected: Any) -> bool:
    if isinstance(expected, float) and isinstance(actual, int | float):
        return _is_close(actual, expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(_same_value, actual, expected))
    if isinstance(expected, dict) and isinstance(actual, dict):
        return actual.keys() == expected.keys() and all(_same_value(actual[key], expected[key]) for key in expected)
    return bool(actual == expected)
