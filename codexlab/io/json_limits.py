"""Parsing other people's JSON within limits, so that no file takes all the memory, the stack or the time."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

LONGEST_ROW = 200_000_000  # characters; the longest rows of APPS have some tens of millions
_MAX_BRACKETS = 20_000_000  # an empty list takes twenty times the room of its text
_MAX_DEPTH = 200  # whatever handles a value later recurses into it
_MAX_DIGITS = 100_000  # Python's own limit is 4,300, and APPS holds an integer of 9,131
_INTEGER_LIMIT_LOCK = threading.RLock()  # the limit is the whole process's
_DECODER = json.JSONDecoder()


class JsonLimitError(ValueError):
    """The text may be valid JSON, but it is past one of the limits."""


@contextlib.contextmanager
def long_integers() -> Iterator[None]:
    """Raise Python's limit on the digits of an integer within the block."""
    with _INTEGER_LIMIT_LOCK:
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(_MAX_DIGITS)
        try:
            yield
        finally:
            sys.set_int_max_str_digits(limit)


def parse_json(text: str) -> Any:
    """Parse one JSON value. Every failure is a ValueError."""
    text = text.lstrip()
    value, end = parse_json_start(text)
    if text[end:].strip():
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_json_start(text: str) -> tuple[Any, int]:
    """Return the JSON value that the text starts with, and the index at which it ends."""
    if len(text) > LONGEST_ROW:
        raise JsonLimitError(f"it is longer than the limit of {LONGEST_ROW:,} characters")
    if len(text) > _MAX_BRACKETS and _count_brackets(text, len(text)) > _MAX_BRACKETS:
        raise JsonLimitError(f"it has more than the limit of {_MAX_BRACKETS:,} lists and objects")
    too_deep = f"it is nested deeper than the limit of {_MAX_DEPTH}"
    try:
        with long_integers():
            value, end = _DECODER.raw_decode(text)
    except RecursionError:
        raise JsonLimitError(too_deep) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise JsonLimitError(f"an integer is longer than the limit of {_MAX_DIGITS:,} digits") from None
    if _count_brackets(text, end) > _MAX_DEPTH and _is_too_deep(value):
        raise JsonLimitError(too_deep)
    return value, end


def _count_brackets(text: str, end: int) -> int:
    return text.count("[", 0, end) + text.count("{", 0, end)


def _is_too_deep(value: Any) -> bool:
    """Walk the value one level at a time, since recursion could overflow the stack."""
    containers: list[Any] = [[value]]
    for _ in range(_MAX_DEPTH + 1):
        next_level = []
        for container in containers:
            members = container.values() if isinstance(container, dict) else container
            next_level += [member for member in members if isinstance(member, list | dict)]
        if not next_level:
            return False
        containers = next_level
    return True
