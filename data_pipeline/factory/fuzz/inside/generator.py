"""Generating a value of a given type, as source text. Values are small and plain, as in a test that a person wrote."""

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
import uuid
from collections.abc import Callable
from typing import Any

from .....pysource.literals import NotSerializable, literal
from .....pysource.objects import member_text
from .hints import resolve_annotation
from .patterns import generate_match, patterns_in
from .subject import Subject
from .usage import ARRAY, Usage, constants_in

WORDS = ["apple", "cat", "dog", "hello", "world", "Python", "data", "x", "ab", "level", "Alice", "tree", "blue"]
# The keys of these two tables are patterns of a parameter's name. The first that matches is used.
_STRINGS_BY_NAME = {
    "url|uri|link": ["https://example.com/a/b", "http://example.org:8080/p?q=1&r=2#top", "https://www.example.net/"],
    "path|file|dir|folder": ["docs/index.html", "a/b/c.txt", "report.pdf", "/srv/app/main.py", "data.tar.gz", "a/b/"],
    "mail": ["ann@example.com", "Bob@Example.org", "first.last@example.org", "user+x@mail.example.net"],
    "host|domain": ["example.com", "www.example.org", "a.b.example.net"],
    "(^|_)ip|addr": ["192.0.2.1", "198.51.100.27", "203.0.113.255", "2001:db8::1"],
    "version": ["1.2.3", "0.10.0", "2.0", "10.4.1"],
    "date": ["2020-02-29", "1999-12-31", "2014-07-04"],
    "hex|colou?r": ["#ff8800", "#1a2b3c", "00ff7f"],
    "sep|delim": [",", "-", " ", ";", "/"],
    "^(c|ch|char|character|letter)$": ["a", "Z", "7", " ", "_", "e"],
    "encoding|charset": ["utf-8", "ascii", "latin-1"],
    "^errors$": ["ignore", "replace"],
    "text|sentence|line|doc|content": [
        "The quick brown fox.",
        "one two  three",
        "First line\nsecond line\n",
        " Hi, Bob! ",
    ],
    "name|ident": ["snake_case_name", "CamelCaseName", "mixedCase", "pkg.module.item", "two words", "kebab-case"],
}
_RANGES_BY_NAME = {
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
_OTHER_RANGES = [(1, 5), (0, 10), (1, 12), (1, 120)]
_FUNCTIONS = ["lambda x: x % 2 == 0", "lambda x: x > 2", "lambda x: x * 2", "lambda x: -x", "lambda x, y: x + y", "len"]
_FUNCTIONS += ["lambda x: x[-1]", "lambda x: x.lower()", "lambda x: not x"]
_TEMPLATES = {list: "[{}]", tuple: "({},)", set: "{{{}}}", frozenset: "frozenset([{}])"}
_ABSTRACT_COLLECTIONS = {
    *("Sequence", "MutableSequence", "Iterable", "Collection", "Sized", "Reversible", "Container"),
    *("Set", "Iterator"),
}
_QUOTED = re.compile(r"""(?<!\w)(['"])([^'"\n]{1,60})\1(?!\w)""")
_DEEPEST_VALUE = 5
_MOST_NEARBY_CONSTANTS = 200

_NONE_CHANCE = 0.2  # that None is tried when its turn comes in a union
_SORTED_CHANCE = 0.3
_KEY_CHANCE = 0.85  # that a dictionary has a key that the code looks up
_FLOAT_ARRAY_CHANCE = 0.7
_CONSTANT_NUMBER_CHANCE = 0.3
_QUOTED_STRING_CHANCE = 0.3
_STRING_BY_NAME_CHANCE = 0.7
# The chance of a value that the code compares the parameter with.
_COMPARED_STRING_CHANCE = 0.7
_COMPARED_OTHER_CHANCE = 0.25
# One random number decides whether a string matches a pattern, or joins a constant to words, or joins it to numbers.
_PATTERN_BELOW = 0.3
_CONSTANT_WITH_WORDS_BELOW = 0.55
_CONSTANT_BELOW = 0.65


class InputGenerator:
    """Generates values. It leaves instances of the program's own classes to `generate_object`.

    Attributes:
        numbers: The program's numeric constants, which a fuzzer would call its dictionary.
        strings: The program's short strings, and those that the docstring quotes.
    """

    def __init__(
        self, subject: Subject, docstring: str, rng: random.Random, generate_object: Callable[[type], str]
    ) -> None:
        self._subject = subject
        self._rng = rng
        self._generate_object = generate_object
        self._patterns = patterns_in(subject)
        self._quoted_strings = [match[2] for match in _QUOTED.finditer(docstring)]
        self._depth = 0

        # The function's own constants weigh most. Elsewhere in the program, a string with a space is likely a message.
        nearby = constants_in(subject.tree)[-_MOST_NEARBY_CONSTANTS:]
        constants = constants_in(subject.node) * 2 + [constant for constant in nearby if " " not in str(constant)]
        self.numbers = [constant for constant in constants if type(constant) in (int, float) and abs(constant) < 1e13]
        strings = [constant for constant in constants if type(constant) is str] + self._quoted_strings
        pattern_texts = {pattern.text for pattern in self._patterns}
        self.strings = [text for text in strings if 0 < len(text) < 60 and text not in pattern_texts]
        self.choose_sizes()

    def choose_sizes(self) -> None:
        """Call this for each new input, whose sequences then share a length, and whose arrays share a shape."""
        self._length = self._rng.choice([1, 2, 3, 3, 3, 4, 5])
        self._shape = self._rng.choice([(max(2, self._length),), (3,), (3,), (2, 2), (3, 3), (2, 3), (3, 2), (4, 3)])

    def generate(self, hint: Any, name: str = "", usage: Usage | None = None) -> str:
        """Return a value of the hinted type, or raise NotSerializable. With no hint, the value is an integer.

        The parameter's name and its usage make the value more likely to suit the code.
        """
        self._depth += 1
        try:
            if self._depth > _DEEPEST_VALUE:
                raise NotSerializable("too deep a value")
            resolved = resolve_annotation(hint, self._subject.namespace) or int
            return self._generate(resolved, name, usage or Usage())
        finally:
            self._depth -= 1

    def _generate(self, hint: Any, name: str, usage: Usage) -> str:
        origin = typing.get_origin(hint) or hint  # `list`, for `list[int]`
        type_arguments = typing.get_args(hint)
        type_name = getattr(origin, "__name__", "")

        if origin in (typing.Union, types.UnionType):
            return self._one_of_union(hint, name, usage)
        if origin is typing.Literal:
            return literal(self._rng.choice(type_arguments))
        if hint is ARRAY or type_name == "ndarray":
            return self._array()
        is_new_type = hasattr(hint, "__supertype__")
        if is_new_type or origin is typing.Annotated:
            underlying = type_arguments[0] if type_arguments else hint.__supertype__
            return self.generate(underlying, name, usage)

        if isinstance(origin, type) and (class_name := self._subject.name_of(origin)):
            if issubclass(origin, enum.Enum):
                return member_text(class_name, self._rng.choice(list(origin)))
            return self._generate_object(origin)

        if origin is tuple and type_arguments and type_arguments[-1] is not ...:
            items = [self.generate(item_hint, usage=usage.item) for item_hint in type_arguments]
            return _TEMPLATES[tuple].format(", ".join(items))
        if origin in _TEMPLATES or type_name in _ABSTRACT_COLLECTIONS:
            item_hint = type_arguments[0] if type_arguments else usage.item_type
            return self._collection(origin, item_hint, name, usage)
        if origin is dict or type_name in ("Mapping", "MutableMapping"):
            if type_arguments:
                return self._mapping(type_arguments[0], type_arguments[-1], usage)
            return self._mapping(str, usage.item_type, usage)
        if origin is collections.abc.Callable:
            return self._rng.choice(_FUNCTIONS)
        return literal(self._scalar(origin, name.lower(), usage))

    def _one_of_union(self, union: Any, name: str, usage: Usage) -> str:
        """Try the union's members in a random order, until one gives a value."""
        members = typing.get_args(union)
        for member in self._rng.sample(members, len(members)):
            if member is type(None) and self._rng.random() >= _NONE_CHANCE:
                continue
            with contextlib.suppress(NotSerializable):
                return self.generate(member, name, usage)
        raise NotSerializable(name or str(union))

    def _collection(self, origin: Any, item_hint: Any, name: str, usage: Usage) -> str:
        item_name = name.removesuffix("s")  # each of `urls` is a `url`
        items = [self.generate(item_hint, item_name, usage.item) for _ in range(usage.size or self._length)]
        if self._rng.random() < _SORTED_CHANCE:
            items.sort(key=lambda text: (len(text), text))  # which puts natural numbers in order

        joined = ", ".join(items)
        if origin in _TEMPLATES:
            return _TEMPLATES[origin].format(joined)
        if origin.__name__ == "Set":
            return _TEMPLATES[set].format(joined)
        if origin.__name__ == "Iterator":
            return f"iter([{joined}])"
        return f"[{joined}]"

    def _mapping(self, key_hint: Any, value_hint: Any, usage: Usage) -> str:
        """Use most of the keys that the code looks up, or else make some up."""
        keys = [repr(key) for key in dict.fromkeys(usage.keys) if self._rng.random() < _KEY_CHANCE]
        letters = self._rng.sample("abcd", min(4, self._length))
        if not keys and key_hint is str:
            keys = [repr(letter) for letter in letters]
        elif not keys:
            keys = [self.generate(key_hint) for _ in letters]
        items = {key: self.generate(value_hint, key.strip("'"), usage.item) for key in keys}
        return "{" + ", ".join(f"{key}: {value}" for key, value in items.items()) + "}"

    def _array(self) -> str:
        is_float = self._rng.random() < _FLOAT_ARRAY_CHANCE

        def nested_lists(shape: tuple[int, ...]) -> Any:
            if shape:
                return [nested_lists(shape[1:]) for _ in range(shape[0])]
            if is_float:
                return self._rng.randint(1, 20) / 4
            return self._rng.randint(0, 6)

        text = repr(nested_lists(self._shape))
        return f"numpy.array({text})" if "numpy" in self._subject.scope else text

    # The methods below return values, and not their text.

    def _scalar(self, value_type: Any, name: str, usage: Usage) -> Any:
        rng = self._rng
        compared_with = [choice for choice in usage.choices if type(choice) is value_type]
        compared_chance = _COMPARED_STRING_CHANCE if value_type is str else _COMPARED_OTHER_CHANCE
        if compared_with and rng.random() < compared_chance:
            return rng.choice(compared_with)

        if value_type in (int, float) or getattr(value_type, "__module__", "") == "numbers":
            is_integer = value_type.__name__ in ("int", "Integral")
            return self._number(int if is_integer else float, name)
        if value_type is str:
            return self._string(name)
        if value_type is bool:
            return rng.random() < 0.5
        if value_type in (bytes, bytearray):
            if rng.random() < 0.5:
                return value_type(self._string(name).encode())
            return value_type(rng.randbytes(rng.choice([1, 2, 4, 8])))
        if value_type is complex:
            return complex(rng.randint(0, 5), rng.randint(1, 5))
        if value_type in (decimal.Decimal, fractions.Fraction):
            return value_type(str(self._number(float, name)))
        if value_type in (pathlib.Path, pathlib.PurePath, pathlib.PurePosixPath):
            return value_type(self._string("path"))
        if value_type is uuid.UUID:
            return uuid.UUID(int=rng.getrandbits(128), version=4)
        times = self._times_by_type()
        if value_type in times:
            return times[value_type]
        raise NotSerializable(name or str(value_type))

    def _times_by_type(self) -> dict[type, Any]:
        rng = self._rng
        since_1990 = datetime.timedelta(days=rng.randrange(15000), seconds=rng.randrange(86400))
        moment = datetime.datetime(1990, 1, 1) + since_1990
        duration = datetime.timedelta(days=rng.choice([0, 0, 1, 9]), seconds=moment.minute * rng.choice([1, 61]))
        return {
            datetime.datetime: moment,
            datetime.date: moment.date(),
            datetime.time: moment.time(),
            datetime.timedelta: duration,
        }

    def _number(self, number_type: type[int] | type[float], name: str) -> float:
        rng = self._rng
        if self.numbers and rng.random() < _CONSTANT_NUMBER_CHANCE:
            constant = rng.choice(self.numbers)
            step_down = -1 if constant >= 1 else 0  # which never leads below zero
            return number_type(constant + rng.choice([0, 0, 1, step_down]))

        bounds = _range_for_name(name)
        if not bounds or (number_type is int and bounds == (0, 1)):  # an integer is no probability
            bounds = rng.choice(_OTHER_RANGES)
        low, high = bounds
        if number_type is int:
            return rng.randint(low, high)
        decimals = 2 if high < 6 else 1
        return round(rng.uniform(low, high), decimals)

    def _string(self, name: str) -> str:
        rng = self._rng
        chance = rng.random()
        if self._patterns and chance < _PATTERN_BELOW:
            with contextlib.suppress(re.error):
                return generate_match(rng.choice(self._patterns), rng)
        if self._quoted_strings and rng.random() < _QUOTED_STRING_CHANCE:
            return rng.choice(self._quoted_strings)
        typical_strings = _strings_for_name(name)
        if typical_strings and rng.random() < _STRING_BY_NAME_CHANCE:
            return rng.choice(typical_strings)

        # One of the program's strings may be a prefix, a suffix or a separator.
        if self.strings and chance < _CONSTANT_BELOW:
            constant = rng.choice(self.strings)
            if chance < _CONSTANT_WITH_WORDS_BELOW:
                words = [rng.choice(WORDS) for _ in range(3)]
            else:
                words = [str(rng.randint(1, 30)) for _ in range(3)]
            forms = [constant, constant + words[0], words[0] + constant, constant.join(words[:2]), constant.join(words)]
            return rng.choice(forms)

        separator = rng.choice([" ", " ", "_"])
        word_count = rng.choice([1, 1, 2, 3])
        return separator.join(rng.sample(WORDS, word_count))


@functools.cache
def _range_for_name(name: str) -> tuple[int, int] | None:
    for pattern, bounds in _RANGES_BY_NAME.items():
        if re.search(pattern, name):
            return bounds
    return None


@functools.cache
def _strings_for_name(name: str) -> list[str]:
    for pattern, strings in _STRINGS_BY_NAME.items():
        if re.search(pattern, name):
            return strings
    return []
