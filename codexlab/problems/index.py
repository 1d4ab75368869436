"""Finding a problem by its task id, as whichever tool spells it."""

import numbers
import re
from collections.abc import Iterable

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.problems.problem import Problem
from codexlab.problems.registry import task_id_aliases


class ProblemIndex:
    def __init__(self, problems: Iterable[Problem]) -> None:
        self._exact: dict[str, Problem] = {}
        for problem in problems:
            require(isinstance(problem, Problem), f"{brief(problem)} is not a Problem. load_problems gives them.")
            is_new = self._exact.setdefault(problem.task_id, problem) is problem
            require(is_new, f"The task_id '{problem.task_id}' is used twice. Rename one.")
        self._aliases = {alias: each for each in self._exact.values() for alias in task_id_aliases(each.task_id)}

    def find(self, task_id: object, place: str) -> Problem:
        name = str(task_id)
        number = re.sub(r"^(\d+)\.0$", r"\1", name)  # as pandas writes a column that has gaps
        is_id = isinstance(task_id, str | numbers.Real)
        found = self._exact.get(name) or self._exact.get(number) or self._aliases.get(number.lower())
        if found is None or not is_id:
            example = f"whose ids look like '{next(iter(self._exact))}'" if self._exact else "of which there are none"
            raise CodexlabError(
                f"{place}: '{name}' is not among the problems, {example}. Give the problems that these samples answer."
            )
        return found
