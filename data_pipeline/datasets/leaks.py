"""Held-out solutions that a problem which is trained on gives away: as a helper in its prompt, or as a near copy."""

import ast
import contextlib
import dataclasses
from collections.abc import Iterator

from codexlab.data_pipeline.datasets.duplicates import UNPARSABLE, body_shape, short_digest
from codexlab.data_pipeline.datasets.near_copies import NearCopies
from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import FUNCTIONS, last_function, parse_quietly

_DISTINCTIVE_NODES = 15  # shorter bodies recur by chance


@dataclasses.dataclass(frozen=True, slots=True)
class _Solution:
    task_id: str
    line_count: int
    digest: bytes


@dataclasses.dataclass(frozen=True)
class Leak:
    reason: str
    through: str  # the task id of the training problem that gives the solution away


class Leaks:
    """Call `hold_out` on every held-out problem, and then `search` on every training problem.

    Only digests are kept, since the problems may not fit in memory.
    """

    def __init__(self) -> None:
        self._by_shape: dict[bytes, list[str]] = {}
        self._by_first_line: dict[bytes, list[_Solution]] = {}
        self._near_copies = NearCopies()
        self.found: dict[str, Leak] = {}  # by the held-out problem's task id

    def hold_out(self, problem: Problem) -> None:
        self._near_copies.add(problem)
        lines = _code_lines(problem.canonical_solution)
        if problem.cases is not None or not lines:
            return
        solution = _Solution(problem.task_id, len(lines), short_digest("\n".join(lines)))
        self._by_first_line.setdefault(short_digest(lines[0]), []).append(solution)
        with contextlib.suppress(*UNPARSABLE):
            if shape := _distinctive_shape(last_function(parse_quietly(problem.reference))):
                self._by_shape.setdefault(shape, []).append(problem.task_id)

    def search(self, trained: Problem) -> None:
        for task_id in self._solutions_in(trained.prompt):
            self.found.setdefault(task_id, Leak("solution_in_prompt", trained.task_id))
        for task_id in self._near_copies.of(trained):
            self.found.setdefault(task_id, Leak("near_copy", trained.task_id))

    def _solutions_in(self, prompt: str) -> Iterator[str]:
        """Yield the ids of the held-out solutions that the prompt holds, at any indentation or under other names."""
        if not self._by_first_line:
            return
        lines = _code_lines(prompt)
        for start, line in enumerate(lines):
            for solution in self._by_first_line.get(short_digest(line), []):
                if short_digest("\n".join(lines[start : start + solution.line_count])) == solution.digest:
                    yield solution.task_id
        with contextlib.suppress(*UNPARSABLE):
            for node in list(ast.walk(parse_quietly(prompt))):  # a list, since taking a shape changes the tree
                if shape := _distinctive_shape(node):
                    yield from self._by_shape.get(shape, [])


def _distinctive_shape(node: ast.AST | None) -> bytes | None:
    """Return a digest of a function's body, unless the node is no function or the body is short."""
    if not isinstance(node, FUNCTIONS):
        return None
    shape, size = body_shape(node)
    return short_digest(shape) if size >= _DISTINCTIVE_NODES else None


def _code_lines(text: str) -> list[str]:
    stripped = map(str.strip, text.split("\n"))
    return [line for line in stripped if line and not line.startswith("#")]
