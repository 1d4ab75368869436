"""MBPP, full or sanitized. The prompt is the task and its first test in a docstring; a sample is a whole program."""

import re
import textwrap

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, list_field, task_id_field, text_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.problem import Problem, as_docstring

_STOPS = ("\nclass", "\nassert", '\n"""', "\nprint", "\nif", "\n```")
_LAST_ID_OF_SPLIT = {"prompt": 10, "test": 510, "validation": 600}


def is_mbpp(row: Row) -> bool:
    return "test_list" in row and "entry_point" not in row


def _split(number: int) -> str:
    return next((split for split, last in _LAST_ID_OF_SPLIT.items() if number <= last), "train")


def is_mbpp_test(row: Row, place: str, options: ImportOptions) -> bool:
    """Its splits are published in one file, and go by number."""
    number = task_id_field(row, place)
    return number.isdigit() and _split(int(number)) == "test"


def mbpp_problem(row: Row, place: str) -> Problem:
    number = task_id_field(row, place)
    require(number.isdigit(), f"{place}: an MBPP task_id is a number, not {number!r}.")
    task = text_field(row, "text" if "text" in row else "prompt", place)
    code = text_field(row, "code", place).replace("\r\n", "\n")
    asserts = [str(line).strip() for line in list_field(row, "test_list", place)]
    defined = re.findall(r"^def\s+(\w+)", code, re.MULTILINE)
    called = [name for name in re.findall(r"(?<![\w.])(\w+)\s*\(", "\n".join(asserts)) if name in defined]
    require(called, f"{place}: no line of 'test_list' calls a function that 'code' defines.")
    setup = [*(row.get("test_imports") or []), (row.get("test_setup_code") or "").replace("\r\n", "\n")]
    body = textwrap.indent("\n".join([f"{called[0]} = candidate", *asserts]), "    ")
    return Problem(
        task_id=f"MBPP/{number}",
        prompt=as_docstring(f"{task}\n{asserts[0]}"),
        canonical_solution=code.rstrip() + "\n",
        test="\n".join([*setup, f"def check(candidate):\n{body}\n"]).lstrip(),
        entry_point=called[0],
        source="MBPP",
        license="CC-BY-4.0",
        subset=_split(int(number)),
        stops=_STOPS,
    )


def mbpp_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    task_id = f"MBPP/{task_id_field(row, place)}"
    statement = text_field(row, "text" if "text" in row else "prompt", place)
    try:
        problem = mbpp_problem(row, place)
    except CodexlabError as error:
        return Dropped(task_id, "no_function", str(error).removeprefix(f"{place}: "))
    # Its statements seldom say what the arguments are.
    example = str(row["test_list"][0]).strip()
    return function_candidate(problem, f"{statement}\n\n{example}", [problem.canonical_solution])
