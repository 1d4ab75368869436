"""Which tests are fair: those that a good programmer could pass from the prompt alone.

A word or a number that the function's body relies on, and that the prompt does not give, is an unstated fact. A case
that runs a line with such a fact is unfair, unless an example in the docstring shows the fact.
"""

import ast
import contextlib
import math
import re
from collections.abc import Iterator, Sequence

from codexlab.data_pipeline.factory.records import Case
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, working_nodes

Facts = dict[int, set[str | float]]  # by line
_LONGEST_GUESSABLE_PATTERN = 24
_LONGEST_GUESSABLE_TABLE = 4
_REGULAR_EXPRESSION = re.compile(r"[\[\\(].*[*+?]")
_WRITTEN_NUMBER = re.compile(r"\d[\d_]*\.?\d*(?:e[-+]?\d+)?|\.\d+|0x[0-9a-f]+")
# Anyone knows these, from calendars, angles, temperatures and character codes.
_KNOWN_NUMBERS = {*range(13), 24, 26, 28, 29, 30, 31, 32, 36, 48, 59, 60, 65, 90, 97, 180, 270, 360, 365, 366, 400}
_KNOWN_NUMBERS |= {1440, 3600, 86400, 1970, 0.5, 0.25, 1.5, 1.8, 273.15}
_KNOWN_WORDS = re.compile(
    r"utf|ascii|latin|big|little|ignore|replace|strict|inf|nan|nfk?[cd]|true|false|none|https?|aeiou|stable|float|int"
    r"|.*abcdef.*|left|right|iv|ix|xl|xc|cd|cm|\w"
)
_SYNTAX = re.compile(r"\\\w|\(\?P<\w+>|\w-\w|%[-+#0-9.]*\w|\{[^{}]*\}")  # of patterns and of formats


def unstated_facts(function: Definition, prompt: str) -> Facts:
    """Return, by line, the words and numbers that the body relies on there and that the prompt does not give."""
    stated = _Stated(prompt)
    unstated: Facts = {}
    for statement in _working_statements(function):
        # A condition matters to a test only where its branch is taken.
        line = statement.body[0].lineno if isinstance(statement, ast.If) else statement.lineno
        for part in ast.iter_child_nodes(statement):
            if isinstance(part, ast.expr):
                unstated.setdefault(line, set()).update(fact for fact in _facts_in(part) if fact not in stated)
    return {line: facts for line, facts in unstated.items() if facts}


def fair_cases(cases: Sequence[Case], examples: Sequence[Case], unstated: Facts) -> list[Case]:
    """Return the cases that are fair once `examples` have been added to the docstring."""
    shown = _Stated("".join(example.example for example in examples))
    unfair_lines = set()
    for line, facts in unstated.items():
        if not all(fact in shown for fact in facts):
            unfair_lines.add(line)

    fair = []
    for case in cases:
        is_input_foreseen = case.is_shown or case in examples or not case.is_edge
        if is_input_foreseen and case.lines.isdisjoint(unfair_lines):
            fair.append(case)
    return fair


def raising_lines(function: Definition) -> set[int]:
    """Return the lines of the simple blocks that end by raising. No fair test runs them, unless that is promised."""
    lines = set()
    for node in ast.walk(function):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            ends_by_raising = isinstance(block, list) and block and isinstance(block[-1], ast.Raise)
            if block and ends_by_raising and not any(hasattr(statement, "body") for statement in block):
                lines |= {statement.lineno for statement in block}
    return lines


class _Stated:
    """The words and the numbers in a text."""

    def __init__(self, text: str) -> None:
        self._text = text.lower()
        self._numbers = set()
        # `1,000` may be one number or two.
        both_readings = re.sub(r"(\d),(\d{3})", r"\1\2 \1 \2", self._text)
        for written in _WRITTEN_NUMBER.findall(both_readings):
            with contextlib.suppress(ValueError, OverflowError):
                self._numbers.add(float(written))
        for digits in re.findall(r"0x([0-9a-f]{1,16})", self._text):
            self._numbers.add(float(int(digits, 16)))

    def __contains__(self, fact: str | float) -> bool:
        if isinstance(fact, str):
            escaped = repr(fact)[1:-1]
            return fact.lower() in self._text or escaped.lower() in self._text
        # A number may be stated as a percentage, in thousandths or thousands, or as the bound next to it.
        forms = [fact, fact * 100, fact * 1000, fact / 1000, abs(1 - fact) * 100]
        if fact % 1 == 0:
            forms += [fact - 1, fact + 1]
        return any(map(self._has_number, forms))

    def _has_number(self, number: float) -> bool:
        return any(math.isclose(number, stated) for stated in self._numbers)


def _working_statements(function: Definition) -> Iterator[ast.stmt]:
    for statement in body_without_docstring(function):
        yield from (node for node in working_nodes(statement) if isinstance(node, ast.stmt))


def _facts_in(node: ast.AST, is_in_table: bool = False) -> Iterator[str | float]:
    """Yield the constants in an expression that nobody could guess. In a long table, even common ones count."""
    match node:
        case ast.Constant(value=str(text)):
            yield from _facts_in_text(text, is_in_table)
        case ast.Constant(value=bytes(data)):
            yield from _facts_in_text(data.decode("latin-1"), is_in_table)
        case ast.Constant(value=int(number) | float(number)) if number < 1e300:
            # A table of the months' lengths is common knowledge, and one of smaller numbers is not.
            is_known = number in _KNOWN_NUMBERS and not (is_in_table and 2 < number < 28)
            if not is_known and not _is_round(number):
                yield float(number)
        case ast.FormattedValue():
            pass
        case _:
            items = getattr(node, "elts", getattr(node, "keys", []))
            is_table = sum(isinstance(item, ast.Constant) for item in items) > _LONGEST_GUESSABLE_TABLE
            for child in ast.iter_child_nodes(node):
                yield from _facts_in(child, is_in_table or is_table)


def _facts_in_text(text: str, is_in_table: bool) -> Iterator[str]:
    for word in re.findall(r"[^\W\d_]+", _SYNTAX.sub(" ", text)):
        if not _KNOWN_WORDS.fullmatch(word.lower()):
            yield word
    is_long_pattern = len(text) > _LONGEST_GUESSABLE_PATTERN and _REGULAR_EXPRESSION.search(text)
    if is_long_pattern or (is_in_table and text.strip()):
        yield text


def _is_round(number: float) -> bool:
    """Return whether it is a power of two or of ten, or a mask of bits."""
    is_binary = number >= 15 and number % 1 == 0 and 1 in (int(number).bit_count(), int(number + 1).bit_count())
    return is_binary or (number > 0 and math.log10(number) % 1 == 0)
