"""Mutating one value of an input, by changing one of its numbers, strings or containers.

A mild mutation keeps a number's sign and the kinds of a string's characters, so the value most likely stays valid. A
bold mutation may empty or negate the value, or bring in the program's own constants.
"""

import ast
import copy
import random
import re
import string

from .generator import WORDS, InputGenerator

_ALPHABETS = (string.digits, "abcdef", string.ascii_lowercase, "ABCDEF", string.ascii_uppercase)  # hex stays hex
_WORD_OR_NUMBER = re.compile(r"[a-z]{2,}|[A-Z][a-z]+|[1-9]\d*")
_WHOLE_WORD_CHANCE = 0.7  # that a mild mutation replaces a word or a number, and not one character
_MOST_CONSTANTS = 8
_LONGEST_LIST = 12
# One random number decides what is done to a container: the first thing that applies, and whose bound it is below.
_EMPTY_BELOW = 0.3
_DELETE_BELOW = 0.5
_REPEAT_BELOW = 0.8


def mutate_value(
    text: str, generator: InputGenerator, rng: random.Random, is_bold: bool, input_numbers: list[float]
) -> str:
    """Return the text of a value with one change. `input_numbers` are the numbers among the input's arguments."""
    tree = ast.parse(text, mode="eval")
    targets = _mutable_nodes(tree)
    if not targets or text.startswith("lambda"):
        return text

    node = rng.choice(targets)
    match node:
        case ast.Constant(value=bool(value)):
            node.value = not value
        case ast.Constant(value=int(value) | float(value)):
            node.value = _mutate_number(value, generator, rng, is_bold, input_numbers)
        case ast.Constant(value=str(value)):
            node.value = _mutate_string(value, generator, rng, is_bold)
        case ast.Constant(value=bytes(value)):
            node.value = _mutate_string(value.decode("latin-1"), generator, rng, is_bold).encode("latin-1", "replace")
        case ast.List(elts=items) if items:
            _mutate_items(items, rng, may_empty=is_bold)
        case ast.Set(elts=items) if items:
            _mutate_items(items, rng, may_empty=False)  # an empty set has no literal
        case ast.Dict(keys=keys, values=values) if keys:
            index = rng.randrange(len(keys))
            if is_bold and rng.random() < _EMPTY_BELOW:
                keys.clear()
                values.clear()
            else:
                del keys[index], values[index]
    return ast.unparse(_SignFolder().visit(tree))


def _mutable_nodes(tree: ast.AST) -> list[ast.AST]:
    """Return the constants and the containers in a value, except for the keys of its dictionaries."""
    nodes = list(ast.walk(tree))
    keys: set[ast.AST | None] = set()
    for node in nodes:
        if isinstance(node, ast.Dict):
            keys.update(node.keys)
    mutable_types = (ast.Constant, ast.List, ast.Dict, ast.Set)
    return [node for node in nodes if isinstance(node, mutable_types) and node not in keys]


class _SignFolder(ast.NodeTransformer):
    """A changed number may stand after a minus: `--1` becomes `1`, and `-0` becomes `0`."""

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        match node.operand:
            case ast.Constant(value=int(number) | float(number)) if number <= 0:
                return ast.Constant(abs(number))
        return node


def _mutate_number(
    value: float, generator: InputGenerator, rng: random.Random, is_bold: bool, input_numbers: list[float]
) -> float:
    is_integer = type(value) is int
    step = 1 if is_integer or value > 2 else 0.1
    options = [value + step, abs(value - step), value * 2, value / 2, value * rng.uniform(0.5, 1.5)]
    options += map(abs, input_numbers)
    if is_bold:
        near_constants = [constant + rng.choice([0, 0, step, -step]) for constant in generator.numbers]
        options = [-value, -value, 0, 1, value * 10, value * 1000, value / 10]
        options += rng.sample(near_constants, min(len(near_constants), _MOST_CONSTANTS))

    new = rng.choice(options)
    return int(new) if is_integer else float(f"{new:.4g}")


def _mutate_string(value: str, generator: InputGenerator, rng: random.Random, is_bold: bool) -> str:
    position = rng.randrange(len(value) or 1)
    if is_bold:
        return _edit_boldly(value, position, generator, rng)
    if rng.random() < _WHOLE_WORD_CHANCE:
        matches = list(_WORD_OR_NUMBER.finditer(value))
        if matches:
            return _replace_word(value, rng.choice(matches), rng)
    return _replace_character(value, position, rng)


def _replace_word(value: str, old: re.Match[str], rng: random.Random) -> str:
    word = rng.choice(WORDS).lower()
    if old[0].isdigit():
        new = str(rng.randint(1, 2 * int(old[0][:9])))
    elif old[0].istitle():
        new = word.title()
    else:
        new = word
    return value[: old.start()] + new + value[old.end() :]


def _replace_character(value: str, position: int, rng: random.Random) -> str:
    """Replace a digit or a letter by another of its kind. Any other character stays."""
    if not value:
        return value
    for alphabet in _ALPHABETS:
        if value[position] in alphabet:
            return value[:position] + rng.choice(alphabet) + value[position + 1 :]
    return value


def _edit_boldly(value: str, position: int, generator: InputGenerator, rng: random.Random) -> str:
    constant = rng.choice(generator.strings or [" "])
    end = rng.randint(position, len(value))
    options = [
        constant + value,
        value + constant,
        value[:position] + constant + value[position:],
        value[:position] + value[end:],
        value[:end],
        constant,
        value.upper(),
        value.lower(),
        value.title(),
        f" {value} ",
        value * 2,
        value + value[::-1],
        "",
    ]
    return rng.choice(options)


def _mutate_items(items: list[ast.expr], rng: random.Random, may_empty: bool) -> None:
    chance = rng.random()
    if may_empty and chance < _EMPTY_BELOW:
        items.clear()
    elif chance < _DELETE_BELOW and len(items) > 1:
        del items[rng.randrange(len(items))]
    elif chance < _REPEAT_BELOW and len(items) < _LONGEST_LIST:
        position = rng.randint(0, len(items))
        items.insert(position, copy.deepcopy(rng.choice(items)))
    else:
        rng.shuffle(items)
