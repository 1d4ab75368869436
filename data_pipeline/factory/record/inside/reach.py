"""Finds which of a project's documented functions each test runs.

The recorder's hook gives up on a long test, and so cannot tell. Here each such function is compiled with one more
statement, which leaves a mark and costs next to nothing.
"""

import ast
import builtins
import collections
import contextlib
import importlib.machinery
import os
from collections.abc import Callable, Iterator
from typing import Any

from .....pysource.functions import Definition, named_definitions
from .....pysource.literals import tells_of_host

_MARKS = "__reached__"  # a built-in name, which no class mangles
_MOST_TESTS = 300  # that are reported for one function


class Reach:
    """Marks the functions of the files under `root` from now on, and prints a row for each test that reaches any."""

    def __init__(self, root: str, print_row: Callable[[dict[str, Any]], None]) -> None:
        self._root = root
        self._print_row = print_row
        self._marks: dict[str, None] = {}  # the keys are PATH:NAME
        self._tests_reported: collections.Counter[str] = collections.Counter()
        self._is_in_test = False
        self.has_passed = False  # whoever runs the test sets this
        setattr(builtins, _MARKS, self._marks)

        loader: Any = importlib.machinery.SourceFileLoader
        source_to_code = loader.source_to_code

        def marked_source_to_code(loader: Any, source: Any, path: str, *arguments: Any, **options: Any) -> Any:
            return source_to_code(loader, self._with_marks(source, path), path, *arguments, **options)

        loader.source_to_code = marked_source_to_code

    @contextlib.contextmanager
    def during(self, test_id: str) -> Iterator[None]:
        """Watch one test, with its set-up. Under pytest, a case of unittest's is a test inside a test."""
        if self._is_in_test:
            yield
            return
        self._marks.clear()
        self._is_in_test = True
        self.has_passed = False
        try:
            yield
        finally:
            self._is_in_test = False
        reached = list(self._marks)
        functions = [function for function in reached if self._tests_reported[function] < _MOST_TESTS]
        if functions:
            self._tests_reported.update(functions)
            row = {"test": test_id, "passed": self.has_passed, "breadth": len(reached), "reaches": functions}
            if tells_of_host(test_id.partition("[")[2]):  # elsewhere it has another id, so it cannot judge a sample
                row |= {"test": test_id.partition("[")[0], "passed": False}
            self._print_row(row)

    def _with_marks(self, source: Any, path: str) -> Any:
        path = os.path.abspath(path)
        if not path.startswith(self._root + os.sep) or not isinstance(source, bytes | str):
            return source
        tree = ast.parse(source, path)
        for name, function in named_definitions(tree):
            if ast.get_docstring(function) and not _is_compiled(function):
                key = f"{os.path.relpath(path, self._root)}:{name}"
                (mark,) = ast.parse(f"{_MARKS}[{key!r}] = None").body
                for node in ast.walk(mark):
                    ast.copy_location(node, function.body[0])
                function.body.insert(1, mark)
        return tree


def _is_compiled(function: Definition) -> bool:
    """Numba and the like would refuse the mark."""
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)
