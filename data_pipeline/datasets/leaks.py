"""Held-out solutions that a problem which is trained on gives away: as a helper in its prompt, or as a near copy."""

import ast
import contextlib
import hashlib
from collections.abc import Iterator

from codexlab.data_pipeline.datasets.duplicates import body_shape
from codexlab.data_pipeline.datasets.near_copies import NearCopies
from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import last_function, parse_quietly

_DISTINCTIVE_NODES = 15


class Leaks:
    """Only digests are kept: the problems may not fit in memory."""

    def __init__(self) -> None:
        self._by_shape: dict[bytes, list[str]] = {}
        self._by_first_line: dict[bytes, list[tuple[int, bytes, str]]] = {}
        self._near_copies = NearCopies()
        self.found: dict[str, tuple[str, str]] = {}  # for each held-out problem that leaks: how, and through which

    def hold_out(self, problem: Problem) -> None:
        self._near_copies.add(problem)
        if problem.cases is None and (lines := _lines(problem.canonical_solution)):
            self._by_first_line.setdefault(_digest(lines[:1]), []).append((len(lines), _digest(lines), problem.task_id))
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                for shape in _shapes([last_function(parse_quietly(problem.reference))]):
                    self._by_shape.setdefault(shape, []).append(problem.task_id)

    def search(self, trained: Problem) -> None:
        for task_id in self._in_prompt(trained):
            self.found.setdefault(task_id, ("solution_in_prompt", trained.task_id))
        for task_id in self._near_copies.of(trained):
            self.found.setdefault(task_id, ("near_copy", trained.task_id))

    def _in_prompt(self, trained: Problem) -> Iterator[str]:
        """The same lines at any indentation, or the same code under other names."""
        lines = _lines(trained.prompt) if self._by_first_line else []
        for start, line in enumerate(lines):
            for length, whole, task_id in self._by_first_line.get(_digest([line]), []):
                if _digest(lines[start : start + length]) == whole:
                    yield task_id
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for shape in _shapes(list(ast.walk(parse_quietly(trained.prompt)))) if lines else ():
                yield from self._by_shape.get(shape, [])


def _shapes(nodes: list[ast.AST | None]) -> Iterator[bytes]:
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            shape, size = body_shape(node)
            if size >= _DISTINCTIVE_NODES:
                yield _digest([shape])


def _lines(text: str) -> list[str]:
    return [stripped for line in text.split("\n") if (stripped := line.strip()) and not stripped.startswith("#")]


def _digest(lines: list[str]) -> bytes:
    return hashlib.blake2b("\n".join(lines).encode(errors="replace"), digest_size=12).digest()
