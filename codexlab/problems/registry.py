"""Telling the published forms apart by their columns."""

from collections.abc import Iterable, Iterator

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.problems.forms.apps import apps_problem, is_apps
from codexlab.problems.forms.humaneval_plus import adapt_if_humaneval_plus, humaneval_plus_problem
from codexlab.problems.forms.mbpp import is_mbpp, mbpp_problem
from codexlab.problems.problem import Problem, problem_from_row


def problems_from(rows: Iterable[tuple[str, Row]]) -> Iterator[Problem]:
    seen: set[str] = set()
    for place, row in rows:
        if is_mbpp(row):
            problem = mbpp_problem(row, place)
        elif is_apps(row):
            problem = apps_problem(row, place)
        elif "plus_input" in row:
            problem = humaneval_plus_problem(row, place)
        else:
            problem = adapt_if_humaneval_plus(problem_from_row(row, place))
        require(problem.task_id not in seen, f"{place}: the task_id '{problem.task_id}' is used twice. Rename one.")
        seen.add(problem.task_id)
        yield problem
