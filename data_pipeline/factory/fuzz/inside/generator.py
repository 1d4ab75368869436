"""A new value of a given type, as source text. Values are small and plain, as in a test that a person would write."""

import ast
import collections.abc
import contextlib
import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import random
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from .....pysource.literals import NotSerializable, literal
from ...record.inside.objects import member_text
from .hints import evaluated
from .patterns import matching
from .subject import Subject
from .usage import ARRAY, Usage, constants_in

WORDS = ["apple", "cat", "dog", "hello", "world", "Python", "data", "x", "ab", "level", "Alice", "tree", "blue"]
_TEXTS = {
    "url|uri|link": ["https://example.com/a/b", "http://example.org:8080/p?q=1&r=2#top", "https://www.example.net/"],
    "path|file|dir|folder": ["docs/index.html", "a/b/c.txt", "report.pdf", "/srv/app/main.py", "data.tar.gz", "a/b/"],
    "mail": ["ann@example.com", "bob.lee@example.org", "info+x@mail.example.net"],
    "host|domain": ["example.com", "www.example.org", "a.b.example.net"],
    "(^|_)ip|addr": ["192.0.2.1", "198.51.100.27", "203.0.113.255", "2001:db8::1"],
    "version": ["1.2.3", "0.10.0", "2.0", "10.4.1"],
    "date": ["2020-02-29", "1999-12-31", "2014-07-04"],
    "hex|colou?r": ["#ff8800", "#1a2b3c", "00ff7f"],
    "sep|delim": [",", "-", " ", ";", "/"],
    "^(c|ch|char|character|letter)$": ["a", "Z", "7", " ", "_", "e"],
    "encoding|charset": ["utf-8", "ascii", "latin-1"],
    "text|sentence|line|doc|content": [
        "The quick brown fox.",
        "one two  three",
        "First line\nsecond line\n",
        " Hi, Bob! ",
    ],
    "name|ident": ["snake_case_name", "CamelCaseName", "mixedCase", "pkg.module.item", "two words", "kebab-case"],
}
_RANGES = {
    "year$": (1950, 2040),
    "month$": (1, 12),
    "day$": (1, 28),
    "hour$": (0, 23),
    "minute$|second$": (0, 59),
    "^lat": (1, 80),
    "^lon|^lng|deg": (1, 170),
    "prob|frac|ratio|alpha|^p$|rate|quantile|eff": (0, 1),
    "^(i|j|idx|index|pos|start|axis|offset)$": (0, 3),
    "^(r|g|red|green|blue|byte)$": (0, 255),
}
_FUNCTIONS = ["lambda x: x % 2 == 0", "lambda x: x > 2", "lambda x: x * 2", "lambda x: -x", "lambda x, y: x + y", "len"]
_CONTAINERS = {list: "[{}]", tuple: "({},)", set: "{{{}}}", frozenset: "frozenset([{}])"}
_SEQUENCES = ("Sequence", "MutableSequence", "Iterable", "Collection", "Sized", "Reversible", "Container")


class InputGenerator:
    """`make_object` writes an instance of one of the program's classes."""

    def __init__(
        self, subject: Subject, docstring: str, draws: random.Random, make_object: Callable[[type], str]
    ) -> None:
        self._subject = subject
        self._draws = draws
        self._make_object = make_object
        self._has_numpy = "numpy" in subject.scope
        nearby = [each for each in constants_in(subject.tree)[-200:] if " " not in str(each)]  # or it is a message
        constants = [*constants_in(subject.node) * 2, *nearby]
        quoted: list[str] = [each[1] for each in re.findall(r"""(?<!\w)(['"])([^'"\n]{1,60})\1(?!\w)""", docstring)]
        self._quoted = quoted
        self.numbers = [each for each in constants if type(each) in (int, float) and abs(each) < 1e13]
        self.texts = [each for each in [*constants, *quoted] if type(each) is str and 0 < len(each) < 60]
        self._patterns = _patterns(subject)
        self.texts = [each for each in self.texts if all(each != pattern for pattern, _ in self._patterns)]
        self._depth = 0
        self.renew()

    def renew(self) -> None:
        """The sequences of one case share a length, and its arrays a shape."""
        self._length = self._draws.choice([1, 2, 3, 3, 3, 4, 5])
        self._shape = self._draws.choice([(max(2, self._length),), (3,), (3,), (2, 2), (3, 3), (2, 3), (3, 2), (4, 3)])

    def draw(self, kind: Any, name: str = "", usage: Usage | None = None) -> str:
        self._depth += 1
        try:
            if self._depth > 5:
                raise NotSerializable("too deep a value")
            return self._draw(evaluated(kind, self._subject.namespace) or int, name, usage or Usage())
        finally:
            self._depth -= 1

    def _draw(self, kind: Any, name: str, usage: Usage) -> str:
        choose = self._draws.choice
        base = typing.get_origin(kind) or kind
        inner = typing.get_args(kind)
        title = getattr(base, "__name__", "")
        if base in (typing.Union, types.UnionType):
            for each in self._draws.sample(inner, len(inner)):
                with contextlib.suppress(NotSerializable):
                    if each is not type(None) or self._draws.random() < 0.2:
                        return self.draw(each, name, usage)
            raise NotSerializable(name or str(kind))
        if base is typing.Literal:
            return literal(choose(inner))
        if kind is ARRAY or title == "ndarray":
            return self._array(self._shape, self._draws.random() < 0.7)
        if base is typing.Annotated or hasattr(kind, "__supertype__"):
            return self.draw(inner[0] if inner else kind.__supertype__, name, usage)
        if isinstance(base, type) and (own := self._subject.name_of(base)):
            return member_text(own, choose(list(base))) if issubclass(base, enum.Enum) else self._make_object(base)
        if base is tuple and inner and inner[-1] is not ...:
            return _CONTAINERS[tuple].format(", ".join(self.draw(each, "", usage.item) for each in inner))
        if base in _CONTAINERS or title in (*_SEQUENCES, "Set", "Iterator"):
            item = inner[0] if inner else usage.item and usage.item.kind
            items = [self.draw(item, name.removesuffix("s"), usage.item) for _ in range(usage.size or self._length)]
            items = sorted(items, key=lambda text: (len(text), text)) if self._draws.random() < 0.3 else items
            text = _CONTAINERS.get(set if title == "Set" else base, "[{}]").format(", ".join(items))
            return f"iter({text})" if title == "Iterator" else text
        if base is dict or title in ("Mapping", "MutableMapping"):
            return self._mapping(inner or (str, usage.item and usage.item.kind), usage)
        if base is collections.abc.Callable:
            return choose(_FUNCTIONS)
        return self._atom(base, name.lower(), usage)

    def _mapping(self, inner: tuple[Any, ...], usage: Usage) -> str:
        keys = [repr(key) for key in dict.fromkeys(usage.keys) if self._draws.random() < 0.85]
        letters = [repr(each) for each in self._draws.sample("abcd", min(4, self._length))]
        keys = keys or (letters if inner[0] is str else [self.draw(inner[0]) for _ in letters])
        items = {key: self.draw(inner[-1], key.strip("'"), usage.item) for key in keys}
        return "{" + ", ".join(f"{key}: {value}" for key, value in items.items()) + "}"

    def _array(self, shape: tuple[int, ...], is_float: bool) -> str:
        def nested(sizes: tuple[int, ...]) -> Any:
            if sizes:
                return [nested(sizes[1:]) for _ in range(sizes[0])]
            return self._draws.randint(1, 20) / 4 if is_float else self._draws.randint(0, 6)

        return f"numpy.array({nested(shape)})" if self._has_numpy else repr(nested(shape))

    def _atom(self, kind: Any, name: str, usage: Usage) -> str:
        draws = self._draws
        choices = [each for each in usage.choices if type(each) is kind]
        if choices and draws.random() < (0.7 if kind is str else 0.25):
            return literal(draws.choice(choices))
        if kind in (int, float) or getattr(kind, "__module__", "") == "numbers":
            return literal(self.number(int if kind.__name__ in ("int", "Integral") else float, name))
        if kind is str:
            return literal(self.text(name))
        if kind is bool:
            return literal(draws.random() < 0.5)
        if kind in (bytes, bytearray):
            is_text = draws.random() < 0.5
            return literal(kind(self.text(name).encode() if is_text else draws.randbytes(draws.choice([1, 2, 4, 8]))))
        if kind is complex:
            return literal(complex(draws.randint(0, 5), draws.randint(1, 5)))
        if kind in (decimal.Decimal, fractions.Fraction):
            return literal(kind(str(self.number(float, name))))
        if kind in (pathlib.Path, pathlib.PurePath, pathlib.PurePosixPath):
            return literal(kind(self.text("path")))
        moment = datetime.datetime(1990, 1, 1) + datetime.timedelta(draws.randrange(15000), draws.randrange(86400))
        times = {datetime.datetime: moment, datetime.date: moment.date(), datetime.time: moment.time()}
        times[datetime.timedelta] = datetime.timedelta(
            draws.choice([0, 0, 1, 9]), moment.minute * draws.choice([1, 61])
        )
        if kind in times:
            return literal(times[kind])
        raise NotSerializable(name or str(kind))

    def number(self, kind: type, name: str = "") -> float:
        draws = self._draws
        named = _by_name(name, is_text=False)
        if self.numbers and draws.random() < 0.3:
            return kind((mark := draws.choice(self.numbers)) + draws.choice([0, 0, 1, -1 if mark >= 1 else 0]))  # type: ignore[no-any-return]
        low, high = (
            named if named and (kind is float or named[1] > 1) else draws.choice([(1, 5), (0, 10), (1, 12), (1, 120)])
        )
        return draws.randint(low, high) if kind is int else round(draws.uniform(low, high), 2 if high < 6 else 1)

    def text(self, name: str = "") -> str:
        draws = self._draws
        named = _by_name(name, is_text=True)
        chance = draws.random()
        if self._patterns and chance < 0.3:
            with contextlib.suppress(re.error):
                return matching(*draws.choice(self._patterns), draws)
        if self._quoted and draws.random() < 0.3:
            return draws.choice(self._quoted)
        if named and draws.random() < 0.7:
            return str(draws.choice(named))
        if self.texts and chance < 0.65:
            piece = draws.choice(self.texts)
            words = [draws.choice(WORDS) if chance < 0.55 else str(draws.randint(1, 30)) for _ in range(3)]
            return draws.choice([piece, piece + words[0], words[0] + piece, piece.join(words[:2]), piece.join(words)])
        return draws.choice([" ", " ", "_"]).join(draws.sample(WORDS, draws.choice([1, 1, 2, 3])))


@functools.cache
def _by_name(name: str, is_text: bool) -> Any:
    table = _TEXTS if is_text else _RANGES
    return next((values for pattern, values in table.items() if re.search(pattern, name)), None)


def _patterns(subject: Subject) -> list[tuple[str, int]]:
    compiled = [each for each in subject.namespace.values() if isinstance(each, re.Pattern)]
    found = [(each.pattern, each.flags) for each in compiled]
    for node in ast.walk(subject.tree) if "re." in subject.program else ():
        if isinstance(node, ast.Call) and getattr(getattr(node.func, "value", None), "id", "") == "re" and node.args:
            found.append((getattr(node.args[0], "value", None), 0))
    return [(pattern, flags) for pattern, flags in found if isinstance(pattern, str)]
