"""A statement, a whole program that solves it, and its tests, as KodCode and OpenCodeInstruct publish them."""

import contextlib
import re

from codexlab.io.errors import CodexlabError, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.forms.mbpp import STOPS
from codexlab.problems.problem import Problem, as_docstring, split_prompt

_STATEMENT = ("question", "instruction", "problem", "input")
_SOLUTION = ("solution", "response", "output", "code")
TESTS = ("test", "test_code", "tests", "unit_tests")
_ID = ("task_id", "question_id", "id")


def is_solved(row: Row) -> bool:
    return "prompt" not in row and all(_column(row, names) for names in (_STATEMENT, _SOLUTION, TESTS))


def _column(row: Row, names: tuple[str, ...]) -> str:
    present = [name for name in names if name in row]
    return next((name for name in present if row[name]), present[0] if present else "")


def solved_problem(row: Row, place: str) -> Problem:
    solution = text_field(row, _column(row, _SOLUTION), place).replace("\r\n", "\n")
    solution = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", solution)[:1]) or solution
    test = _tests(row, place)
    name = str(row.get("entry_point") or _tested_function(solution, test))
    require(name.isidentifier(), f"{place}: the tests use no function or class that the solution defines.")
    signature = re.findall(rf"(?m)^(?:def +{name}\(|class +{name}\b).*", solution)[:1] or [f"def {name}"]
    prompt = as_docstring(f"{_statement(row, place, name)}\n\nDefine: {signature[0]}")
    return Problem(_task_id(row, place), prompt, solution.rstrip() + "\n", test, name, stops=STOPS)


def solved_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    if not row[_column(row, TESTS)] or not row[_column(row, _SOLUTION)]:
        return Dropped(_task_id(row, place), "no_solution" if row[_column(row, TESTS)] else "no_tests")
    try:
        problem = solved_problem(row, place)
    except CodexlabError as error:
        return Dropped(_task_id(row, place), "no_function", str(error).removeprefix(f"{place}: "))
    labelled = Problem(problem.task_id, "", "", problem.test, problem.entry_point, options.name)
    return function_candidate(labelled, _statement(row, place, problem.entry_point), [problem.canonical_solution])


def _task_id(row: Row, place: str) -> str:
    column = _column(row, _ID)
    if column and row[column] is not None:
        return task_id_field({"task_id": row[column]}, place)
    return f"task/{digest(text_field(row, _column(row, _STATEMENT), place))[:12]}"


def _statement(row: Row, place: str, name: str) -> str:
    """Some are a signature with its docstring."""
    text = text_field(row, _column(row, _STATEMENT), place)
    return split_prompt(text, name)[1] or text.strip()


def _tests(row: Row, place: str) -> str:
    """A text, or a list of asserts, which may itself be JSON."""
    tests = row[_column(row, TESTS)]
    if isinstance(tests, str) and tests.lstrip().startswith("["):
        with contextlib.suppress(ValueError):
            tests = parse_json(tests)
    texts = tests if isinstance(tests, list) else [tests]
    require(all(isinstance(each, str) for each in texts), f"{place}: the tests must be Python, as a text or a list.")
    return "\n".join(each.strip() for each in texts) + "\n"


def _tested_function(solution: str, test: str) -> str:
    """The one that the tests call most; if they call none, the longest of the classes that they name."""
    defined = re.findall(r"(?m)^def +(\w+)", solution)
    calls = {name: len(re.findall(rf"\b{name}\(", test)) for name in reversed(defined)}
    most = max(calls, key=calls.__getitem__, default="")
    if calls.get(most) or (most and "candidate" in test):
        return most
    classes = {found[1]: len(found[0]) for found in re.finditer(r"(?m)^class +(\w+).*(?:\n(?![^\s#]).*)*", solution)}
    return max((name for name in classes if re.search(rf"\b{name}\b", test)), key=classes.__getitem__, default="")
