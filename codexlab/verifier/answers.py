"""Compares a program's answer to a case with the expected answer. This runs on the host, on text alone."""

import decimal
import json
import math
import re
from typing import Any, Literal

from codexlab.io.json_limits import long_integers

Rule = Literal["strict", "any_case", "lenient"]
_Lines = list[list[str]]  # the words of each line that is not blank
_DECIMAL = re.compile(r"[-+]?(?:(?:\d*\.\d+|\d+\.)(?:[eE][-+]?\d+)?|\d+[eE][-+]\d+)")
_INTEGER = re.compile(r"-?(?:0|[1-9]\d*)")  # 007 is a string of digits
_TOLERANCE = 1e-6


def printed_matches(actual: str, expected: str, rule: Rule) -> bool:
    """Compare printed output.

    The strict rule wants the same words on the same lines, with a tolerance only where a decimal is expected.
    """
    if rule == "any_case":
        actual = actual.casefold()
        expected = expected.casefold()
    actual_lines = _split_words(actual)
    expected_lines = _split_words(expected)
    if actual_lines == expected_lines or _matches_word_by_word(actual_lines, expected_lines):
        return True
    return rule == "lenient" and _matches_leniently(actual_lines, expected_lines)


def _split_words(text: str) -> _Lines:
    lines = map(str.split, text.splitlines())
    return [words for words in lines if words]


def _matches_word_by_word(actual: _Lines, expected: _Lines) -> bool:
    if list(map(len, actual)) != list(map(len, expected)):
        return False
    for actual_words, expected_words in zip(actual, expected, strict=True):
        if not all(map(_is_same_word, actual_words, expected_words)):
            return False
    return True


def _is_same_word(actual: str, expected: str) -> bool:
    try:
        if _INTEGER.fullmatch(expected) and _DECIMAL.fullmatch(actual):  # 3.0 is 3, but only exactly
            return decimal.Decimal(actual) == decimal.Decimal(expected)
        if actual == expected:
            return True
        return bool(_DECIMAL.fullmatch(expected)) and _is_close(float(actual), float(expected))
    except (ValueError, ArithmeticError):
        return False


def _is_close(actual: float, expected: float) -> bool:
    return math.isclose(actual, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _matches_leniently(actual: _Lines, expected: _Lines) -> bool:
    """Apply APPS's own rule: lines and words may come in any order, and all numbers, even integers, may be near."""
    if set(map(frozenset, actual)) == set(map(frozenset, expected)):
        return True
    try:
        actual_numbers = [list(map(float, words)) for words in actual]
        expected_numbers = [list(map(float, words)) for words in expected]
    except ValueError:
        return False

    has_one_number_a_line = all(len(line) == 1 for line in actual_numbers + expected_numbers)
    if has_one_number_a_line and len(actual_numbers) == len(expected_numbers):
        pairs = zip(actual_numbers, expected_numbers, strict=True)
        if all(abs(got - wanted) <= 1e-8 + 1e-5 * abs(wanted) for [got], [wanted] in pairs):  # as numpy.allclose
            return True
    return set(map(_rounded_set, actual_numbers)) == set(map(_rounded_set, expected_numbers))


def _rounded_set(numbers: list[float]) -> frozenset[float]:
    return frozenset(round(number, 3) for number in numbers)


def returned_matches(actual: str, expected: str, rule: Rule) -> bool:
    """Compare a function's result. Both texts are JSON, so a tuple equals a list."""
    try:
        with long_integers():
            actual_value = json.loads(actual)
            expected_value = json.loads(expected)
        if _is_same_value(actual_value, expected_value):
            return True
        # APPS's own rule also accepts the first item of an expected list.
        if rule == "lenient" and isinstance(expected_value, list) and expected_value:
            return _is_same_value(actual_value, expected_value[0])
        return False
    except (ValueError, OverflowError, RecursionError):
        return False


def _is_same_value(actual: Any, expected: Any) -> bool:
    if isinstance(expected, float) and isinstance(actual, int | float):
        return _is_close(actual, expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(_is_same_value, actual, expected))
    if isinstance(expected, dict) and isinstance(actual, dict):
        return actual.keys() == expected.keys() and all(_is_same_value(actual[key], expected[key]) for key in expected)
    return bool(actual == expected)
