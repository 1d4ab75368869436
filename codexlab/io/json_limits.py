"""Parsing other people's JSON within limits, so that no file takes all the memory, the stack or the time."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

LONGEST_ROW = 200_000_000  # characters; the longest rows of APPS have some tens of millions
_MOST_BRACKETS = 20_000_000  # an empty list takes twenty times the room of its text
_DEEPEST = 200  # whatever handles a value later recurses into it
_MOST_DIGITS = 100_000  # Python's own limit is 4,300, and APPS holds an integer of 9,131
_INTEGER_LIMIT_LOCK = threading.RLock()  # the limit is the whole process's
_DECODER = json.JSONDecoder()


class PastLimit(ValueError):
    """The text may be valid JSON, but is not read."""


@contextlib.contextmanager
def long_integers() -> Iterator[None]:
    with _INTEGER_LIMIT_LOCK:
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(_MOST_DIGITS)
        try:
            yield
        finally:
            sys.set_int_max_str_digits(limit)


def parse_json(text: str) -> Any:
    """Every fault is a ValueError."""
    text = text.lstrip()
    value, end = parse_json_start(text)
    if text[end:].strip():
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_json_start(text: str) -> tuple[Any, int]:
    """The value that the text opens with, and where it ends."""
    if len(text) > LONGEST_ROW:
        raise PastLimit(f"it is longer than the limit of {LONGEST_ROW:,} characters")
    if len(text) > _MOST_BRACKETS and _brackets(text, len(text)) > _MOST_BRACKETS:
        raise PastLimit(f"it has more than the limit of {_MOST_BRACKETS:,} lists and objects")
    too_deep = f"it is nested deeper than the limit of {_DEEPEST}"
    try:
        with long_integers():
            value, end = _DECODER.raw_decode(text)
    except RecursionError:
        raise PastLimit(too_deep) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise PastLimit(f"an integer is longer than the limit of {_MOST_DIGITS:,} digits") from None
    if _brackets(text, end) > _DEEPEST and _is_too_deep(value):
        raise PastLimit(too_deep)
    return value, end


def _brackets(text: str, end: int) -> int:
    return text.count("[", 0, end) + text.count("{", 0, end)


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(_DEEPEST + 1):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for inner in members for each in inner if isinstance(each, list | dict)]
        if not level:
            return False
    return True
