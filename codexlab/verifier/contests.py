"""A program against a problem's cases, each in a process of its own. The expected answers never enter the sandbox."""

import dataclasses
import functools
from collections.abc import Callable

from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.answers import Rule, printed_matches, returned_matches
from codexlab.verifier.jobs import case_job
from codexlab.verifier.judgement import NOT_KNOWN, Judgement, shortened

_FAILS_EVERY_CASE = ("SyntaxError", "IndentationError", "TabError")


def judge_cases(sandbox: Sandbox, problem: Problem, code: str, seed: int, rule: Rule, run_all_tests: bool) -> Judgement:
    if not problem.cases:
        return Judgement("failed", "no_tests", "the problem has no tests", passed_examples=False)
    matches = returned_matches if problem.entry_point else printed_matches

    @functools.cache  # the examples are usually among the cases
    def run_case(case: Case) -> Execution:
        execution = sandbox.run(case_job(problem, code, case, seed, rule))
        if execution.outcome == "passed" and not matches(execution.stdout, case.output, rule):
            return Execution("failed", "wrong_answer", "wrong answer", shortened(execution.stdout))
        return Execution(execution.outcome, execution.kind, execution.message)

    passed_examples = all(run_case(example).outcome == "passed" for example in problem.examples)
    return dataclasses.replace(_worst(run_case, problem, run_all_tests), passed_examples=passed_examples)


def _worst(run_case: Callable[[Case], Execution], problem: Problem, run_all_tests: bool) -> Judgement:
    """A time-out does not end the run, so that "timeout" means that no case failed."""
    worst = Judgement("passed")
    passed = 0
    for number, case in enumerate(problem.cases or (), start=1):
        execution = run_case(case)
        passed += execution.outcome == "passed"
        if worst.outcome != "failed" and execution.outcome not in ("passed", worst.outcome):
            worst = _failed_case(problem, number, case, execution)
        is_hopeless = execution.outcome == "timeout" or execution.kind in _FAILS_EVERY_CASE
        if worst.outcome == "failed" and (is_hopeless or not run_all_tests):
            break
    return dataclasses.replace(worst, tests_passed=passed)


def _failed_case(problem: Problem, number: int, case: Case, execution: Execution) -> Judgement:
    def shown(text: str) -> str:
        return shortened(text) if problem.entry_point else repr(shortened(text))

    call = f"{problem.entry_point}({shown(case.input[1:-1])})" if problem.entry_point else f"input {shown(case.input)}"
    got = shown(execution.stdout) if execution.kind == "wrong_answer" else None
    first = NOT_KNOWN | {"case": number, "call": call, "expected": shown(case.output), "got": got}
    message = f"{execution.message} (case {number})" if execution.outcome == "failed" else ""
    return Judgement(execution.outcome, execution.kind, message, first_failure=first)
