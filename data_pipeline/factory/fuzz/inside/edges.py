"""Edge cases: inputs of a kind that the docstring does not speak of, so that the answer may be an accident.

Each odd thing about an input, such as being empty or negative, is given as a regular expression for the words with
which a docstring would speak of it.
"""

import math
import re
from typing import Any

from .parameters import Parameter, Parameters

_NONE = r"\bnone\b|null"
_EMPTY = r"empty|blank|\bno \w+s\b"
_INFINITE = r"inf"
_NEGATIVE = r"(?<!non-)negative|absolute|\bsign|< ?0|less than (0|zero)|below (0|zero)|(?<![\w-])-\d"
_OTHER_OPTION = r"otherwise|\belse\b|other|unknown|invalid|whether|true"
_OUT_OF_RANGE = r"invalid|out of range|not valid|wrap|overflow"
_REVERSED_BOUNDS = r"swap|revers|greater than"
_UNEQUAL_LENGTHS = r"shorte|longe|different length|unequal"

_LAST_IN_CALENDAR = {"month": 12, "day": 31}
_LOWER_BOUND_NAME = re.compile(r"(.*)(low|lower|min|start|begin|left|first)(.*)")
_UPPER_WORDS = {
    "low": "high",
    "lower": "upper",
    "min": "max",
    "start": "end",
    "begin": "end",
    "left": "right",
    "first": "last",
}


def is_edge_case(values: dict[str, Any], parameters: Parameters, docstring: str, program: str) -> bool:
    """`docstring` is the docstring's prose, in lower case."""
    defaults = {name: parameter.declared.default for name, parameter in parameters.items()}
    all_values = defaults | values
    passed_names = values.keys() & parameters

    oddities = []
    for name in passed_names:
        if oddity := _oddity_of(values[name], parameters[name]):
            oddities.append(oddity)
        if _exceeds_upper_bound(name, all_values):
            oddities.append(_REVERSED_BOUNDS)
    if passed_names and _has_unequal_lengths(all_values) and "zip(" in program:
        oddities.append(_UNEQUAL_LENGTHS)
    return any(not re.search(oddity, docstring) for oddity in oddities)


def _oddity_of(value: Any, parameter: Parameter) -> str | None:
    if value is None:
        return _NONE
    if isinstance(value, str | bytes | list | tuple | dict | set) and not value:
        return _EMPTY
    if _is_number(value) and not math.isfinite(value):
        return _INFINITE
    if _is_number(value) and value < 0:
        recorded_negatives = [text for text in parameter.recorded_values if text.startswith("-")]
        if len(recorded_negatives) < 2:  # or else real callers pass them
            return _NEGATIVE
    if _is_out_of_range(value, parameter):
        return _OUT_OF_RANGE
    if isinstance(value, str):
        # The code compares the parameter with several words, and this is none of them.
        options = [choice.lower() for choice in parameter.usage.choices if isinstance(choice, str) and len(choice) > 1]
        if len(options) > 1 and value.lower() not in options:
            return f"{_OTHER_OPTION}|{re.escape(value.lower())}"
    if parameter.declared.annotation in (str, "str", list, "list") and not isinstance(value, str | list):
        return type(value).__name__
    return None


def _is_out_of_range(value: Any, parameter: Parameter) -> bool:
    """Return whether it is a month or a day that no calendar has, or is none of a `Literal`'s values."""
    if _is_number(value) and parameter.declared.name in _LAST_IN_CALENDAR:
        return (
            not 1 <= value <= _LAST_IN_CALENDAR[parameter.declared.name]
            and repr(value) not in parameter.recorded_values
        )
    annotation = str(parameter.declared.annotation)
    is_literal = re.fullmatch(r"(\w+\.)?(Optional\[(\w+\.)?)?Literal\[[^\[\]]*\]+( \| None)?", annotation)
    return bool(is_literal) and isinstance(value, str) and repr(value) not in annotation.replace('"', "'")


def _exceeds_upper_bound(name: str, values: dict[str, Any]) -> bool:
    """Return whether a parameter such as `min_size` is greater than its partner, `max_size`."""
    match = _LOWER_BOUND_NAME.fullmatch(name)
    if not match or not _is_number(values[name]):
        return False
    prefix, lower_word, suffix = match.groups()
    for upper_word in (_UPPER_WORDS[lower_word], "stop"):
        upper_bound = values.get(prefix + upper_word + suffix)
        if _is_number(upper_bound) and upper_bound < values[name]:
            return True
    return False


def _has_unequal_lengths(values: dict[str, Any]) -> bool:
    lengths = {len(value) for value in values.values() if isinstance(value, list | tuple) and value}
    return len(lengths) > 1


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
