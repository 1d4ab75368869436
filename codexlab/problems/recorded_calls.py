"""Calls with known results, as a problem's tests."""

import ast
import dataclasses
from collections.abc import Collection, Sequence

_BY_MODULE = {
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone", "timezone.utc"),
    "ipaddress": ("IPv4Address", "IPv6Address"),
    "itertools": ("islice",),
    "numpy": ("array",),
    "pathlib": ("Path", "PurePosixPath"),
    "re": ("compile",),
    "uuid": ("UUID",),
}
# What a value may call, and the import that each needs.
CONSTRUCTORS = {
    **dict.fromkeys(["bytearray", "complex", "float", "frozenset", "range", "set", "slice"], ""),
    **{f"{module}.{name}": f"import {module}" for module, names in _BY_MODULE.items() for name in names},
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
}
_SAME = """\
    import cmath

    def same(actual, expected):
{more}        if isinstance(expected, (float, complex)) and isinstance(actual, (int, float, complex)):
            return cmath.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
        if isinstance(expected, (list, tuple)) and isinstance(actual, type(expected)):
            return len(actual) == len(expected) and all(map(same, actual, expected))
        if isinstance(expected, dict) and isinstance(actual, dict):
            return actual.keys() == expected.keys() and all(same(actual[key], expected[key]) for key in expected)
        return actual == expected{strictly}

"""
_SAME_FOR = {
    "Having": """\
        if isinstance(expected, Having):
            pairs = expected.attributes.items()
            return isinstance(actual, expected.kind) and all(same(getattr(actual, key), each) for key, each in pairs)
""",
    "numpy.array": """\
        if isinstance(expected, numpy.ndarray):
            return numpy.shape(actual) == expected.shape and numpy.allclose(actual, expected, rtol=1e-6, atol=1e-10)
        if isinstance(actual, numpy.ndarray):
            actual = actual.tolist()
""",
}
_HELPERS = {
    "Having": """\
    class Having:
        def __init__(self, kind, /, **attributes):
            self.kind = kind
            self.attributes = attributes

""",
    "raises": """\
    def raises(kind, call):
        try:
            call()
        except kind:
            return True
        return False

""",
}


@dataclasses.dataclass(frozen=True)
class Call:
    """Every value is source text."""

    positional: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]
    result: str

    @property
    def arguments(self) -> str:
        return ", ".join([*self.positional, *(f"{name}={value}" for name, value in self.keywords)])


def assertion(expression: str, expected: str) -> str:
    """Floats and arrays are compared with a tolerance, and objects by their attributes."""
    nodes = list(ast.walk(ast.parse(expected)))
    has_floats = any(isinstance(node, ast.Constant) and isinstance(node.value, float) for node in nodes)
    is_loose = has_floats or any(isinstance(node, ast.Call) and ast.unparse(node.func) in _SAME_FOR for node in nodes)
    return f"assert same({expression}, {expected})" if is_loose else f"assert {expression} == {expected}"


def render_test(calls: Sequence[Call]) -> str:
    return render_check([assertion(f"candidate({call.arguments})", call.result) for call in calls])


def render_check(statements: Sequence[str], defined: Collection[str] = ()) -> str:
    """A `check` function in HumanEval's form, which binds no other global. `defined` are the program's classes."""
    nodes = list(ast.walk(ast.parse("\n".join(statements))))
    named = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name) or _is_dotted(node)}
    imports = sorted({CONSTRUCTORS.get(name, "") for name in named if name.partition(".")[0] not in defined} - {""})
    helpers = [text for name, text in _HELPERS.items() if name in named]
    if "same" in named:
        more = "".join(text for name, text in _SAME_FOR.items() if name in named)
        # For graders that run these in the sample's process, where a changed argument could equal everything.
        looks_at_state = "Having" in named or not all(each.startswith("assert") for each in statements)
        helpers.insert(0, _SAME.format(more=more, strictly=" and not actual == object()" * looks_at_state))
    lines = ["def check(candidate):\n", *(f"    {line}\n" for line in imports), *helpers]
    return "".join([*lines, *(f"    {line}\n" for line in statements)])


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and (isinstance(node.value, ast.Name) or _is_dotted(node.value))
