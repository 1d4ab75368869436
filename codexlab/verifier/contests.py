"""Judges a program on a problem's cases, each in a process of its own. The expected answers never enter the sandbox."""

import dataclasses
import functools
from collections.abc import Callable

from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.answers import Rule, printed_matches, returned_matches
from codexlab.verifier.harness import truncate
from codexlab.verifier.jobs import case_job
from codexlab.verifier.judgement import UNKNOWN_FAILURE, Judgement

_FAILS_EVERY_CASE = ("SyntaxError", "IndentationError", "TabError")


def judge_cases(sandbox: Sandbox, problem: Problem, code: str, seed: int, rule: Rule, run_all_tests: bool) -> Judgement:
    if not problem.cases:
        return Judgement("failed", "no_tests", "the problem has no tests", passed_examples=False)
    matches = returned_matches if problem.entry_point else printed_matches

    @functools.cache  # the examples are usually among the cases
    def run_case(case: Case) -> Execution:
        """Run one case. Only what the judgement needs is kept, since an output may be large."""
        execution = sandbox.run(case_job(problem, code, case, seed, rule))
        if execution.outcome == "passed" and not matches(execution.stdout, case.output, rule):
            return Execution("failed", "wrong_answer", "wrong answer", stdout=truncate(execution.stdout.strip()))
        return Execution(execution.outcome, execution.kind, execution.message)

    passed_examples = all(run_case(example).outcome == "passed" for example in problem.examples)
    judgement = _run_cases(run_case, problem, run_all_tests)
    return dataclasses.replace(judgement, passed_examples=passed_examples)


def _run_cases(run_case: Callable[[Case], Execution], problem: Problem, run_all_tests: bool) -> Judgement:
    """Return the first failure or, if no case fails, the first time-out.

    A time-out does not end the run, so that "timeout" means that no case failed.
    """
    worst = Judgement("passed")
    cases_passed = 0
    for number, case in enumerate(problem.cases or (), start=1):
        execution = run_case(case)
        if execution.outcome == "passed":
            cases_passed += 1
        is_first_failure = execution.outcome == "failed" and worst.outcome != "failed"
        is_first_timeout = execution.outcome == "timeout" and worst.outcome == "passed"
        if is_first_failure or is_first_timeout:
            worst = _judge_failed_case(problem, number, case, execution)

        # After a failure the cases run only for partial credit, which is not worth one time-out after another.
        is_hopeless = execution.outcome == "timeout" or execution.kind in _FAILS_EVERY_CASE
        if worst.outcome == "failed" and (is_hopeless or not run_all_tests):
            break
    return dataclasses.replace(worst, tests_passed=cases_passed)


def _judge_failed_case(problem: Problem, number: int, case: Case, execution: Execution) -> Judgement:
    def show(text: str) -> str:
        """A function's values are JSON already. A program's input and output are quoted."""
        text = truncate(text.strip())
        return text if problem.entry_point else repr(text)

    first_failure = UNKNOWN_FAILURE | {"case": number, "expected": show(case.output)}
    if problem.entry_point:
        arguments = case.input[1:-1]  # without the brackets of the JSON list
        first_failure["call"] = f"{problem.entry_point}({show(arguments)})"
    else:
        first_failure["call"] = f"input {show(case.input)}"
    if execution.kind == "wrong_answer":
        first_failure["got"] = show(execution.stdout)
    message = f"{execution.message} (case {number})" if execution.outcome == "failed" else ""
    return Judgement(execution.outcome, execution.kind, message, first_failure=first_failure)
