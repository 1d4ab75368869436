"""MBPP, full or sanitized. The prompt is the task and its first test in a docstring; a sample is a whole program.

In the function form that docstring follows the reference's signature, and a sample is the body, as in HumanEval.
"""

import dataclasses
import re
import textwrap

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, list_field, task_id_field, text_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.as_function import as_function
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.problem import PAPER_STOPS, Problem, as_docstring, split_prompt

STOPS = ("\nclass", "\nassert", '\n"""', "\nprint", "\nif", "\n```")
AS_FUNCTION = {"prompt_form": "function"}  # added to a row, it asks for that form
_LAST_ID_OF_SPLIT = {"prompt": 10, "test": 510, "validation": 600}


def mbpp_number(task_id: str) -> int | None:
    """Return the number of a task in any edition of MBPP, or of a copy that a stage has renamed."""
    match = re.fullmatch(r"mbpp/(\d{1,9})([#/].*)?", task_id, re.IGNORECASE)
    return int(match[1]) if match else None


def is_mbpp(row: Row) -> bool:
    return "test_list" in row and "entry_point" not in row


def is_mbpp_function(row: Row) -> bool:
    return is_mbpp(row) and AS_FUNCTION.items() <= row.items()


def _split(number: int) -> str:
    for split, last_id in _LAST_ID_OF_SPLIT.items():
        if number <= last_id:
            return split
    return "train"


def is_mbpp_test(row: Row, place: str, options: ImportOptions) -> bool:
    """Return whether the row is from the test split. MBPP's splits are published in one file, and go by number."""
    number = task_id_field(row, place).rpartition("/")[2]
    return number.isdigit() and _split(int(number)) == "test"


def mbpp_problem(row: Row, place: str) -> Problem:
    number = task_id_field(row, place).lower().removeprefix("mbpp/")
    require(number.isdigit(), f"{place}: an MBPP task_id is a number, not {number!r}.")
    task = _task(row, place)
    code = text_field(row, "code", place).replace("\r\n", "\n")
    asserts = [str(line).strip() for line in list_field(row, "test_list", place)]

    # The entry point is the first function of the reference that the asserts call.
    defined = re.findall(r"^def\s+(\w+)", code, re.MULTILINE)
    called = [name for name in re.findall(r"(?<![\w.])(\w+)\s*\(", "\n".join(asserts)) if name in defined]
    require(called, f"{place}: no line of 'test_list' calls a function that 'code' defines.")
    entry_point = called[0]

    imports = row.get("test_imports") or []
    setup = (row.get("test_setup_code") or "").replace("\r\n", "\n")
    check_body = textwrap.indent("\n".join([f"{entry_point} = candidate", *asserts]), "    ")
    test = "\n".join([*imports, setup, f"def check(candidate):\n{check_body}\n"]).lstrip()
    return Problem(
        task_id=f"MBPP/{number}",
        prompt=as_docstring(f"{task}\n{asserts[0]}"),
        canonical_solution=code.rstrip() + "\n",
        test=test,
        entry_point=entry_point,
        source="MBPP",
        license="CC-BY-4.0",
        subset=_split(int(number)),
        stops=STOPS,
    )


def mbpp_function_problem(row: Row, place: str) -> Problem:
    return to_function_form(mbpp_problem(row, place), _docstring(row, place), place)


def to_function_form(problem: Problem, statement: str, place: str) -> Problem:
    """Return the problem with a prompt that is the reference's signature and a docstring of the statement."""
    name = problem.entry_point
    converted = as_function(problem.canonical_solution, name, statement, "", problem.test)
    if converted is None:
        raise CodexlabError(f"{place}: 'code' is not valid Python 3, so it gives no signature for {name}.")
    prompt, body = converted
    signature, docstring = split_prompt(prompt, name)
    return dataclasses.replace(
        problem, prompt=prompt, canonical_solution=body, signature=signature, docstring=docstring, stops=PAPER_STOPS
    )


def mbpp_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    task_id = f"MBPP/{task_id_field(row, place)}"
    _task(row, place)  # a row without a task is an error in the file, not a problem to drop
    try:
        problem = mbpp_problem(row, place)
    except CodexlabError as error:
        return Dropped(task_id, "no_function", str(error).removeprefix(f"{place}: "))
    return function_candidate(problem, _docstring(row, place), [problem.canonical_solution])


def _task(row: Row, place: str) -> str:
    return text_field(row, "text" if "text" in row else "prompt", place)


def _docstring(row: Row, place: str) -> str:
    """Return the task with its first test, since a task seldom says what the arguments are."""
    return f"{_task(row, place)}\n\n{str(row['test_list'][0]).strip()}"
