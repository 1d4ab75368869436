"""Finding a problem by its task id, however another tool spells that id."""

import numbers
import re
from collections.abc import Iterable

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.problems.problem import Problem
from codexlab.problems.registry import task_id_aliases


class ProblemIndex:
    def __init__(self, problems: Iterable[Problem]) -> None:
        self._by_id: dict[str, Problem] = {}
        self._by_alias: dict[str, Problem] = {}
        for problem in problems:
            require(isinstance(problem, Problem), f"{brief(problem)} is not a Problem. load_problems gives them.")
            first_with_id = self._by_id.setdefault(problem.task_id, problem)
            require(first_with_id is problem, f"The task_id '{problem.task_id}' is used twice. Rename one.")
        for problem in self._by_id.values():
            for alias in task_id_aliases(problem.task_id):
                self._by_alias[alias] = problem

    def find(self, task_id: object, place: str) -> Problem:
        name = str(task_id)
        if isinstance(task_id, str | numbers.Real):
            number = re.sub(r"^(\d+)\.0$", r"\1", name)  # pandas writes 3 as 3.0 in a column that has gaps
            problem = self._by_id.get(name) or self._by_id.get(number) or self._by_alias.get(number.lower())
            if problem is not None:
                return problem
        hint = "of which there are none"
        if self._by_id:
            hint = f"whose ids look like '{next(iter(self._by_id))}'"
        raise CodexlabError(
            f"{place}: '{name}' is not among the problems, {hint}. Give the problems that these samples answer."
        )
