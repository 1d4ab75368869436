"""One program against one problem, of whichever kind."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.answers import Rule, printed_matches, returned_matches
from codexlab.sandbox.connection import Execution
from codexlab.sandbox.jobs import call_job, function_job, script_job
from codexlab.sandbox.pool import Sandbox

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


def judge_program(sandbox: Sandbox, problem: Problem, code: str, seed: int = 0, rule: Rule = "strict") -> Judgement:
    if problem.cases is None:
        return Judgement(sandbox.run(function_job(problem, code, seed)))
    if not problem.cases:
        return Judgement(Execution("failed", "no_tests", "the problem has no tests"), False)
    matches = returned_matches if problem.entry_point else printed_matches

    @functools.cache  # the examples are usually among the cases
    def run_case(case: Case) -> Execution:
        execution = sandbox.run(case_job(problem, code, case, seed, rule))
        if execution.outcome == "passed" and not matches(execution.stdout, case.output, rule):
            return Execution("failed", "wrong_answer", "wrong answer")
        return dataclasses.replace(execution, stdout="")

    passed_examples = all(run_case(example).outcome == "passed" for example in problem.examples)
    return Judgement(_worst(run_case, problem.cases), passed_examples)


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


def _worst(run_case: Callable[[Case], Execution], cases: Iterable[Case]) -> Execution:
    """A time-out does not end the run, so that "timeout" means that no case failed."""
    worst = Execution("passed")
    for number, execution in enumerate(map(run_case, cases), start=1):
        if execution.outcome == "failed":
            return dataclasses.replace(execution, message=f"{execution.message} (case {number})")
        if execution.outcome == "timeout":
            worst = execution
    return worst
