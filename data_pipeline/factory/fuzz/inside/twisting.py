"""Choosing one value of an input and one twist that suits it, and writing the twisted input."""

import ast
import contextlib
import math
import random
from typing import Any, NamedTuple

from .....pysource.literals import literal
from ...records import Arguments
from .twists import ORDINARY_TWISTS, TWISTS, Clues, Context

_ANY_CODE_TWISTS = [*ORDINARY_TWISTS, "shorter", "emptied", "extreme", "negated", "recased", "symbols", "accented"]
_HINTED_CHANCE = 0.7
_TRIES = 6  # to find a twist that suits one of the input's values


class Twisted(NamedTuple):
    """`oddity` is a pattern of the words with which a prompt would allow such an input, if it needs any."""

    arguments: Arguments
    twist: str = ""
    oddity: str = ""


def twist(arguments: Arguments, clues: Clues, rng: random.Random, only: str = "") -> Twisted:
    """Return the input with one of its values twisted, or as it is if no twist suits them. `only` names the twist."""
    trees = {name: ast.parse(text, mode="eval") for name, text in arguments.items()}
    places = []
    for name, tree in trees.items():
        places += [_Place(name, node, value) for node, value in _literals_in(tree.body)]

    for _ in range(_TRIES):
        is_hinted = clues.twists and rng.random() < _HINTED_CHANCE
        name = only or rng.choice(clues.twists if is_hinted else _ANY_CODE_TWISTS)
        kinds, _change = TWISTS[name]
        suitable = [place for place in places if type(place.value) in kinds]
        if not suitable or (name == "nested" and not clues.may_nest):
            continue
        place = rng.choices(suitable, [_weight_of(place, name, clues) for place in suitable])[0]
        others = [other.value for other in places if other.parameter != place.parameter]
        with contextlib.suppress(IndexError, TypeError, ValueError):  # it is too short or too mixed for this twist
            new = _changed(place.value, name, Context(rng, clues, others))
            if repr(new) != repr(place.value):
                text = _replaced(arguments[place.parameter], place.node, _source_of(new))
                return Twisted(arguments | {place.parameter: text}, name, _oddity_of(name, new))
    return Twisted(arguments)


class _Place(NamedTuple):
    parameter: str
    node: ast.expr
    value: Any


def _weight_of(place: _Place, name: str, clues: Clues) -> int:
    """A value is the likelier to be twisted if the code names its parameter. A type matters most for a whole one."""
    weight = 4 if place.parameter in clues.names else 1
    is_whole_argument = place.node.col_offset == 0
    return 4 * weight if is_whole_argument and name in ("retyped", "nulled") else weight


def _literals_in(node: ast.AST) -> list[tuple[ast.expr, Any]]:
    """Return the literals in an expression, and those in each of them, with their values."""
    found: list[tuple[ast.expr, Any]] = []
    if isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp):
        with contextlib.suppress(ValueError, TypeError):
            found.append((node, ast.literal_eval(node)))
    if not isinstance(node, ast.Lambda | ast.UnaryOp):
        for child in ast.iter_child_nodes(node):
            found += _literals_in(child)
    return found


def _replaced(text: str, node: ast.expr, new: str) -> str:
    """A value's text is one line, and the columns of its nodes count bytes."""
    encoded = text.encode()
    return encoded[: node.col_offset].decode() + new + encoded[node.end_col_offset :].decode()


def _source_of(value: Any) -> str:
    is_nan = isinstance(value, float) and math.isnan(value)  # it may be an argument, though never a result
    return "float('nan')" if is_nan else literal(value)


def _changed(value: Any, name: str, context: Context) -> Any:
    """Bytes are twisted as a string is, and a tuple or a set as a list is."""
    _, change = TWISTS[name]
    if name in ("retyped", "nulled", "emptied", "encoded") or not isinstance(value, bytes | tuple | set):
        return change(value, context)
    if isinstance(value, bytes):
        return change(value.decode(), context).encode()
    return type(value)(change(list(value), context))


def _oddity_of(name: str, new: Any) -> str:
    if name == "retyped":
        return rf"\b{type(new).__name__}"
    if name == "infinite":
        return r"\bnan\b|\binf"
    if name == "encoded":
        return "bytes|encod"
    return r"\bnone\b|null|optional" if name == "nulled" else ""
