"""The jobs that the verifier gives the sandbox."""

import re
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.problems.forms.humaneval_plus import with_shapes_compared
from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.inside import ROOT
from codexlab.sandbox.jobs import Job, slow_imports
from codexlab.verifier.answers import Rule
from codexlab.verifier.originals import installed_original

HARNESS = Path(__file__).resolve().with_name("harness")
_IN_HARNESS = "verifier.harness"
LOAD_HARNESS = f"from {ROOT}.{_IN_HARNESS} import contests, sample, testing\ntesting.warm_up()\n"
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


def function_job(
    problem: Problem,
    code: str,
    seed: int = 0,
    *,
    one_process: bool = False,
    needs_original: bool = False,
    is_reference: bool = False,
    reference_seconds: float | None = None,
    run_all_tests: bool = False,
    copies_arguments: bool = False,
) -> Job:
    """Run the problem's tests on `code`, a whole module that defines its entry point.

    Args:
        problem: One with a `test`.
        code: The sample's program.
        seed: Of `random`.
        one_process: Run the two together.
        needs_original: Leave the function that the problem was made from to libraries.
        is_reference: Leave in the attachment what the samples' runs are then compared with.
        reference_seconds: After this long, only count the rest of the loop that the tests end with.
        run_all_tests: Run the tests after the first failure too, so that they are counted.
        copies_arguments: Give the sample copies of the tests' lists, so that they never see its changes.
    """
    request: Row = {key: getattr(problem, key) for key in ("prompt", "entry_point", "method")}
    request["test"] = with_shapes_compared(problem.test)
    request |= {"code": code, "seed": seed, "reference": problem.reference if has_reference(problem) else ""}
    request |= {"is_reference": is_reference, "run_all_tests": run_all_tests, "copies_arguments": copies_arguments}
    request |= {"reference_seconds": reference_seconds, "original": None}
    if original := installed_original(problem):
        sources = original.sources if needs_original else original.without_it
        request["original"] = (original.module, original.name, sources, needs_original)
    libraries = slow_imports(code, problem.prompt, problem.test)
    if "def test" in problem.test or "import pytest" in problem.test:
        libraries += (f"{ROOT}.{_IN_HARNESS}.with_pytest",)
    return Job(
        function=f"{_IN_HARNESS}.testing.run_tests",
        request=request,
        guest="" if one_process else f"{_IN_HARNESS}.sample.serve",
        key=hash((problem.prompt, problem.canonical_solution, problem.test)),
        libraries=libraries,
        covered=original.covered if original else (),
        cover=str(HARNESS / "withheld.py"),
    )


def has_reference(problem: Problem) -> bool:
    return bool(problem.canonical_solution.strip())


def call_job(code: str, function: str, arguments: str) -> Job:
    """Call a function, or that method of a class `Solution`. `arguments` is a JSON list; the output is JSON too."""
    request = {"code": code, "entry_point": function, "seed": 0, "preamble": "", "may_wrap": False}
    return Job(
        function=f"{_IN_HARNESS}.contests.run_call", request=request, stdin=arguments, libraries=slow_imports(code)
    )


def case_job(problem: Problem, code: str, case: Case, seed: int = 0, rule: Rule = "strict") -> Job:
    preamble = _STARTER_IMPORTS if problem.entry_point else ""
    if rule == "lenient":
        preamble += _LENIENT_IMPORTS + ("import numpy as np\n" if re.search(r"\bnp\b", code) else "")
    request = {"code": code, "entry_point": problem.entry_point, "seed": seed}
    return Job(
        function=f"{_IN_HARNESS}.contests.{'run_call' if problem.entry_point else 'run_program'}",
        request=request | {"preamble": preamble, "may_wrap": rule == "lenient"},
        stdin=case.input,
        libraries=slow_imports(code, preamble),
        time_factor=problem.time_factor,
    )
