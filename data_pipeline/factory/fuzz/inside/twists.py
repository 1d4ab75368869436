"""Twists: named changes that give an input what plain ones lack, such as depth, duplicates or a key that is taken.

A wrong solution is often right on every plain input. A `flatten` that does not flatten needs a nested list to fail.
"""

import dataclasses
import math
import random
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .generator import WORDS

# These leave an input as valid as it was, so they need no clue from the code.
ORDINARY_TWISTS = ["nested", "overlapping", "pathed", "shared", "queried", "repeated", "unsorted", "tied", "longer"]
_LONGEST_LIST = 10
_ACCENTED = [*"éüñ€ß", "e\N{COMBINING ACUTE ACCENT}"]
_SYMBOLS = ["<b>", "%20", *"&\"'%+/?#=\\.,-_!:@* "]


@dataclasses.dataclass
class Clues:
    """What some code suggests for its inputs.

    Attributes:
        twists: The names of the twists that it reacts to. A name that occurs twice is twice as likely.
        strings: Its strings, the keys of its tables and matches of its patterns.
        numbers: Its numbers.
        names: The variables that it reads.
        types: The classes that it tests values for.
        may_nest: Whether a container may stand where the input has a plain item.
    """

    twists: list[str] = dataclasses.field(default_factory=list)
    strings: list[str] = dataclasses.field(default_factory=list)
    numbers: list[float] = dataclasses.field(default_factory=list)
    names: set[str] = dataclasses.field(default_factory=set)
    types: list[type] = dataclasses.field(default_factory=list)
    may_nest: bool = False


class Context(NamedTuple):
    rng: random.Random
    clues: Clues
    others: list[Any]  # the values in the input's other arguments, at any depth


def _sibling(value: Any, rng: random.Random) -> Any:
    """Return another value that is like this one. Of a container, all but one item stay."""
    match value:
        case bool():
            return not value
        case int() | float():
            return value + rng.choice([1, 2, 3, 7])
        case str() if words := re.findall(r"[A-Za-z]+|\d+", value.partition("@")[0]):  # an address keeps its domain
            old = rng.choice(words)
            new = str(rng.randint(1, 9)) if old.isdigit() else rng.choice(WORDS).lower()
            return value.replace(old, new[0] if len(old) == 1 else new, 1)
        case list() | tuple() if value:
            index = rng.randrange(len(value))
            return type(value)([*value[:index], _sibling(value[index], rng), *value[index + 1 :]])
        case dict() if value:
            key = rng.choice(list(value))
            return value | {key: _sibling(value[key], rng)}
    return value


def _inserted(value: Any, part: Any, rng: random.Random) -> Any:
    position = rng.choice([0, len(value), rng.randint(0, len(value))])
    return value[:position] + part + value[position:]


def _with_key(mapping: dict[Any, Any], key: Any, rng: random.Random) -> dict[Any, Any]:
    return mapping | {key: _sibling(rng.choice([*mapping.values()] or [1]), rng)}


def _repeated(items: Any, context: Context) -> Any:
    if isinstance(items, dict):  # two keys with one value
        key = context.rng.choice(list(items))
        return items | {_sibling(key, context.rng): items[key]}
    return _inserted(items, [context.rng.choice(items)], context.rng)


def _unsorted(items: Any, context: Context) -> Any:
    if isinstance(items, dict):
        return dict(reversed(items.items()))
    return context.rng.sample(items, len(items))


def _tied(items: list[Any], context: Context) -> list[Any]:
    """Add an item that is equal to another in some of its parts."""
    return list(_inserted(items, [_sibling(context.rng.choice(items), context.rng)], context.rng))


def _longer(value: Any, context: Context) -> Any:
    rng = context.rng
    if isinstance(value, dict):
        return _with_key(value, _sibling(rng.choice([*value] or ["a"]), rng), rng)
    if isinstance(value, str):
        own_separators = [text for text in context.clues.strings if not text.isalnum()]
        separator = rng.choice([*re.findall(r"[\W_]+", value), *own_separators] or [""])
        return value + separator + _sibling(value, rng)
    return [*value, *(_sibling(item, rng) for item in value or [1, 2])][:_LONGEST_LIST]


def _shorter(value: Any, context: Context) -> Any:
    size = context.rng.choice([1, 1, 2, len(value) - 1])
    return dict(list(value.items())[:size]) if isinstance(value, dict) else value[:size]


def _shared(value: Any, context: Context) -> Any:
    """Put in the value what another argument holds, such as a key that is then taken."""
    rng = context.rng
    plain = [other for other in context.others if isinstance(other, str | int | float)]
    if isinstance(value, dict):
        keys = [other for other in plain if not value or type(other) in map(type, value)]
        return _with_key(value, rng.choice(keys), rng)
    if isinstance(value, list):
        return _inserted(value, [rng.choice([other for other in plain if type(other) in map(type, value)])], rng)
    return _inserted(value, rng.choice([other for other in plain if isinstance(other, str) and other]), rng)


def _queried(url: str, context: Context) -> str:
    """Give a URL a query with a key of its own, and with one that another argument names."""
    if "://" not in url:
        return url
    keys = [next(iter(other)) for other in context.others if isinstance(other, dict) and other] or context.others
    taken = [f"{key}=2" for key in keys if isinstance(key, str) and key.isidentifier()]
    address, mark, fragment = url.partition("#")
    query = "&".join(["lang=en", *taken[:1]])
    return f"{address}{'&' if '?' in address else '?'}{query}{mark}{fragment}"


def _pathed(value: Any, context: Context) -> Any:
    """Return the keys that lead deep into another argument, as a list or joined by the code's separator."""
    inner = max((other for other in context.others if isinstance(other, dict)), key=lambda other: len(repr(other)))
    keys = []
    while isinstance(inner, dict) and inner:
        keys.append(max(inner, key=lambda key: isinstance(inner[key], dict)))
        inner = inner[keys[-1]]
    if len(keys) < 2:
        return value
    separators = [text for text in context.clues.strings if not text.isalnum()]
    return context.rng.choice(separators or ["."]).join(keys) if isinstance(value, str) else keys


def _overlapping(value: Any, context: Context) -> Any:
    """Return a container that shares a part of what another argument holds, at every depth."""
    alike = [other for other in context.others if type(other) is type(value) and other]
    return _diverged(max(alike, key=lambda other: len(repr(other))), context.rng)


def _diverged(value: Any, rng: random.Random) -> Any:
    if isinstance(value, list) and value:
        return [*value[1:], _sibling(value[0], rng)]
    if not isinstance(value, dict) or not value:
        return _sibling(value, rng)
    # One plain entry moves to a new key, and the others stay with new values.
    moved = next((key for key, item in value.items() if not isinstance(item, dict)), None)
    return {_sibling(key, rng) if key == moved else key: _diverged(item, rng) for key, item in value.items()}


def _nested(value: Any, context: Context) -> Any:
    """Put one or two more levels around an item."""
    rng = context.rng
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    inner = value[key]
    sibling = _sibling(inner, rng)
    for _ in range(rng.choice([1, 2])):
        inner = {key: inner, _sibling(key, rng): sibling} if isinstance(value, dict) else [sibling, inner]
    changed = value.copy()
    changed[key] = inner
    return changed


def _affixed(value: Any, context: Context) -> Any:
    """Bring in one of the code's own strings."""
    rng = context.rng
    part = rng.choice(context.clues.strings)
    if isinstance(value, dict):
        return rng.choice([_with_key(value, part, rng), value | {part: rng.choice(context.clues.strings)}])
    once = _inserted(value, part, rng)
    return rng.choice([once, once, once, part, part + value + part, _inserted(value, part * 2, rng), once + part])


def _padded(text: str, context: Context) -> str:
    """Put spaces around the text, and now and then around each of its separators."""
    rng = context.rng
    if rng.random() < 0.5:
        text = re.sub(r"[,;:=|\n]", r" \g<0> ", text)
    return rng.choice([" ", "  ", "\t"]) + text + rng.choice([" ", "  ", "\n"])


def _spaced(text: str, context: Context) -> str:
    gap = context.rng.choice(["  ", "\n", "\n\n", "\t", " \n  ", "\r\n"])
    return text.replace(" ", gap, 1) if " " in text else text + gap + _sibling(text, context.rng)


def _gapped(text: str, context: Context) -> str:
    """Give a text of several fields one that is empty, blank, padded or repeated."""
    rng = context.rng
    separator = rng.choice([*re.findall(r"[^\w ]", text), *context.clues.strings] or [" "])
    fields = text.split(separator)
    field = rng.choice(fields)
    return separator.join(_inserted(fields, [rng.choice(["", " ", f" {field} ", field])], rng))


def _recased(text: str, context: Context) -> str:
    return context.rng.choice([text.upper(), text.title(), text.swapcase(), text.lower()])


def _encoded(text: str | bytes, context: Context) -> bytes:
    """Return bytes that one encoding reads otherwise than another."""
    plain = text.decode() if isinstance(text, bytes) else text
    return f"{plain}é".encode(context.rng.choice(["latin-1", "utf-8"]))


def _extreme(number: float, context: Context) -> float:
    """Return a number near one of the code's bounds or the input's other numbers, or a very large or small one."""
    rng = context.rng
    bounds = [*context.clues.numbers, *(other for other in context.others if type(other) in (int, float))]
    if bounds and rng.random() < 0.7:
        bound = rng.choice(bounds)
        return type(number)(rng.choice([bound, bound, bound + 1, bound - 1, bound * 2, bound / 2]))
    return type(number)(rng.choice([0, 1, number * 10, number * 1000, number * 10**6, number / 100]))


def _emptied(value: Any, context: Context) -> Any:
    if isinstance(value, list) and value and context.rng.random() < 0.5:  # an empty item among the others
        return _inserted(value, [type(context.rng.choice(value))()], context.rng)
    return context.rng.choice(["", "", " "]) if isinstance(value, str) else type(value)()


def _nulled(value: Any, context: Context) -> Any:
    return _inserted(value, [None], context.rng) if isinstance(value, list) and context.rng.random() < 0.7 else None


def _retyped(value: Any, context: Context) -> Any:
    """Return much the same value as another type."""
    match value:
        case str():
            options: list[Any] = [value.encode(), value.encode(), [value], len(value)]
        case bytes():
            options = [value.decode(), bytearray(value)]
        case int() | float():
            options = [str(value), float(value), int(value), [value], bool(value)]
        case dict():
            options = [list(value.items()), list(value)]
        case _:
            items = sorted(value, key=repr) if isinstance(value, set) else list(value)
            options = [items, tuple(items), *items[:1], "".join(map(str, items)), dict.fromkeys(map(str, items), 1)]
    return context.rng.choice(options)


_TEXTS = (str, bytes)
_NUMBERS = (int, float)
_CONTAINERS = (list, tuple, set, dict)
# By name: the types that a twist suits, and what it does.
TWISTS: dict[str, tuple[tuple[type, ...], Callable[[Any, Context], Any]]] = {
    "repeated": ((list, dict), _repeated),
    "unsorted": ((list, dict), _unsorted),
    "tied": ((list,), _tied),
    "longer": ((list, set, dict, *_TEXTS), _longer),
    "shorter": ((list, tuple, dict, *_TEXTS), _shorter),
    "shared": ((list, set, dict, *_TEXTS), _shared),
    "queried": ((str,), _queried),
    "pathed": ((str, list, tuple), _pathed),
    "overlapping": ((list, dict), _overlapping),
    "nested": ((list, tuple, dict), _nested),
    "affixed": ((dict, *_TEXTS), _affixed),
    "padded": (_TEXTS, _padded),
    "spaced": (_TEXTS, _spaced),
    "gapped": (_TEXTS, _gapped),
    "recased": (_TEXTS, _recased),
    "symbols": (_TEXTS, lambda text, context: _inserted(text, context.rng.choice(_SYMBOLS), context.rng)),
    "accented": (_TEXTS, lambda text, context: _inserted(text, context.rng.choice(_ACCENTED), context.rng)),
    "numeral": (_TEXTS, lambda text, context: context.rng.choice(["42", f"{text}2", f"7{text}"])),
    "encoded": (_TEXTS, _encoded),
    "infinite": (_NUMBERS, lambda _, context: context.rng.choice([math.nan, math.inf, -math.inf])),
    "negated": (_NUMBERS, lambda number, _: -number),
    "fractional": ((float,), lambda number, context: round(number + context.rng.random(), 5)),
    "extreme": (_NUMBERS, _extreme),
    "emptied": ((*_TEXTS, *_NUMBERS, *_CONTAINERS), _emptied),
    "nulled": ((*_TEXTS, *_NUMBERS, *_CONTAINERS), _nulled),
    "retyped": ((*_TEXTS, *_NUMBERS, *_CONTAINERS), _retyped),
}
