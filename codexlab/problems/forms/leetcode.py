"""LeetCodeDataset, whose solutions are methods of a class `Solution`."""

import dataclasses
import re

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, object_list, task_id_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.forms.examples import tests_from_statement
from codexlab.problems.problem import Problem


def is_leetcode(row: Row) -> bool:
    return str(row.get("entry_point")).startswith("Solution().")


def leetcode_problem(row: Row, place: str) -> Problem:
    raise CodexlabError(
        f"{place}: a LeetCodeDataset row has no prompt to complete. Run `codexlab problems import` on the file, "
        "and give that folder."
    )


def leetcode_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    about: Row = row["meta"] if isinstance(row.get("meta"), dict) else row
    statement = row.get("problem_description") or about.get("question_title") or row.get("query")
    require(isinstance(statement, str), f"{place}: the key 'problem_description' is missing.")
    pairs = [(str(each.get("input")), str(each.get("output"))) for each in object_list(row.get("input_output"), place)]
    test = str(row.get("test") or "")
    test = test if "assert" in test else tests_from_statement(str(statement), pairs[: options.max_cases])
    name = row["entry_point"].removeprefix("Solution().")
    labels = ("LeetCodeDataset", "MIT; the statement is LeetCode's")
    problem = Problem(f"LeetCode/{task_id_field(row, place)}", "", "", test, name, *labels)
    replies = re.findall(r"```python\n(.*?)```", str(row.get("response") or ""), re.S)
    solutions = [str(row.get("completion") or ""), *replies][: options.max_solutions]
    problem = dataclasses.replace(problem, subset=str(about.get("difficulty") or ""))
    return function_candidate(problem, str(statement), solutions, str(row.get("prompt") or ""))
