"""Making a candidate for training from a problem and people's solutions, as a whole program or as a function."""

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
    """Return the problem with the first solution as its reference. The other solutions are tried if that one fails."""
    cases = (problem.cases or problem.examples)[: options.max_cases]
    if not cases:
        return Dropped(problem.task_id, "no_tests")
    versions = []
    for solution in solutions:
        if solution.strip():
            program = solution.replace("\r\n", "\n").rstrip() + "\n"
            versions.append(dataclasses.replace(problem, cases=cases, canonical_solution=program))
    if not versions:
        return Dropped(problem.task_id, "no_solution")
    return Candidate(versions[0], tuple(versions[1:]))


def function_candidate(
    problem: Problem, statement: str, solutions: Iterable[str], provided: str = ""
) -> Candidate | Dropped:
    """Like `program_candidate`, but each solution is cut into a prompt and a body, as in HumanEval."""
    name = problem.entry_point
    solutions = [solution for solution in solutions if solution.strip()]
    if not solutions:
        return Dropped(problem.task_id, "no_solution")
    if not problem.test:
        return Dropped(problem.task_id, "no_tests")
    if name == "check":  # the tests define a function of that name
        return Dropped(problem.task_id, "name_clash", name)

    versions = []
    for solution in solutions:
        converted = as_function(solution, name, statement, provided, problem.test)
        if converted is None:
            continue
        signature, docstring = _signature_and_docstring(converted.prompt, name)
        version = Problem(
            task_id=problem.task_id,
            prompt=converted.prompt,
            canonical_solution=converted.body,
            test=problem.test,
            entry_point=name,
            source=problem.source,
            license=problem.license,
            signature=signature,
            docstring=docstring,
            subset=problem.subset,
        )
        versions.append(version)
    if not versions:
        return Dropped(problem.task_id, "no_function", f"no solution defines {name} in Python 3")
    return Candidate(versions[0], tuple(versions[1:]), bodies_that_do_nothing(versions[0]))


def _signature_and_docstring(prompt: str, name: str) -> tuple[str, str]:
    """Like `split_prompt`, but the prompt may also end in a class that is to be written whole."""
    definition = parse_quietly(prompt).body[-1]
    if not isinstance(definition, ast.ClassDef):
        return split_prompt(prompt, name)
    lines_before_docstring = source_lines(prompt)[: definition.body[0].lineno - 1]
    return "".join(lines_before_docstring), ast.get_docstring(definition) or ""
