"""Numbers that decide an answer: a threshold, a slice's bound, a modulus, a default and the like.

Anyone knows that an hour has 60 minutes, but nobody can guess that a long word has more than 3 letters. So such a
number must be given however small or round it is: in the prompt's words, or by an example that really shows it.
"""

import ast
import contextlib
import enum
import functools
import math
import re
from collections.abc import Iterator
from typing import Self

from codexlab.pysource.doctests import examples_in, without_example_code
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import callee

_SMALLEST_TOLERANCE = 1e-4  # a smaller number in a comparison only allows for rounding
_MOST_REPEATS = 4  # a pattern's count up to this is often given by a format, such as YYYY-MM-DD
_FACTORS = {3, 4, 5, 6, 7, 8, 9, 11, 12}  # in arithmetic, larger numbers are either well known or unstated facts
_WRITTEN_NUMBER = re.compile(r"\d[\d_]*\.?\d*(?:e[-+]?\d+)?|\.\d+|0x[0-9a-f]+")
# From the words that give numbers away, by naming them or their domain, to those numbers.
_NUMBERS_BY_WORDS: dict[str, tuple[float, ...]] = {
    r"two|twice|double\w*|both|pairs?|couple|binary|second|primes?|fibonacci|factorial|plural|several|multiple|2d": (
        2,
    ),
    r"half|halv\w+|middle|median|majority|round\w*|nearest": (2, 0.5),
    r"even|odd|parity|squares?|duplicates?|points?|coordinates?|quot\w+|complex": (2,),
    r"three|thrice|tripl\w+|third|cub\w+|triangle|3d|thousands": (3,),
    r"four|fourth|quarter\w*|quadr\w+": (4, 3, 0.25),
    r"five|fifth": (5,),
    r"six|sixth": (6,),
    r"seven|seventh": (7,),
    r"eight|eighth|octal": (8,),
    r"nine|ninth": (9,),
    r"ten|tenth|digits?|decimal|decades?": (10, 9),
    r"eleven": (11,),
    r"twelve|dozens?": (12,),
    r"percent\w*|hundreds?|centur\w+": (100,),
    r"cents?": (100, 2),
    r"thousands?|kilo\w*|milli\w*|mega\w*|micro\w*": (1000, 1e6),
    r"leap|february|gregorian": (2, 4, 28, 29, 100, 400, 365, 366),
    r"months?|monthly": (12, 28, 29, 30, 31),
    r"days? (in|of) (\w+ ){0,2}month": (*range(2, 13), 100, 400),
    r"week\w*|(business|working) days?": (4, 5, 6, 7),
    r"years?": (12, 365, 366),
    r"hours?|minutes?|seconds|time|clock|duration": (12, 23, 24, 59, 60, 3600, 86400),
    r"degrees?|angles?|latitudes?|longitudes?|bearing": (90, 180, 270, 360),
    r"bytes?|bits?|octets?|ascii|unsigned": (7, 8, 127, 128, 255, 256, 1024),
    r"hex\w*": (2, 4, 15, 16),
    r"rgba?|colou?rs?": (2, 3, 4, 6, 255, 256),
    r"base ?64": (3, 4),
    r"ipv[46]|ip|netmask|cidr": (4, 6, 8, 32, 128, 255),
    r"ports?": (65535, 65536),
    r"alphabet\w*|caesar|rot ?13": (26,),
    r"ordinals?": (2, 3, 10, 11, 12, 13, 20, 100),
    r"uuid|guid": (8, 12, 32, 36),
    r"luhn": (2, 9, 10),
    r"http|status codes?": (100, 200, 299, 300, 399, 400, 499, 500, 599, 600),
}


class Role(enum.Enum):
    THRESHOLD = enum.auto()  # `n < 8`, or a modulus. No example or two could show it.
    MATCH = enum.auto()  # `n == 3`
    EXCLUSION = enum.auto()  # `n != 3`
    BOUND = enum.auto()  # `text[:8]`
    DIGITS = enum.auto()  # `round(x, 2)`
    RESULT = enum.auto()  # `return 5`, `min(n, 5)`, `prices.get(name, 5)`
    FACTOR = enum.auto()  # `3 * n`


class DecidingNumber(float):
    """A number with its role. `same_as` is the other way to state it, as "at least 4" states `n > 3`."""

    role: Role
    same_as: float

    def __new__(cls, value: float, role: Role, step: int = 0) -> Self:
        number = super().__new__(cls, value)
        number.role = role
        number.same_as = value + step if value % 1 == 0 else value
        return number

    def is_among(self, numbers: set[float]) -> bool:
        """It may also be stated as a percentage, or in a larger or a smaller unit."""
        forms = [self, self.same_as, self * 100, self * 1000, self / 1000, self / 1024]
        if self % 1:
            forms.append(abs(1 - self) * 100)
        return any(math.isclose(form, number) for form in forms for number in numbers)

    def is_shown_by(self, doctest: str) -> bool:
        inputs, outputs = _inputs_and_outputs(doctest)
        value = float(self)
        match self.role:
            case Role.MATCH | Role.EXCLUSION:
                return value in numbers_in(inputs) or value in _lengths_in(inputs)
            case Role.BOUND:
                kept = _lengths_in(outputs)
                return value in kept or any(length - value in kept for length in _lengths_in(inputs))
            case Role.DIGITS:
                return value == max(map(len, re.findall(r"(?<=\d\.)\d+", outputs)), default=0)
            case Role.RESULT:
                return value in numbers_in(outputs)
            case Role.FACTOR:
                return bool(inputs)
        return False


def numbers_in(text: str) -> set[float]:
    """Return the numbers that are written in figures, without their signs."""
    text = text.lower()
    numbers = set()
    # `1,000` may be one number or two.
    for written in _WRITTEN_NUMBER.findall(re.sub(r"(\d),(\d{3})", r"\1\2 \1 \2", text)):
        with contextlib.suppress(ValueError, OverflowError):
            numbers.add(float(written))
    for digits in re.findall(r"0x([0-9a-f]{1,16})", text):
        numbers.add(float(int(digits, 16)))
    return numbers


def numbers_told_by(prose: str) -> set[float]:
    """Return the numbers that a text gives in figures, in words, or by naming a domain in which everyone knows them."""
    numbers = numbers_in(prose)
    words = prose.lower().replace("_", " ")
    for pattern, implied in _NUMBERS_BY_WORDS.items():
        if re.search(rf"\b({pattern})\b", words):
            numbers.update(implied)
    return numbers


class DecidingNumbers:
    """Finds the deciding numbers in a function's expressions. 0 and 1 are never among them."""

    def __init__(self, function: Definition) -> None:
        # A number may be given a name first, as in `limit = 5`.
        self._named: dict[str, ast.expr] = {}
        stores = [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        names = [node.id for node in stores] + [node.arg for node in ast.walk(function) if isinstance(node, ast.arg)]
        for node in ast.walk(function):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant() as value) if names.count(name) == 1:
                    self._named[name] = value

    def within(self, expression: ast.AST, is_returned: bool = False) -> Iterator[DecidingNumber]:
        if is_returned:
            yield from self._as(Role.RESULT, expression)
        for node in ast.walk(expression):
            yield from self._directly_in(node)

    def _directly_in(self, node: ast.AST) -> Iterator[DecidingNumber]:
        match node:
            case ast.Compare() if not re.search(r"ndim|shape|version_info", ast.unparse(node)):
                sides = [node.left, *node.comparators]
                for left, operator, right in zip(sides, node.ops, sides[1:], strict=False):
                    yield from self._compared(left, operator, right)
            case ast.MatchValue(value=value):
                yield from self._as(Role.MATCH, value)
            case ast.BinOp(op=ast.Mod(), left=left, right=modulus) if not isinstance(left, ast.Constant):
                yield from (number for number in self._as(Role.THRESHOLD, modulus) if float(number) != 2)
            case ast.BinOp(left=left, right=right):
                yield from (number for number in self._as(Role.FACTOR, left, right) if float(number) in _FACTORS)
            case ast.Subscript(value=sliced, slice=ast.Slice(lower=lower, upper=upper)):
                has_known_prefix = isinstance(sliced, ast.Call) and callee(sliced) in ("bin", "hex", "oct")
                yield from self._as(Role.BOUND, None if has_known_prefix else lower, upper)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(value=str(pattern)), *_]):
                counts = re.findall(r"\d+", " ".join(re.findall(r"\{[\d,]+\}", pattern)))  # as in `[0-9]{8}`
                yield from (DecidingNumber(int(count), Role.MATCH) for count in counts if int(count) > _MOST_REPEATS)
            case ast.Call(args=[_, digits]) if callee(node) == "round":
                yield from self._as(Role.DIGITS, digits)
            case ast.Call(args=[*_, default]) if callee(node) in ("get", "setdefault", "getattr") and node.args[1:]:
                yield from self._as(Role.RESULT, default)
            case ast.Call(args=arguments) if callee(node) in ("min", "max", "clip") and arguments[1:]:
                yield from self._as(Role.RESULT, *arguments)
            case ast.IfExp(body=first, orelse=second):
                yield from self._as(Role.FACTOR, first, second)

    def _compared(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Iterator[DecidingNumber]:
        match operator:
            case ast.Eq() | ast.In():
                yield from self._as(Role.MATCH, left, right)
            case ast.NotEq() | ast.NotIn():
                yield from self._as(Role.EXCLUSION, left, right)
            case ast.Lt() if re.fullmatch(r"len\(.*\)", ast.unparse(left)) and ast.unparse(right) == "2":
                pass  # the usual way to ask for at most one item
            case _:
                step = 1 if isinstance(operator, ast.Gt | ast.LtE) else -1
                yield from self._as(Role.THRESHOLD, right, step=step)
                yield from self._as(Role.THRESHOLD, left, step=-step)

    def _as(self, role: Role, *nodes: ast.AST | None, step: int = 0) -> Iterator[DecidingNumber]:
        """Yield the numbers of those nodes that are constants, or are made only of constants."""
        for node in nodes:
            match node:
                case ast.Constant(value=int(value) | float(value)):
                    if value not in (0, 1) and _SMALLEST_TOLERANCE <= value < 1e300:
                        yield DecidingNumber(value, role, step)
                case ast.Name(id=name):
                    yield from self._as(role, self._named.get(name), step=step)
                case ast.UnaryOp(operand=operand):
                    yield from self._as(role, operand, step=-step)
                case ast.BinOp(left=ast.Constant() as first, right=ast.Constant(), op=ast.Mult()):
                    yield from self._as(role, first)  # `5 * 1024` is 5 of some unit
                case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items) if role is not Role.FACTOR:
                    yield from self._as(role, *items)
                case ast.Call(func=ast.Name(id="range"), args=bounds) if role in (Role.MATCH, Role.EXCLUSION):
                    yield from self._as(Role.THRESHOLD, *bounds, step=-1)
                case ast.ListComp(generators=[loop]) | ast.SetComp(generators=[loop]) if role is not Role.RESULT:
                    yield from self._as(role, loop.iter)
                case ast.IfExp(body=first, orelse=second) if role is Role.RESULT:
                    yield from self._as(role, first, second)


@functools.lru_cache(maxsize=1024)
def _inputs_and_outputs(doctest: str) -> tuple[str, str]:
    inputs = "\n".join(example.source for example in examples_in(doctest))
    return inputs, without_example_code(doctest)


def _lengths_in(text: str) -> set[int]:
    """Return the lengths of the text's strings, runs of digits, and innermost lists and tuples."""
    lengths = {len(content) for _, content in re.findall(r"""(['"])(.*?)\1""", text)}
    lengths.update(map(len, re.findall(r"\d{2,}", text)))
    for items in re.findall(r"(?<!\w)[\[(]([^\[\]()]+)[\])]", text):
        lengths.add(items.rstrip(",").count(",") + 1)
    return lengths
