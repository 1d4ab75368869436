"""Which tests are fair: those that a good programmer could pass from the prompt alone.

A word or a number that the function's body relies on, and that the prompt does not give, is an unstated fact. A case
that runs a line with such a fact is unfair, unless an example in the docstring shows the fact. `deciding_numbers.py`
has the stricter rules for thresholds and the like.
"""

import ast
import math
import re
from collections.abc import Iterator, Sequence

from codexlab.data_pipeline.factory.records import Case
from codexlab.data_pipeline.factory.select.deciding_numbers import (
    DecidingNumber,
    DecidingNumbers,
    Role,
    numbers_in,
    numbers_told_by,
)
from codexlab.pysource.doctests import prose
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, working_nodes

Facts = dict[int, set[str | float]]  # by line
_LONGEST_GUESSABLE_PATTERN = 24
_LONGEST_GUESSABLE_TABLE = 4
_REGULAR_EXPRESSION = re.compile(r"[\[\\(].*[*+?]")
_LARGEST_NEAR_THRESHOLD = 100
_EXAMPLE_BLOCK = re.compile(r"(?m)^\s*>>>.*(\n(?!\s*>>>).*\S.*)*")  # one statement with its output
_REMARK_OR_CONSTANT = re.compile(r'''(?m)"""[\s\S]*?"""|# .*|^[ \t]*[A-Z_][A-Z_\d]*\b.*=.*''')
_VERSION = re.compile(r"(?i)\b\d+\.\d+\.\d+|(version\w*|deprecated|rfc|pep|section|python)\W*[\d.]+|https?://\S+")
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
    told = numbers_told_by(_explanations(function, prompt))
    own_examples = [match[0] for match in _EXAMPLE_BLOCK.finditer(ast.get_docstring(function) or "")]
    deciding_numbers = DecidingNumbers(function)

    unstated: Facts = {}
    for node, part in _working_expressions(function):
        # A deciding number goes in first, so that the same number as a plain fact does not take its place.
        for number in deciding_numbers.within(part, is_returned=isinstance(node, ast.Return)):
            if not number.is_among(told) and not any(map(number.is_shown_by, own_examples)):
                unstated.setdefault(_line_that_pins(node, number), set()).add(number)
        for fact in _facts_in(part):
            if fact not in stated and fact not in told:
                unstated.setdefault(_line_that_pins(node, fact), set()).add(fact)
    return unstated


def fair_cases(cases: Sequence[Case], examples: Sequence[Case], unstated: Facts) -> list[Case]:
    """Return the cases that are fair once `examples` have been added to the docstring."""
    shown = _Stated("".join(example.example for example in examples))

    def is_shown(fact: str | float, line: int) -> bool:
        if isinstance(fact, DecidingNumber):
            return any(line in example.lines and fact.is_shown_by(example.example) for example in examples)
        return fact in shown

    unfair_lines = set()
    for line, facts in unstated.items():
        if not all(is_shown(fact, line) for fact in facts):
            unfair_lines.add(line)

    fair = []
    for case in cases:
        is_input_foreseen = case.is_shown or case in examples or not case.is_edge
        if is_input_foreseen and case.lines.isdisjoint(unfair_lines):
            fair.append(case)
    return fair


def with_other_behaviours(examples: list[Case], cases: Sequence[Case], unstated: Facts, most: int) -> list[Case]:
    """Add examples, up to `most` in all, of the branches and the optional parameters that no example shows yet.

    A docstring with examples often leaves the rest to them, and a test of what they leave out would be a surprise.
    """
    examples = list(examples)
    shown = [*examples, *(case for case in cases if case.is_shown)]
    showable = [case for case in fair_cases(cases, examples, unstated) if case.example]
    showable.sort(key=lambda case: (case.rank, len(case.example)))
    while shown and showable and len(examples) < most:
        known = set().union(*map(_behaviours, shown))
        gains = [len(_behaviours(case) - known) for case in showable]
        if max(gains) == 0:
            break
        best = showable[gains.index(max(gains))]
        examples.append(best)
        shown.append(best)
    return examples


def _behaviours(case: Case) -> set[int | str]:
    """Return the lines that the case runs, the keywords that it passes, and its result if that is a yes or a no."""
    call = ast.parse(case.call, mode="eval").body
    keywords = [f"{keyword.arg}=" for keyword in getattr(call, "keywords", [])]
    return {*case.lines, *keywords, *({case.result} & {"True", "False"})}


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
        self._numbers = numbers_in(text)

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


def _explanations(function: Definition, prompt: str) -> str:
    """Return the parts of the prompt that may tell a number. One in an example's input or a helper's code is chance."""
    docstring = ast.get_docstring(function)
    if docstring is None:
        return prompt
    parts = [function.name, ast.unparse(function.args), docstring, *_REMARK_OR_CONSTANT.findall(prompt)]
    return "\n".join(_VERSION.sub("", prose(part)) for part in parts)


def _working_expressions(function: Definition) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each statement, and each `case` of a `match`, with each expression or pattern that it evaluates itself."""
    for statement in body_without_docstring(function):
        for node in working_nodes(statement):
            if isinstance(node, ast.stmt | ast.match_case):
                parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr | ast.pattern)]
                yield from ((node, part) for part in parts if part is not getattr(node, "annotation", None))


def _line_that_pins(node: ast.AST, fact: str | float) -> int:
    """Return the line that a test must run for its answer to depend on this fact of the statement."""
    if isinstance(node, ast.If):
        # The tests on both sides of a threshold depend on it. But few inputs come near a large one, and those that get
        # past a guard would do as well without it.
        divides_inputs = isinstance(fact, DecidingNumber) and fact.role in (Role.THRESHOLD, Role.EXCLUSION)
        if divides_inputs and float(fact) <= _LARGEST_NEAR_THRESHOLD and not isinstance(node.body[-1], ast.Raise):
            return node.lineno
    if isinstance(node, ast.If | ast.match_case):  # any other condition matters only where its branch is taken
        return node.body[0].lineno
    assert isinstance(node, ast.stmt)
    return node.lineno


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
