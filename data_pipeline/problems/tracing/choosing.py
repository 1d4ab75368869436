"""Which recorded calls become tests, and what the docstring says."""

import ast
import contextlib
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence

from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.problem import escape_docstring, parse_quietly
from codexlab.problems.recorded_calls import Call

_FEWEST_WORDS = 3
_EXAMPLE = re.compile(r">>> (.*(?:\n[ \t]*\.\.\. .*)*)")
Values = tuple[str, ...]


def describes(docstring: str, name: str) -> bool:
    """Whether it says more than the function's name does."""
    words = re.findall(r"[^\W\d_]+", docstring.lower())
    return len(words) >= _FEWEST_WORDS and len({*words} - {*name.lower().split("_")}) >= _FEWEST_WORDS - 1


def without_own_import(docstring: str, name: str) -> str:
    """The function no longer lives in its package."""
    return re.sub(rf"^[ \t]*>>> from [\w.]+ import {name}\n", "", docstring, flags=re.M)


def docstring_of(examples: Sequence[Call], name: str, body: str) -> str:
    text = "".join(f">>> {name}({call.arguments})\n{call.result}\n" for call in examples)
    indent = body[: len(body) - len(body.lstrip(" \t"))]
    return "".join(f"{indent}{line}\n" for line in f'"""\n{escape_docstring(text)}"""'.split("\n"))


def varied(calls: Iterable[Call], docstring: str) -> tuple[list[Call], list[Call]]:
    """Those that the docstring does not show, and those that it does. Unlike calls come first."""
    in_examples = _example_arguments(docstring)
    ordered = sorted(calls, key=lambda call: unit_hash(call.arguments))
    ordered = _in_turn(_in_turn(ordered, lambda call: call.result), _shape)
    shown = [call for call in ordered if _values(ast.parse(f"f({call.arguments})", mode="eval").body) in in_examples]
    return [call for call in ordered if call not in shown], shown


def _shape(call: Call) -> Hashable:
    """A loop in one test gives many calls of one shape."""
    kinds = [re.sub(r"^-?\d.*", "0", value)[0] for value in (*call.positional, call.result)]
    return *kinds, *(name for name, _ in call.keywords), call.result in call.positional


def _in_turn(calls: list[Call], key: Callable[[Call], Hashable]) -> list[Call]:
    """One call for each distinct key, before a second of any."""
    groups: dict[Hashable, list[Call]] = {}
    for call in calls:
        groups.setdefault(key(call), []).append(call)
    return [call for turn in itertools.zip_longest(*groups.values()) for call in turn if call]


def _example_arguments(docstring: str) -> set[Values]:
    found = set()
    for example in _EXAMPLE.findall(docstring):
        with contextlib.suppress(SyntaxError, ValueError):
            found |= {_values(node) for node in ast.walk(parse_quietly(re.sub(r"\n\s*\.\.\. ", "\n", example)))}
    return found - {()}


def _values(node: ast.AST) -> Values:
    """A call's arguments, whether they are passed by place or by name."""
    arguments = [*node.args, *(each.value for each in node.keywords)] if isinstance(node, ast.Call) else []
    return tuple(sorted(map(ast.unparse, arguments)))
