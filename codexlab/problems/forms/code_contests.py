"""CodeContests. As for APPS, a sample is a whole program."""

from codexlab.io.jsonl import Row, object_list, text_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.apps import STOPS, apps_problem
from codexlab.problems.forms.conversion import ImportOptions, program_candidate
from codexlab.problems.problem import Case, Problem, as_docstring

_PYTHON_3 = (3, "3", "PYTHON3")  # the language's code, as the dataset's exports spell it


def is_code_contests(row: Row) -> bool:
    return "public_tests" in row and "description" in row and "entry_point" not in row


def code_contests_problem(row: Row, place: str) -> Problem:
    statement = text_field(row, "description", place).strip()
    public = _read_cases(row, "public_tests", place)
    if not public:  # the statement prints its examples as APPS's do
        public = list(apps_problem({"id": 0, "question": statement}, place).examples)
    name = text_field(row, "name", place)
    hidden = _read_cases(row, "private_tests", place) + _read_cases(row, "generated_tests", place)
    return Problem(
        task_id=f"CodeContests/{name}",
        prompt=as_docstring(f"{statement}\n\nRead from standard input and write to standard output."),
        canonical_solution="",
        test="",
        entry_point="",
        source="CodeContests",
        license="CC-BY-4.0",
        stops=STOPS,
        cases=tuple(dict.fromkeys(public + hidden)),
        examples=tuple(public),
    )


def code_contests_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = code_contests_problem(row, place)
    solutions: list[str] = []
    for solution in object_list(row.get("solutions"), place):
        if solution.get("language") in _PYTHON_3 and len(solutions) < options.max_solutions:
            solutions.append(text_field(solution, "solution", place))
    return program_candidate(problem, solutions, options)


def _read_cases(row: Row, key: str, place: str) -> list[Case]:
    tests = object_list(row.get(key), place)
    return [Case(text_field(test, "input", place), text_field(test, "output", place)) for test in tests]
