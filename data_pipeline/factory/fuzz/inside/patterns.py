"""Texts that match a regular expression."""

import importlib
import random
import string
from typing import Any

_PARSER: Any = importlib.import_module("re._parser")
_CATEGORIES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_SPACE": " ", "CATEGORY_WORD": "abcdex1"}
_ANY = "abcdefg"


def matching(pattern: str, flags: int, draws: random.Random) -> str:
    """Look-arounds are ignored, so the text may not match."""
    return _text(_PARSER.parse(pattern, flags), draws)


def _text(parts: Any, draws: random.Random) -> str:
    return "".join(_part(str(kind), value, draws) for kind, value in parts)


def _part(kind: str, value: Any, draws: random.Random) -> str:
    if kind == "LITERAL":
        return chr(value)
    if kind == "RANGE":
        return chr(draws.randint(*value))
    if kind == "CATEGORY":
        return draws.choice(_CATEGORIES.get(str(value), _ANY))
    if kind in ("ANY", "NOT_LITERAL") or (kind == "IN" and str(value[0][0]) == "NEGATE"):
        return draws.choice(_ANY)
    if kind == "IN":
        return _text([draws.choice(value)], draws)
    if kind == "BRANCH":
        return _text(draws.choice(value[1]), draws)
    if kind == "SUBPATTERN":
        return _text(value[-1], draws)
    if kind.endswith("_REPEAT"):
        fewest, most, item = value
        return "".join(_text(item, draws) for _ in range(draws.randint(fewest, min(most, fewest + 2))))
    return ""
