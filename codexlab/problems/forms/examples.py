"""Writing tests for a function, from JSON cases or from the examples in a statement."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

from codexlab.io.json_limits import parse_json
from codexlab.problems.problem import Case
from codexlab.problems.recorded_calls import Call, render_test

_EXAMPLE = re.compile(r"Input:?\s*(.+?)\s*Output:?\s*(\[.*?\](?=[ \t]*$)|[^\n]+)", re.S | re.M)
_JSON_NAMES = {"true": True, "false": False, "null": None}
_AS_JSON = """\
    import json

    def candidate(*arguments, function=candidate):
        return json.loads(json.dumps(function(*arguments)))  # the answers are JSON, which has no tuples

"""


def tests_from_cases(cases: Iterable[Case]) -> str:
    """Return a `check` function for cases whose arguments and results are JSON, or "" if no case can be used."""
    calls = []
    for case in cases:
        with contextlib.suppress(ValueError):
            arguments = tuple(_literal(_with_integer_keys(argument)) for argument in parse_json(case.input))
            calls.append(Call(arguments, (), _literal(parse_json(case.output))))
    if not calls:
        return ""
    # The wrapper goes first in the body of `check`.
    return render_test(calls).replace(":\n", f":\n{_AS_JSON}", 1)


def tests_from_statement(statement: str, pairs: Iterable[tuple[str, str]] = ()) -> str:
    """Return a `check` function for examples as LeetCode writes them: `Input: nums = [1, 2], k = 3`, `Output: true`.

    `pairs` are such inputs and outputs that were published apart. The statement is searched only if none can be used.
    """
    calls = _parse_examples(pairs) or _parse_examples(_EXAMPLE.findall(statement))
    return render_test(calls) if calls else ""


def _parse_examples(pairs: Iterable[tuple[str, str]]) -> list[Call]:
    calls = []
    for input_text, output_text in pairs:
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            call: Any = ast.parse(f"f({input_text})", mode="eval").body
            arguments = call.args + [keyword.value for keyword in call.keywords]
            result = ast.parse(output_text.strip(), mode="eval").body
            calls.append(Call(tuple(map(_literal_of_node, arguments)), (), _literal_of_node(result)))
    return calls


def _literal_of_node(node: ast.expr) -> str:
    return _literal(ast.literal_eval(_JsonConstants().visit(node)))


class _JsonConstants(ast.NodeTransformer):
    """Replaces the names true, false and null with Python's constants."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def _with_integer_keys(value: Any) -> Any:
    """Restore a dictionary's integer keys, which JSON stores as text."""
    if isinstance(value, dict) and all(key.removeprefix("-").isdecimal() for key in value):
        return {int(key): item for key, item in value.items()}
    return value


def _literal(value: Any) -> str:
    json.dumps(value, allow_nan=False)  # raises for a value that has no literal
    return repr(value)
