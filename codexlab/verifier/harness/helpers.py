"""Decides which of a program's names the tests have their own copy of, and which they take from the sample."""

import ast
import builtins
import re
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple

from ...pysource.syntax import names_bound_by
from . import FunctionRequest

_FILE = "<prompt>"
_IMPORT = re.compile(r"from +([\w.]+) +import|import +([\w., ]+)")
_EMPTY_BODY = f"\n{' ' * 64}pass\n"  # completes a prompt that ends with a `def` line, however deeply that is indented


class Helpers(NamedTuple):
    """The code beside the function that the tests need, such as the prompt's `ListNode`.

    Attributes:
        code: The prompt's finished statements, and the reference's imports. For a method, its class too.
        from_sample: The entry point, and then the other names that the tests or `code` need from the sample.
        mentioned: Every name and attribute that the tests or `code` use.
        imported: The packages that the tests or `code` import.
    """

    code: types.CodeType
    from_sample: tuple[str, ...]
    mentioned: frozenset[str]
    imported: frozenset[str]


NO_HELPERS = Helpers(compile("", _FILE, "exec"), (), frozenset(), frozenset())


def find_helpers(request: FunctionRequest, tests: types.CodeType) -> Helpers:
    entry_point = request["entry_point"]
    used_by_tests = set(_names_in(tests))
    helpers, solution_names = _split_reference(request, used_by_tests)

    if not request["reference"]:
        # Any name that nothing else defines may be the sample's, but a standard module is never taken from the sample.
        undefined = set(used_by_tests)
        for statement in helpers:
            undefined.difference_update(names_bound_by(statement))
        modules = {name for name in undefined & sys.stdlib_module_names if re.search(rf"\b{name}\.", request["test"])}
        helpers += ast.parse("".join(f"import {name}\n" for name in sorted(modules))).body
        solution_names = undefined - modules

    tree = ast.Module(helpers, [])
    code = compile(tree, _FILE, "exec", dont_inherit=True)
    mentioned = frozenset({*used_by_tests, *_names_in(code)})
    other_names = (solution_names & mentioned) - vars(builtins).keys() - {entry_point}
    return Helpers(
        code=code,
        from_sample=(entry_point, *sorted(other_names)),
        mentioned=mentioned,
        imported=_imported_packages(request["test"], tree),
    )


def _split_reference(request: FunctionRequest, used_by_tests: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """Return the reference's statements that the tests run themselves, and the names that its other statements bind."""
    entry_point = request["entry_point"]
    prompt_lines = len(re.findall(r"\r\n?|\n", request["prompt"]))
    helpers: list[ast.stmt] = []
    solution_names: set[str] = set()
    for statement in _parse_reference(request["reference"], request["prompt"]):
        bound = set(names_bound_by(statement))
        if entry_point in bound:
            # For a method, the entry point is its class, which the prompt has begun.
            is_from_prompt = bool(request["method"]) and statement.lineno <= prompt_lines
        else:
            is_from_prompt = (statement.end_lineno or 0) <= prompt_lines
        is_import = isinstance(statement, ast.Import | ast.ImportFrom) and entry_point not in bound
        is_needed_import = is_import and bool(bound & {"*", *used_by_tests})
        if is_from_prompt or is_needed_import:
            helpers.append(statement)
        elif not is_import:
            solution_names |= bound
    return helpers, solution_names


def _parse_reference(reference: str, prompt: str) -> list[ast.stmt]:
    """Return the reference's statements or, if there is no reference that parses, the prompt's."""
    for source in filter(None, (reference, prompt, prompt + _EMPTY_BODY)):
        try:
            return ast.parse(source).body
        except (SyntaxError, ValueError):
            continue
    return []


def _names_in(code: types.CodeType) -> Iterator[str]:
    """Yield the globals and attributes that the code uses, with those of its functions and classes."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _imported_packages(tests: str, helpers: ast.Module) -> frozenset[str]:
    # The tests are searched as text, since they may be long, and may hold code in a string.
    modules = []
    for from_module, module_list in _IMPORT.findall(tests):
        modules += (from_module or module_list).split(",")
    for node in ast.walk(helpers):
        if isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]

    packages = set()
    for module in modules:
        without_alias = module.strip().partition(" ")[0]
        packages.add(without_alias.partition(".")[0])
    return frozenset(packages)
