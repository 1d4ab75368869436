"""Which of a program's names the tests have their own copy of, and which they take from the sample."""

import ast
import builtins
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...pysource.syntax import names_bound_by

_FILE = "<prompt>"
_IMPORT = re.compile(r"from +([\w.]+) +import|import +([\w., ]+)")
_EMPTY_BODY = f"\n{' ' * 64}pass\n"


class Helpers(NamedTuple):
    """What stands beside the function.

    Attributes:
        code: The prompt's finished statements, and the reference's imports. For a method, its class too.
        from_sample: The other names that the tests or those statements use, with the entry point.
        mentioned: Every name and attribute that they use.
        imported: The packages that they import.
    """

    code: types.CodeType
    from_sample: tuple[str, ...]
    mentioned: frozenset[str]
    imported: frozenset[str]


def find_helpers(request: dict[str, Any], tests: types.CodeType) -> Helpers:
    entry_point = request["entry_point"]
    prompt_lines = len(re.findall(r"\r\n?|\n", request["prompt"]))
    used_by_tests = set(_names_in(tests))
    given: list[ast.stmt] = []
    written: set[str] = set()  # the names that the reference defines
    for statement in _statements(request["reference"], request["prompt"]):
        bound = set(names_bound_by(statement))
        if entry_point in bound:
            is_given = bool(request["method"]) and statement.lineno <= prompt_lines
        else:
            is_given = (statement.end_lineno or 0) <= prompt_lines
        is_import = isinstance(statement, ast.Import | ast.ImportFrom) and entry_point not in bound
        if is_given or (is_import and bound & {"*", *used_by_tests}):
            given.append(statement)
        elif not is_import:
            written |= bound

    if not request["reference"]:
        # Any name that nothing else defines may be the sample's, but a module of Python's own is never taken from it.
        unknown = used_by_tests.difference(*map(names_bound_by, given))
        modules = {name for name in unknown & sys.stdlib_module_names if re.search(rf"\b{name}\.", request["test"])}
        given += ast.parse("".join(f"import {name}\n" for name in sorted(modules))).body
        written = unknown - modules
    code = compile(ast.Module(given, []), _FILE, "exec", dont_inherit=True)
    mentioned = frozenset({*used_by_tests, *_names_in(code)})
    others = (written & mentioned) - vars(builtins).keys() - {entry_point}
    return Helpers(code, (entry_point, *sorted(others)), mentioned, _imports_in(request["test"], ast.Module(given, [])))


def _statements(reference: str, prompt: str) -> list[ast.stmt]:
    for source in filter(None, (reference, prompt, prompt + _EMPTY_BODY)):
        try:
            return ast.parse(source).body
        except (SyntaxError, ValueError):
            continue
    return []


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _imports_in(tests: str, given: ast.Module) -> frozenset[str]:
    """The tests are searched as text, since they may be long, and may hold code in a string."""
    names = [name for module, listed in _IMPORT.findall(tests) for name in (module or listed).split(",")]
    for node in ast.walk(given):
        if isinstance(node, ast.ImportFrom):
            names.append(node.module or "")
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return frozenset(name.strip().partition(" ")[0].partition(".")[0] for name in names)
