"""CodeContests. As for APPS, a sample is a whole program."""

import itertools

from codexlab.io.jsonl import Row, object_list, text_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.apps import STOPS, apps_problem
from codexlab.problems.forms.conversion import ImportOptions, program_candidate
from codexlab.problems.problem import Case, Problem, as_docstring

_PYTHON_3 = (3, "3", "PYTHON3")


def is_code_contests(row: Row) -> bool:
    return "public_tests" in row and "description" in row and "entry_point" not in row


def code_contests_problem(row: Row, place: str) -> Problem:
    def cases(key: str) -> list[Case]:
        listed = object_list(row.get(key), place)
        return [Case(text_field(each, "input", place), text_field(each, "output", place)) for each in listed]

    statement = text_field(row, "description", place).strip()
    public = cases("public_tests")
    if not public:
        public = list(apps_problem({"id": 0, "question": statement}, place).examples)
    return Problem(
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


def code_contests_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = code_contests_problem(row, place)
    in_python = (each for each in object_list(row.get("solutions"), place) if each.get("language") in _PYTHON_3)
    solutions = [text_field(each, "solution", place) for each in itertools.islice(in_python, options.max_solutions)]
    return program_candidate(problem, solutions, options)
