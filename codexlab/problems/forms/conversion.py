"""From a problem and people's solutions to a candidate for training, as a whole program or as one function."""

import ast
import dataclasses
from collections.abc import Iterable, Sequence

from codexlab.problems.candidate import Candidate, Dropped, bodies_that_do_nothing
from codexlab.problems.forms.as_function import as_function
from codexlab.problems.problem import Problem, split_prompt
from codexlab.pysource.functions import source_lines
from codexlab.pysource.syntax import parse_quietly


@dataclasses.dataclass(frozen=True)
class ImportOptions:
    name: str  # of the file
    is_test_split: bool
    keeps_test_splits: bool
    max_solutions: int
    max_cases: int


def program_candidate(problem: Problem, solutions: Sequence[str], options: ImportOptions) -> Candidate | Dropped:
    cases = (problem.cases or problem.examples)[: options.max_cases]
    if not cases:
        return Dropped(problem.task_id, "no_tests")
    texts = (text.replace("\r\n", "\n").rstrip() + "\n" for text in solutions if text.strip())
    made = [dataclasses.replace(problem, cases=cases, canonical_solution=text) for text in texts]
    return Candidate(made[0], tuple(made[1:])) if made else Dropped(problem.task_id, "no_solution")


def _signature_and_docstring(prompt: str, name: str) -> tuple[str, str]:
    last = parse_quietly(prompt).body[-1]
    if not isinstance(last, ast.ClassDef):
        return split_prompt(prompt, name)
    return "".join(source_lines(prompt)[: last.body[0].lineno - 1]), ast.get_docstring(last) or ""


def function_candidate(
    problem: Problem, statement: str, solutions: Iterable[str], provided: str = ""
) -> Candidate | Dropped:
    written = [text for text in solutions if text.strip()]
    name = problem.entry_point
    made = []
    if not (written and problem.test):
        return Dropped(problem.task_id, "no_tests" if written else "no_solution")
    if name == "check":  # which the tests define
        return Dropped(problem.task_id, "name_clash", name)
    for prompt, body in filter(None, (as_function(text, name, statement, provided, problem.test) for text in written)):
        labels = (problem.source, problem.license, *_signature_and_docstring(prompt, name), problem.subset)
        made.append(Problem(problem.task_id, prompt, body, problem.test, name, *labels))
    if not made:
        return Dropped(problem.task_id, "no_function", f"no solution defines {name} in Python 3")
    return Candidate(made[0], tuple(made[1:]), bodies_that_do_nothing(made[0]))
