"""Calls with known results, as a problem's tests."""

import ast
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from codexlab.pysource.cases import CallCase, calling_candidate

_BY_MODULE = {
    "asyncio": ("run",),
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone", "timezone.utc"),
    "ipaddress": ("IPv4Address", "IPv6Address"),
    "itertools": ("islice",),
    "numpy": ("array",),
    "pandas": ("DataFrame", "Series", "Timedelta", "Timestamp"),
    "pathlib": ("Path", "PurePosixPath"),
    "re": ("compile",),
    "uuid": ("UUID",),
}
# What a value may call, and the import that each needs.
CONSTRUCTORS = {
    **dict.fromkeys(["bytearray", "complex", "float", "frozenset", "range", "set", "slice"], ""),
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
}
for _module, _names in _BY_MODULE.items():
    CONSTRUCTORS |= {f"{_module}.{name}": f"import {_module}" for name in _names}

# A test defines these helpers inside `check`, where it uses them.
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


def render_test(calls: Sequence[Call]) -> str:
    return _render_check([_assertion(f"candidate({call.arguments})", call.result) for call in calls])


def render_cases(cases: Sequence[CallCase], entry_point: str, program: str) -> str:
    """Return the test that checks these cases of a function or a class in `program`."""
    statements = []
    for case in cases:
        statements += _statements(case, entry_point)
    return _render_check(statements, own_classes=re.findall(r"(?m)^class (\w+)", program))


def render_project_cases(cases: Sequence[CallCase], entry_point: str, modules: Mapping[str, str]) -> str:
    """Return the test of a function that runs inside its project. `modules` says where the project's names come from.

    The test defines no helper. `verifier/harness/project/calls.py` gives `same`, `raises` and `Having` their meaning.
    """
    statements = []
    for case in cases:
        statements += _statements(case, entry_point)
    names = _dotted_names(statements)
    imports = _standard_imports(names, own_classes=modules)
    imports |= {f"from {module} import {name}" for name, module in modules.items() if name in names}
    return "def check(candidate):\n" + _indented([*sorted(imports), *statements])


def _statements(case: CallCase, entry_point: str) -> list[str]:
    setup = [calling_candidate(statement, entry_point) for statement in case.setup]
    call = calling_candidate(case.call, entry_point)
    if case.raises:
        return [*setup, f"assert raises({case.raises}, lambda: {call})"]
    if case.result != "None":
        call = _assertion(call, case.result)
    elif not case.after:
        call = f"assert {call} is None"
    changes = [f"assert same({expression}, {value})" for expression, value in case.after]
    return [*setup, call, *changes]


def _assertion(expression: str, expected: str) -> str:
    """Floats and arrays are compared with a tolerance, and objects by their attributes."""
    for node in ast.walk(ast.parse(expected)):
        is_float = isinstance(node, ast.Constant) and isinstance(node.value, float)
        is_array_or_object = isinstance(node, ast.Call) and ast.unparse(node.func) in _SAME_FOR
        if is_float or is_array_or_object:
            return f"assert same({expression}, {expected})"
    return f"assert {expression} == {expected}"


def _render_check(statements: Sequence[str], own_classes: Collection[str] = ()) -> str:
    """Return a `check` function in HumanEval's form, which binds no other global."""
    names = _dotted_names(statements)
    imports = _standard_imports(names, own_classes)
    helpers = [text for name, text in _HELPERS.items() if name in names]
    if "same" in names:
        more = "".join(text for name, text in _SAME_FOR.items() if name in names)
        # For graders that run these in the sample's process, where a changed argument could equal everything.
        looks_at_state = "Having" in names or not all(statement.startswith("assert") for statement in statements)
        strictly = " and not actual == object()" if looks_at_state else ""
        helpers.insert(0, _SAME.format(more=more, strictly=strictly))
    return "".join(["def check(candidate):\n", _indented(sorted(imports)), *helpers, _indented(statements)])


def _dotted_names(statements: Sequence[str]) -> set[str]:
    nodes = ast.walk(ast.parse("\n".join(statements)))
    return {ast.unparse(node) for node in nodes if _is_dotted_name(node)}


def _standard_imports(names: set[str], own_classes: Collection[str]) -> set[str]:
    imports = set()
    for name in names:
        # The program may have a class of its own that is called `Decimal`.
        if CONSTRUCTORS.get(name) and name.partition(".")[0] not in own_classes:
            imports.add(CONSTRUCTORS[name])
    return imports


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def _is_dotted_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted_name(node.value))
