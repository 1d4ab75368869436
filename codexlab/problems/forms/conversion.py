"""Telling the forms apart by their columns, and making a row's candidate."""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, as_object, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Candidate, Dropped, bodies_that_do_nothing
from codexlab.problems.forms import examples
from codexlab.problems.forms.apps import STOPS, apps_problem, is_apps, nested_json
from codexlab.problems.forms.as_function import as_function
from codexlab.problems.forms.mbpp import is_mbpp, mbpp_problem, mbpp_split
from codexlab.problems.problem import Case, Problem, as_docstring, split_prompt
from codexlab.problems.registry import problems_from

_PYTHON_3 = (3, "3", "PYTHON3")


@dataclasses.dataclass(frozen=True)
class Reading:
    name: str  # of the file
    is_test_split: bool
    keeps_test_splits: bool
    max_solutions: int
    max_cases: int


def candidate_from(row: Row, place: str, reading: Reading) -> Candidate | Dropped:
    is_test = reading.is_test_split or row.get("split") == "test"
    if is_mbpp(row):
        number = task_id_field(row, place)
        is_test = number.isdigit() and mbpp_split(int(number)) == "test"
        made = _mbpp(f"MBPP/{number}", row, place)
    elif "public_tests" in row and "description" in row:
        made = _code_contests(row, place, reading)
    elif is_apps(row):
        made = _apps_or_taco(row, place, reading)
    elif str(row.get("entry_point")).startswith("Solution()."):
        made = _leetcode(row, place, reading)
    else:
        require("prompt" in row, f"{place}: these columns are of no known form: {', '.join(list(row)[:12])}.")
        (problem,) = problems_from([(place, row)])
        problem = dataclasses.replace(problem, source=problem.source or reading.name)
        return Candidate(problem) if problem.canonical_solution.strip() else Dropped(problem.task_id, "no_solution")
    if is_test and not reading.keeps_test_splits:
        return Dropped(made.task_id if isinstance(made, Dropped) else made.problem.task_id, "test_split")
    return made


def _mbpp(task_id: str, row: Row, place: str) -> Candidate | Dropped:
    statement = text_field(row, "text" if "text" in row else "prompt", place)
    try:
        problem = mbpp_problem(row, place)
    except CodexlabError as error:
        return Dropped(task_id, "no_function", str(error).removeprefix(f"{place}: "))
    # Its statements seldom say what the arguments are.
    example = str(row["test_list"][0]).strip()
    return _function(problem, f"{statement}\n\n{example}", [problem.canonical_solution])


def _leetcode(row: Row, place: str, reading: Reading) -> Candidate | Dropped:
    about: Row = row["meta"] if isinstance(row.get("meta"), dict) else row
    statement = row.get("problem_description") or about.get("question_title") or row.get("query")
    require(isinstance(statement, str), f"{place}: the key 'problem_description' is missing.")
    pairs = [(str(each.get("input")), str(each.get("output"))) for each in _objects(row.get("input_output"), place)]
    test = str(row.get("test") or "")
    test = test if "assert" in test else examples.from_statement(str(statement), pairs[: reading.max_cases])
    name = row["entry_point"].removeprefix("Solution().")
    labels = ("LeetCodeDataset", "MIT; the statement is LeetCode's")
    problem = Problem(f"LeetCode/{task_id_field(row, place)}", "", "", test, name, *labels)
    replies = re.findall(r"```python\n(.*?)```", str(row.get("response") or ""), re.S)
    solutions = [str(row.get("completion") or ""), *replies][: reading.max_solutions]
    problem = dataclasses.replace(problem, subset=str(about.get("difficulty") or ""))
    return _function(problem, str(statement), solutions, str(row.get("prompt") or ""))


def _apps_or_taco(row: Row, place: str, reading: Reading) -> Candidate | Dropped:
    statement = text_field(row, "question", place)
    if "problem_id" in row or "id" in row:
        problem = apps_problem(row, place)
    else:
        problem = apps_problem(row | {"problem_id": "0"}, place)
        task_id, source = f"TACO/{digest(statement)[:12]}", row.get("url") or "TACO"
        problem = dataclasses.replace(problem, task_id=task_id, source=source, license="Apache-2.0")
    solutions = [str(each) for each in nested_json(row, "solutions", place, [])[: reading.max_solutions]]
    name = problem.entry_point or next(iter(re.findall(r"def (\w+)", str(row.get("starter_code") or ""))), "")
    # TACO has starter code beside tests on standard input, too.
    if not name or (problem.cases and not problem.entry_point):
        return _program(problem, solutions, reading)
    test = examples.from_cases((problem.cases or ())[: reading.max_cases]) or examples.from_statement(statement)
    return _function(dataclasses.replace(problem, test=test, entry_point=name), statement, solutions)


def _code_contests(row: Row, place: str, reading: Reading) -> Candidate | Dropped:
    def cases(key: str) -> list[Case]:
        listed = _objects(row.get(key), place)
        return [Case(text_field(each, "input", place), text_field(each, "output", place)) for each in listed]

    statement = text_field(row, "description", place).strip()
    public = cases("public_tests")
    if not public:
        public = list(apps_problem({"id": 0, "question": statement}, place).examples)
    problem = Problem(
        task_id=f"CodeContests/{text_field(row, 'name', place)}",
        prompt=as_docstring(f"{statement}\n\nRead from standard input and write to standard output."),
        canonical_solution="",
        test="",
        entry_point="",
        source="CodeContests",
        license="CC-BY-4.0",
        stops=STOPS,
        cases=tuple(dict.fromkeys([*public, *cases("private_tests"), *cases("generated_tests")])),
        examples=tuple(public),
    )
    in_python = (each for each in _objects(row.get("solutions"), place) if each.get("language") in _PYTHON_3)
    solutions = [text_field(each, "solution", place) for each in itertools.islice(in_python, reading.max_solutions)]
    return _program(problem, solutions, reading)


def _objects(column: Any, place: str) -> list[Row]:
    """A list of objects, which `datasets` may have stored as an object of lists, or a spreadsheet as JSON."""
    if isinstance(column, str):
        with contextlib.suppress(ValueError):
            column = json.loads(column)
    if isinstance(column, dict) and all(isinstance(each, list) for each in column.values()):
        require(len({*map(len, column.values())}) <= 1, f"{place}: the lists {', '.join(column)} differ in length.")
        return [dict(zip(column, values, strict=True)) for values in zip(*column.values(), strict=True)]
    return [as_object(each, place) for each in (column if isinstance(column, list) else filter(None, [column]))]


def _program(problem: Problem, solutions: Sequence[str], reading: Reading) -> Candidate | Dropped:
    cases = (problem.cases or problem.examples)[: reading.max_cases]
    if not cases:
        return Dropped(problem.task_id, "no_tests")
    texts = (text.replace("\r\n", "\n").rstrip() + "\n" for text in solutions if text.strip())
    made = [dataclasses.replace(problem, cases=cases, canonical_solution=text) for text in texts]
    return Candidate(made[0], tuple(made[1:])) if made else Dropped(problem.task_id, "no_solution")


def _function(problem: Problem, statement: str, solutions: Iterable[str], provided: str = "") -> Candidate | Dropped:
    written, name, made = [text for text in solutions if text.strip()], problem.entry_point, []
    if not (written and problem.test):
        return Dropped(problem.task_id, "no_tests" if written else "no_solution")
    if name == "check":  # which the tests define
        return Dropped(problem.task_id, "name_clash", name)
    for prompt, body in filter(None, (as_function(text, name, statement, provided, problem.test) for text in written)):
        labels = (problem.source, problem.license, *split_prompt(prompt, name), problem.subset)
        made.append(Problem(problem.task_id, prompt, body, problem.test, name, *labels))
    if not made:
        return Dropped(problem.task_id, "no_function", f"no solution defines {name} in Python 3")
    return Candidate(made[0], tuple(made[1:]), bodies_that_do_nothing(made[0]))
