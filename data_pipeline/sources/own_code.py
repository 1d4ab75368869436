"""Telling a project's own code from its tests, its docs and the code that it vendors."""

import re
from pathlib import PurePath

from codexlab.pysource.functions import Function, functions_in
from codexlab.pysource.syntax import is_special, parse_quietly

FOREIGN_FOLDERS = {
    *("__pycache__", "site-packages", "dist-packages", "node_modules", "build", "dist", "doc", "docs", "benchmarks"),
    *("third_party", "_vendor", "vendor", "vendored", "_vendored", "extern", "externals"),
}
_TEST_NAME = re.compile(r"_?(tests?|testing|conftest|setup|idle_test|tests?_.*|.*_tests?)")


def is_own_code(path: PurePath) -> bool:
    folders = path.parent.parts
    return FOREIGN_FOLDERS.isdisjoint(folders) and not any(map(_TEST_NAME.fullmatch, [*folders, path.stem]))


def functions_of(text: str) -> list[Function]:
    """Return a file's functions and methods. A file that cannot be parsed has none."""
    try:
        return list(functions_in(text, parse_quietly(text)))
    except (SyntaxError, ValueError, RecursionError):
        return []


def documented_functions(path: str, text: str) -> list[Function]:
    """Return the functions of the project's own that have a docstring and a body, and so may become problems."""
    if not is_own_code(PurePath(path)):
        return []
    documented = []
    for function in functions_of(text):
        if function.docstring and function.body.strip() and not is_special(function.name.rpartition(".")[2]):
            documented.append(function)
    return documented
