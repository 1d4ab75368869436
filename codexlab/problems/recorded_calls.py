"""Calls with known results, as a problem's tests."""

import ast
import dataclasses
from collections.abc import Sequence

# What a value may call, and the import that each needs.
CONSTRUCTORS = {
    **dict.fromkeys(["float", "complex", "set", "frozenset"], ""),
    **{f"datetime.{name}": "import datetime" for name in ("date", "datetime", "time", "timedelta")},
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
}
_CLOSE = """\
    import cmath

    def same(actual, expected):
        if isinstance(expected, (float, complex)) and isinstance(actual, (int, float, complex)):
            return cmath.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
        if isinstance(expected, (list, tuple)) and isinstance(actual, type(expected)):
            return len(actual) == len(expected) and all(map(same, actual, expected))
        if isinstance(expected, dict) and isinstance(actual, dict):
            return actual.keys() == expected.keys() and all(same(actual[key], expected[key]) for key in expected)
        return actual == expected

"""


@dataclasses.dataclass(frozen=True)
class Call:
    """Every value is source text."""

    positional: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]
    result: str

    @property
    def arguments(self) -> str:
        return ", ".join([*self.positional, *(f"{name}={value}" for name, value in self.keywords)])


def imports_for(text: str) -> str:
    """Lines for a function's body."""
    called = {ast.unparse(node.func) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)}
    return "".join(f"    {line}\n" for line in sorted({CONSTRUCTORS.get(name, "") for name in called}) if line)


def render_test(calls: Sequence[Call]) -> str:
    """A `check` function in HumanEval's form, which binds no other global. Floats are compared with a tolerance."""
    helper = ""
    lines = []
    for call in calls:
        nodes = ast.walk(ast.parse(call.result))
        if any(isinstance(node, ast.Constant) and isinstance(node.value, float) for node in nodes):
            helper = _CLOSE
            lines.append(f"assert same(candidate({call.arguments}), {call.result})\n")
        else:
            lines.append(f"assert candidate({call.arguments}) == {call.result}\n")
    return f"def check(candidate):\n{imports_for(''.join(lines))}{helper}{''.join('    ' + line for line in lines)}"
