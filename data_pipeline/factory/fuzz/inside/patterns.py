"""Finding a program's regular expressions, and generating strings that match them."""

import ast
import importlib
import random
import re
import string
from typing import Any, NamedTuple

from .subject import Subject

_PARSER: Any = importlib.import_module("re._parser")  # private, and so without type stubs
_CATEGORIES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_SPACE": " ", "CATEGORY_WORD": "abcdex1"}
_ANY_CHARACTER = "abcdefg"
_MOST_EXTRA_REPEATS = 2


class Pattern(NamedTuple):
    text: str
    flags: int


def patterns_in(subject: Subject) -> list[Pattern]:
    """Return the compiled patterns among the program's globals, and then those that it passes to `re`'s functions."""
    patterns = []
    for value in subject.namespace.values():
        if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
            patterns.append(Pattern(value.pattern, value.flags))
    if "re." in subject.program:  # which saves most programs the walk
        for node in ast.walk(subject.tree):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(value=str(text)), *_]):
                    patterns.append(Pattern(text, flags=0))
    return patterns


def generate_match(pattern: Pattern, rng: random.Random) -> str:
    """Return a string that matches the pattern, or nearly: look-arounds and negated classes are not checked."""
    return _generate_sequence(_PARSER.parse(pattern.text, pattern.flags), rng)


def _generate_sequence(nodes: Any, rng: random.Random) -> str:
    """`nodes` are the parser's pairs of an opcode and its operand."""
    return "".join(_generate_node(str(opcode), operand, rng) for opcode, operand in nodes)


def _generate_node(opcode: str, operand: Any, rng: random.Random) -> str:
    match opcode:
        case "LITERAL":
            return chr(operand)
        case "RANGE":
            return chr(rng.randint(*operand))
        case "CATEGORY":
            return rng.choice(_CATEGORIES.get(str(operand), _ANY_CHARACTER))
        case "ANY" | "NOT_LITERAL":
            return rng.choice(_ANY_CHARACTER)
        case "IN":  # a character class
            first_opcode, _ = operand[0]
            if str(first_opcode) == "NEGATE":
                return rng.choice(_ANY_CHARACTER)
            return _generate_sequence([rng.choice(operand)], rng)
        case "BRANCH":
            _, alternatives = operand
            return _generate_sequence(rng.choice(alternatives), rng)
        case "SUBPATTERN":
            return _generate_sequence(operand[-1], rng)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            fewest, most, repeated = operand
            count = rng.randint(fewest, min(most, fewest + _MOST_EXTRA_REPEATS))
            return "".join(_generate_sequence(repeated, rng) for _ in range(count))
    return ""
