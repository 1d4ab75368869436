"""Reads the text of a value without running it, and compares two such values.

The text comes from a test or from the sample, and may name the project's classes, which the tests' process never
imports. Each of those becomes a `Symbol`. So the sample can give nothing but data, and has no say in what is equal.
"""

import ast
import cmath
import collections
import dataclasses
import datetime
import decimal
import fractions
import operator
from collections.abc import Callable
from typing import Any

_ARRAY = "numpy.array"
_HAVING = "Having"
# These are built for real, since two different texts may be one value.
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "bytearray": bytearray,
    "complex": complex,
    "float": float,
    "frozenset": frozenset,
    "set": set,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": lambda factory, items: dict(items),
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.time": datetime.time,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
}
_CONTAINERS: dict[type, type] = {ast.List: list, ast.Tuple: tuple, ast.Set: set}


@dataclasses.dataclass(frozen=True, eq=False)
class Symbol:
    """A name that stands for itself, such as `Color.RED`, or a call of one, such as `pandas.Series([1, 2])`."""

    name: str
    arguments: tuple[Any, ...] | None = None
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        return same(other, self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        if self.arguments is None:
            return self.name
        keywords = [f"{name}={value!r}" for name, value in self.keywords.items()]
        return f"{self.name}({', '.join([*map(repr, self.arguments), *keywords])})"


def read_value(text: str) -> Any:
    return _value_of(ast.parse(text, mode="eval").body)


def _value_of(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return operator.neg(_value_of(operand))
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return _CONTAINERS[type(node)](map(_value_of, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value_of, keys), map(_value_of, values), strict=True))
        case ast.Name() | ast.Attribute():
            name = ast.unparse(node)
            return datetime.UTC if name == "datetime.timezone.utc" else Symbol(name)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            name = ast.unparse(function)
            positional = tuple(map(_value_of, arguments))
            by_name = {str(keyword.arg): _value_of(keyword.value) for keyword in keywords}
            if name in _CONSTRUCTORS:
                return _CONSTRUCTORS[name](*positional, **by_name)
            return Symbol(name, positional, by_name)
    raise ValueError("the result is not a value")


def same(actual: Any, expected: Any, tolerance: float = 1e-9) -> bool:
    """Compare as a standalone problem's tests do: floats with a tolerance, and objects by class and attributes."""
    if _is_array(expected):
        return same(actual, expected.arguments[0], tolerance=1e-6)
    if _is_array(actual):
        return same(actual.arguments[0], expected, tolerance)
    if isinstance(expected, Symbol):
        return isinstance(actual, Symbol) and _same_symbol(actual, expected, tolerance)
    if isinstance(actual, Symbol):
        return False

    if isinstance(expected, float | complex) and isinstance(actual, int | float | complex):
        return cmath.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance / 1000)
    if isinstance(expected, list | tuple) and isinstance(actual, type(expected)):
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(same(item, wanted, tolerance) for item, wanted in pairs)
    if isinstance(expected, dict) and isinstance(actual, dict):
        has_same_keys = actual.keys() == expected.keys()
        return has_same_keys and all(same(actual[key], wanted, tolerance) for key, wanted in expected.items())
    return bool(actual == expected)


def _is_array(value: Any) -> bool:
    return isinstance(value, Symbol) and value.name == _ARRAY and bool(value.arguments)


def _same_symbol(actual: Symbol, expected: Symbol, tolerance: float) -> bool:
    keywords = actual.keywords
    if expected.name == _HAVING:  # an object may have more attributes than a test looks at
        keywords = {name: actual.keywords.get(name) for name in expected.keywords}
    return (
        actual.name == expected.name
        and same(actual.arguments, expected.arguments, tolerance)
        and same(keywords, expected.keywords, tolerance)
    )
