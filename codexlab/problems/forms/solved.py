"""A statement, a whole program that solves it, and its tests, as KodCode and OpenCodeInstruct publish them."""

import contextlib
import dataclasses
import re

from codexlab.io.errors import CodexlabError, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.forms.mbpp import STOPS
from codexlab.problems.problem import Problem, as_docstring, split_prompt

# The names that each column goes by.
_STATEMENT = ("question", "instruction", "problem", "input")
_SOLUTION = ("solution", "response", "output", "code")
TESTS = ("test", "test_code", "tests", "unit_tests")
_ID = ("task_id", "question_id", "id")


def is_solved(row: Row) -> bool:
    return "prompt" not in row and all(_column(row, names) for names in (_STATEMENT, _SOLUTION, TESTS))


def _column(row: Row, names: tuple[str, ...]) -> str:
    """Return the first of the names under which the row has a value, or else the first that it has at all, or ""."""
    present = [name for name in names if name in row]
    for name in present:
        if row[name]:
            return name
    return present[0] if present else ""


def solved_problem(row: Row, place: str) -> Problem:
    solution = text_field(row, _column(row, _SOLUTION), place).replace("\r\n", "\n")
    code_block = re.search(r"(?ms)^```python\n(.*?)^```", solution)
    if code_block and code_block[1]:
        solution = code_block[1]
    test = _tests(row, place)
    name = str(row.get("entry_point") or _tested_function(solution, test))
    require(name.isidentifier(), f"{place}: the tests use no function or class that the solution defines.")
    definition = re.search(rf"(?m)^(?:def +{name}\(|class +{name}\b).*", solution)
    signature = definition[0] if definition else f"def {name}"
    prompt = as_docstring(f"{_statement(row, place, name)}\n\nDefine: {signature}")
    return Problem(_task_id(row, place), prompt, solution.rstrip() + "\n", test, name, stops=STOPS)


def solved_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    if not row[_column(row, TESTS)]:
        return Dropped(_task_id(row, place), "no_tests")
    if not row[_column(row, _SOLUTION)]:
        return Dropped(_task_id(row, place), "no_solution")
    try:
        problem = solved_problem(row, place)
    except CodexlabError as error:
        return Dropped(_task_id(row, place), "no_function", str(error).removeprefix(f"{place}: "))
    problem = dataclasses.replace(problem, source=options.name)
    return function_candidate(problem, _statement(row, place, problem.entry_point), [problem.canonical_solution])


def _task_id(row: Row, place: str) -> str:
    column = _column(row, _ID)
    if column and row[column] is not None:
        return task_id_field({"task_id": row[column]}, place)
    return f"task/{digest(text_field(row, _column(row, _STATEMENT), place))[:12]}"


def _statement(row: Row, place: str, name: str) -> str:
    """Return the statement. Where that is a signature with a docstring, return the docstring."""
    text = text_field(row, _column(row, _STATEMENT), place)
    _, docstring = split_prompt(text, name)
    return docstring or text.strip()


def _tests(row: Row, place: str) -> str:
    """Return the tests as one text. The column holds a text or a list of asserts, and the list may be JSON text."""
    tests = row[_column(row, TESTS)]
    if isinstance(tests, str) and tests.lstrip().startswith("["):
        with contextlib.suppress(ValueError):
            tests = parse_json(tests)
    texts = tests if isinstance(tests, list) else [tests]
    require(all(isinstance(text, str) for text in texts), f"{place}: the tests must be Python, as a text or a list.")
    return "\n".join(text.strip() for text in texts) + "\n"


def _tested_function(solution: str, test: str) -> str:
    """Return the function that the tests call most or, if they call none, the longest class that they name."""
    functions = re.findall(r"(?m)^def +(\w+)", solution)
    if functions:
        # In reverse, so that a tie goes to the last function.
        calls = {name: len(re.findall(rf"\b{name}\(", test)) for name in reversed(functions)}
        most_called: str = max(calls, key=lambda name: calls[name])
        if calls[most_called] or "candidate" in test:
            return most_called

    class_lengths = {}
    for definition in re.finditer(r"(?m)^class +(\w+).*(?:\n(?![^\s#]).*)*", solution):
        name = definition[1]
        if re.search(rf"\b{name}\b", test):
            class_lengths[name] = len(definition[0])
    return max(class_lengths, key=lambda name: class_lengths[name], default="")
