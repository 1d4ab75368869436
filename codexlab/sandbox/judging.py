"""One program against one problem, of whichever kind."""

import dataclasses
import functools
import re
from collections.abc import Callable

from codexlab.io.jsonl import Row
from codexlab.problems.functions import source_lines
from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.answers import Rule, printed_matches, returned_matches
from codexlab.sandbox.connection import Execution
from codexlab.sandbox.jobs import call_job, function_job, script_job
from codexlab.sandbox.pool import Sandbox

_NOT_KNOWN: Row = dict.fromkeys(["line", "case", "test", "call", "expected", "got"])
_LONGEST_SHOWN = 200
_FAILS_EVERY_CASE = ("SyntaxError", "IndentationError", "TabError")
# Starter code uses typing's names without importing them.
_STARTER_IMPORTS = "from typing import *\n"
# What APPS's own grader provides.
_LENIENT_IMPORTS = """\
import collections, fractions, heapq, itertools, math, random, sys, time
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, log, log2, sin, sqrt, tan
from sys import stdin, stdout
from typing import List, Tuple
"""


@dataclasses.dataclass(frozen=True)
class Judgement:
    execution: Execution
    passed_examples: bool | None = None  # for problems with cases: whether the statement's own examples passed


def judge_program(
    sandbox: Sandbox, problem: Problem, code: str, seed: int = 0, rule: Rule = "strict", goes_on: bool = False
) -> Judgement:
    """With `goes_on`, the tests after the first failure run too. That changes only how many pass."""
    if problem.cases is None:
        execution = sandbox.run(function_job(problem, code, seed, goes_on))
        return Judgement(dataclasses.replace(execution, first_failure=_failed_test(problem, execution)))
    if not problem.cases:
        return Judgement(Execution("failed", "no_tests", "the problem has no tests"), False)
    matches = returned_matches if problem.entry_point else printed_matches

    @functools.cache  # the examples are usually among the cases
    def run_case(case: Case) -> Execution:
        execution = sandbox.run(case_job(problem, code, case, seed, rule))
        if execution.outcome == "passed" and not matches(execution.stdout, case.output, rule):
            return Execution("failed", "wrong_answer", "wrong answer", _brief(execution.stdout))
        return dataclasses.replace(execution, stdout="")

    passed_examples = all(run_case(example).outcome == "passed" for example in problem.examples)
    return Judgement(_worst(run_case, problem, goes_on), passed_examples)


def count_tests(sandbox: Sandbox, problem: Problem) -> int:
    """Of a function: a loop's asserts can only be counted by running them."""
    stub = f"def {problem.entry_point}(*arguments, **keywords): pass"
    code = problem.reference if problem.canonical_solution.strip() else stub
    execution = sandbox.run(function_job(problem, code, goes_on=True))
    return execution.tests_passed if execution.outcome == "passed" else execution.tests_begun


def _failed_test(problem: Problem, execution: Execution) -> Row | None:
    """A program that was ended from outside has left only the line that it had reached."""
    if execution.first_failure or execution.outcome == "passed" or not execution.line:
        return execution.first_failure and _NOT_KNOWN | execution.first_failure
    source = "".join(source_lines(problem.test)[execution.line - 1 : execution.line])
    return _NOT_KNOWN | {"line": execution.line, "test": _brief(source)}


def _brief(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."


def case_job(problem: Problem, code: str, case: Case, seed: int = 0, rule: Rule = "strict") -> Row:
    if problem.entry_point:
        job = call_job(code, problem.entry_point, case.input, seed)
        preamble = _STARTER_IMPORTS
    else:
        job = script_job(code, case.input, seed)
        preamble = ""
    if rule == "lenient":
        preamble += _LENIENT_IMPORTS + ("import numpy as np\n" if re.search(r"\bnp\b", code) else "")
    return job | {"preamble": preamble, "may_wrap": rule == "lenient", "time_factor": problem.time_factor}


def _worst(run_case: Callable[[Case], Execution], problem: Problem, goes_on: bool) -> Execution:
    """A time-out does not end the run, so that "timeout" means that no case failed."""
    worst = Execution("passed")
    passed = 0
    for number, case in enumerate(problem.cases or (), start=1):
        execution = run_case(case)
        passed += execution.outcome == "passed"
        if worst.outcome != "failed" and execution.outcome not in ("passed", worst.outcome):
            worst = _failed_case(problem, number, case, execution)
        is_hopeless = execution.outcome == "timeout" or execution.kind in _FAILS_EVERY_CASE
        if worst.outcome == "failed" and (is_hopeless or not goes_on):
            break
    return dataclasses.replace(worst, tests_passed=passed)


def _failed_case(problem: Problem, number: int, case: Case, execution: Execution) -> Execution:
    def shown(text: str) -> str:
        return _brief(text) if problem.entry_point else repr(_brief(text))

    call = f"{problem.entry_point}({shown(case.input[1:-1])})" if problem.entry_point else f"input {shown(case.input)}"
    got = shown(execution.stdout) if execution.kind == "wrong_answer" else None
    first = _NOT_KNOWN | {"case": number, "call": call, "expected": shown(case.output), "got": got}
    message = f"{execution.message} (case {number})" if execution.outcome == "failed" else ""
    return dataclasses.replace(execution, message=message, stdout="", first_failure=first)
