"""A value that is much like a known one: one of its numbers, texts or containers is changed."""

import ast
import copy
import random
import re
import string

from .generator import WORDS, InputGenerator

_ALPHABETS = (string.digits, "abcdef", string.ascii_lowercase, "ABCDEF", string.ascii_uppercase)


def varied(text: str, drawer: InputGenerator, draws: random.Random, is_bold: bool, near: list[float]) -> str:
    """A mild change keeps signs and the kinds of a text's characters. `near` holds the case's other numbers."""
    tree = ast.parse(text, mode="eval")
    keys = {key for node in ast.walk(tree) if isinstance(node, ast.Dict) for key in node.keys}
    places = [node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.List | ast.Dict | ast.Set)]
    places = [node for node in places if node not in keys]
    if not places or text.startswith("lambda"):
        return text
    match node := draws.choice(places):
        case ast.Constant(value=bool(value)):
            node.value = not value
        case ast.Constant(value=int(value) | float(value)):
            node.value = _number(value, drawer, draws, is_bold, near)
        case ast.Constant(value=str(value)):
            node.value = _text(value, drawer, draws, is_bold)
        case ast.Constant(value=bytes(value)):
            node.value = _text(value.decode("latin-1"), drawer, draws, is_bold).encode("latin-1", "replace")
        case ast.List(elts=items) | ast.Set(elts=items) if items:
            _rearrange(items, draws, is_bold and isinstance(node, ast.List))
        case ast.Dict(keys=[_, *_]):
            start = draws.randrange(len(node.keys))
            gone = slice(None) if is_bold and draws.random() < 0.3 else slice(start, start + 1)
            del node.keys[gone], node.values[gone]
    return ast.unparse(_Signs().visit(tree))


class _Signs(ast.NodeTransformer):
    """A changed number may stand after a minus: `--1` becomes `1`, and `-0` becomes `0`."""

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        value = getattr(node.operand, "value", None)
        return ast.Constant(abs(value)) if isinstance(value, int | float) and value <= 0 else node


def _number(value: float, drawer: InputGenerator, draws: random.Random, is_bold: bool, near: list[float]) -> float:
    kind = type(value)
    step = 1 if kind is int or value > 2 else 0.1
    options = [
        value + step,
        abs(value - step),
        value * 2,
        value / 2,
        value * draws.uniform(0.5, 1.5),
        *map(abs, near),
    ]
    if is_bold:
        marks = [each + draws.choice([0, 0, step, -step]) for each in drawer.numbers]
        options = [-value, -value, 0, 1, value * 10, value * 1000, value / 10, *draws.sample(marks, min(len(marks), 8))]
    new = draws.choice(options)
    return int(new) if kind is int else float(f"{new:.4g}")


def _text(value: str, drawer: InputGenerator, draws: random.Random, is_bold: bool) -> str:
    at = draws.randrange(len(value) or 1)
    if not is_bold and draws.random() < 0.7 and (runs := list(re.finditer(r"[a-z]{2,}|[A-Z][a-z]+|[1-9]\d*", value))):
        run = draws.choice(runs)
        word = draws.choice(WORDS).lower()
        new = (
            str(draws.randint(1, 2 * int(run[0][:9])))
            if run[0].isdigit()
            else word.title()
            if run[0].istitle()
            else word
        )
        return value[: run.start()] + new + value[run.end() :]
    if not is_bold:
        alphabet = next((each for each in _ALPHABETS if value[at : at + 1] in each), None)
        return value[:at] + draws.choice(alphabet) + value[at + 1 :] if alphabet and value else value
    piece = draws.choice(drawer.texts or [" "])
    end = draws.randint(at, len(value))
    edits = [piece + value, value + piece, value[:at] + piece + value[at:], value[:at] + value[end:], value[:end]]
    return draws.choice(
        [*edits, piece, value.upper(), value.lower(), value.title(), f" {value} ", value * 2, value + value[::-1], ""]
    )


def _rearrange(items: list[ast.expr], draws: random.Random, may_empty: bool) -> None:
    chance = draws.random()
    if may_empty and chance < 0.3:
        items.clear()
    elif chance < 0.5 and len(items) > 1:
        del items[draws.randrange(len(items))]
    elif chance < 0.8 and len(items) < 12:
        items.insert(draws.randint(0, len(items)), copy.deepcopy(draws.choice(items)))
    else:
        draws.shuffle(items)
