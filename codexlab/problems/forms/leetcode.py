"""LeetCodeDataset, whose solutions are methods of a class `Solution`."""

import re

from codexlab.io.errors import CodexlabError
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
    metadata: Row = row["meta"] if isinstance(row.get("meta"), dict) else row
    statement = row.get("problem_description") or metadata.get("question_title") or row.get("query")
    if not isinstance(statement, str):
        raise CodexlabError(f"{place}: the key 'problem_description' is missing.")

    examples = object_list(row.get("input_output"), place)
    test = str(row.get("test") or "")
    if "assert" not in test:
        pairs = [(str(example.get("input")), str(example.get("output"))) for example in examples]
        test = tests_from_statement(statement, pairs[: options.max_cases])
    problem = Problem(
        task_id=f"LeetCode/{task_id_field(row, place)}",
        prompt="",
        canonical_solution="",
        test=test,
        entry_point=row["entry_point"].removeprefix("Solution()."),
        source="LeetCodeDataset",
        license="MIT; the statement is LeetCode's",
        subset=str(metadata.get("difficulty") or ""),
    )

    code_in_response = re.findall(r"```python\n(.*?)```", str(row.get("response") or ""), re.S)
    solutions = [str(row.get("completion") or ""), *code_in_response][: options.max_solutions]
    # In this dataset, `prompt` is the imports and classes that LeetCode provides.
    return function_candidate(problem, statement, solutions, provided=str(row.get("prompt") or ""))
