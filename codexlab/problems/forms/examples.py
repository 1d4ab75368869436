"""Tests for a function, from JSON cases or from the examples in a statement."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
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
    calls = []
    for case in cases:
        with contextlib.suppress(ValueError):
            arguments = [_with_integer_keys(each) for each in parse_json(case.input)]
            calls.append(Call(tuple(map(_text, arguments)), (), _text(parse_json(case.output))))
    return render_test(calls).replace(":\n", f":\n{_AS_JSON}", 1) if calls else ""


def tests_from_statement(statement: str, pairs: Iterable[tuple[str, str]] = ()) -> str:
    """Examples as LeetCode writes them: `Input: nums = [1, 2], k = 3` and `Output: true`."""
    calls = list(_calls(pairs)) or list(_calls(_EXAMPLE.findall(statement)))
    return render_test(calls) if calls else ""


def _calls(pairs: Iterable[tuple[str, str]]) -> Iterator[Call]:
    for given, result in pairs:
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            call: Any = ast.parse(f"f({given})", mode="eval").body
            values = [*call.args, *(each.value for each in call.keywords), ast.parse(result.strip(), mode="eval").body]
            *arguments, expected = (_text(ast.literal_eval(_FromJson().visit(each))) for each in values)
            yield Call(tuple(arguments), (), expected)


class _FromJson(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def _with_integer_keys(value: Any) -> Any:
    has_numbers = isinstance(value, dict) and all(key.removeprefix("-").isdecimal() for key in value)
    return {int(key): each for key, each in value.items()} if has_numbers else value


def _text(value: Any) -> str:
    json.dumps(value, allow_nan=False)  # raises for what has no literal
    return repr(value)
