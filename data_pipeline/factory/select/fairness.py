"""Signs that a good programmer could not write a function from its prompt."""

import ast
import contextlib
import math
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.in_sandbox.exploring.domains import prose
from codexlab.data_pipeline.factory.in_sandbox.exploring.mutants import is_message
from codexlab.problems.candidate import Unsuitable

_FEWEST_WORDS = 3
_FREE_NODES = 90
_NODES_A_WORD = 6
_LONGEST_PATTERN = 24
_LONGEST_TABLE = 4
# Of calendars, angles, temperatures and character codes.
_KNOWN_NUMBERS = {*range(13), 24, 26, 28, 29, 30, 31, 32, 36, 48, 59, 60, 65, 90, 97, 180, 270, 360, 365, 366, 400}
_KNOWN_NUMBERS |= {1440, 3600, 86400, 1970, 0.5, 0.25, 1.5, 1.8, 273.15}
_KNOWN_WORDS = re.compile(
    r"utf|ascii|latin|big|little|ignore|replace|strict|inf|nan|nfk?[cd]|true|false|none|https?|aeiou|stable|float|int"
    r"|.*abcdef.*|left|right|iv|ix|xl|xc|cd|cm|\w"
)
_SYNTAX = re.compile(r"\\\w|\(\?P<\w+>|\w-\w|%[-+#0-9.]*\w|\{[^{}]*\}")  # of patterns and of formats


def describes(docstring: str, name: str) -> bool:
    """Whether it says more than the function's name does."""
    words = re.findall(r"[^\W\d_]+", docstring.lower())
    return len(words) >= _FEWEST_WORDS and len({*words} - {*name.lower().split("_")}) >= _FEWEST_WORDS - 1


def require_enough_words(function: ast.FunctionDef) -> None:
    """A long body does things that a short docstring cannot have said."""
    docstring = ast.get_docstring(function) or ""
    words = len(re.findall(r"\w+", prose(docstring))) + 5 * min(4, docstring.count(">>>"))
    nodes = sum(isinstance(node, ast.stmt | ast.expr) for each in function.body[1:] for node in _working_parts(each))
    if nodes > _FREE_NODES + _NODES_A_WORD * words:
        raise Unsuitable("thin_docstring", f"{words} words for {nodes} statements and expressions")


def refusing_lines(function: ast.FunctionDef) -> set[int]:
    """Those of the blocks that end by raising. No fair test runs them, unless the docstring promises it."""
    blocks = (getattr(node, name, None) for node in ast.walk(function) for name in ("body", "orelse"))
    refusals = [each for each in blocks if isinstance(each, list) and each and isinstance(each[-1], ast.Raise)]
    plain = (each for each in refusals if not any(hasattr(statement, "body") for statement in each))
    return {statement.lineno for block in plain for statement in block}


def _working_parts(node: ast.AST) -> Iterator[ast.AST]:
    if not is_message(node) and not isinstance(node, ast.Raise | ast.Assert):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _working_parts(child)


class Stated:
    """The words and the numbers in a text."""

    def __init__(self, text: str) -> None:
        self._text = text.lower()
        self._numbers = set()
        for written in re.findall(
            r"\d[\d_]*\.?\d*(?:e[-+]?\d+)?|\.\d+|0x[0-9a-f]+", re.sub(r"(\d),(\d{3})", r"\1\2 \1 \2", self._text)
        ):
            with contextlib.suppress(ValueError, OverflowError):
                self._numbers.add(float(written))
        self._numbers |= {float(int(each, 16)) for each in re.findall(r"0x([0-9a-f]{1,16})", self._text)}

    def __contains__(self, fact: str | float) -> bool:
        if isinstance(fact, str):
            return fact.lower() in self._text or repr(fact)[1:-1].lower() in self._text
        # As a percentage or a thousandth, or as the bound next to it.
        forms = [
            fact,
            fact * 100,
            fact * 1000,
            fact / 1000,
            abs(1 - fact) * 100,
            *([fact - 1, fact + 1] if fact % 1 == 0 else []),
        ]
        return any(math.isclose(form, number) for form in forms for number in self._numbers)


def unstated_facts(function: ast.FunctionDef, stated: Stated) -> dict[int, set[str | float]]:
    """By line, the words and numbers that the body relies on there, and that the prompt does not give."""
    found: dict[int, set[str | float]] = {}
    start = ast.get_docstring(function) is not None
    for statement in (node for each in function.body[start:] for node in _working_parts(each)):
        if isinstance(statement, ast.stmt):
            # A condition matters to a test only where its branch is taken.
            line = statement.body[0].lineno if isinstance(statement, ast.If) else statement.lineno
            parts = (each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr))
            found.setdefault(line, set()).update(fact for each in parts for fact in _facts(each) if fact not in stated)
    return {line: facts for line, facts in found.items() if facts}


def _facts(node: ast.AST, is_in_table: bool = False) -> Iterator[str | float]:
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, bytes | str):
        text = value.decode("latin-1") if isinstance(value, bytes) else value
        yield from (
            each
            for each in re.findall(r"[^\W\d_]+", _SYNTAX.sub(" ", text))
            if not _KNOWN_WORDS.fullmatch(each.lower())
        )
        if (len(text) > _LONGEST_PATTERN and re.search(r"[\[\\(].*[*+?]", text)) or (is_in_table and text.strip()):
            yield text
    elif isinstance(value, int | float) and value < 1e300:
        if not _is_round(value) and (value not in _KNOWN_NUMBERS or (is_in_table and 2 < value < 28)):
            yield float(value)
    elif not isinstance(node, ast.FormattedValue):
        items = getattr(node, "elts", getattr(node, "keys", []))
        is_table = sum(isinstance(each, ast.Constant) for each in items) > _LONGEST_TABLE
        for child in ast.iter_child_nodes(node):
            yield from _facts(child, is_in_table or is_table)


def _is_round(number: float) -> bool:
    """A power of two or of ten, or a mask of bits."""
    is_binary = number >= 15 and number % 1 == 0 and 1 in (int(number).bit_count(), int(number + 1).bit_count())
    return is_binary or (number > 0 and math.log10(number) % 1 == 0)
