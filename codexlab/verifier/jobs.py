"""The jobs that the verifier gives the sandbox."""

import dataclasses
import re
from pathlib import Path

from codexlab.environments.preloading import modules_to_preload
from codexlab.problems.forms.humaneval_plus import with_shapes_compared
from codexlab.problems.problem import Case, Problem
from codexlab.sandbox.inside import ROOT
from codexlab.sandbox.jobs import Job, slow_imports
from codexlab.verifier.answers import Rule
from codexlab.verifier.harness import CaseRequest, FunctionRequest
from codexlab.verifier.originals import installed_original
from codexlab.verifier.sites import Site

HARNESS = Path(__file__).resolve().with_name("harness")
_IN_HARNESS = "verifier.harness"
READ_BY_HARNESS = [HARNESS, HARNESS.parents[1] / "environments" / "inside"]
LOAD_HARNESS = f"""
from {ROOT}.{_IN_HARNESS} import contests, sample, testing
from {ROOT}.{_IN_HARNESS}.project import own_tests
testing.warm_up()
"""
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
    site: Site | None = None,
    one_process: bool = False,
    needs_original: bool = False,
    is_reference: bool = False,
    reference_seconds: float | None = None,
    run_all_tests: bool = False,
    copies_arguments: bool = False,
) -> Job:
    """Return a job that runs the problem's tests on `code`, a whole module that defines the entry point.

    Args:
        problem: A problem with a `test`.
        code: The sample's program.
        seed: The seed of `random`.
        site: For a problem that runs inside its project, where the sample goes.
        one_process: Run the tests and the sample in the same process.
        needs_original: Let libraries call the function that the problem was made from.
        is_reference: Attach to the report what the samples' runs are later compared with.
        reference_seconds: After this long, only count the rest of the loop that the tests end with.
        run_all_tests: Run the tests after the first failure too, so that they are counted.
        copies_arguments: Give the sample copies of the tests' lists, so that the tests never see its changes.
    """
    request = FunctionRequest(
        prompt=problem.prompt,
        entry_point=problem.entry_point,
        method=problem.method,
        test=with_shapes_compared(problem.test),
        reference=problem.reference if has_reference(problem) and not site else "",
        code=code,
        seed=seed,
        is_reference=is_reference,
        run_all_tests=run_all_tests,
        copies_arguments=copies_arguments,
        reference_seconds=reference_seconds,
        original=None,
        placement=site.placement if site else None,
    )
    if site:
        return _project_job(problem, request, site)
    covered: tuple[str, ...] = ()
    if original := installed_original(problem):
        sources = original.sources if needs_original else original.stubbed_sources
        request["original"] = (original.module, original.name, sources, needs_original)
        covered = original.covered

    libraries = slow_imports(code, problem.prompt, problem.test)
    if "def test" in problem.test or "import pytest" in problem.test:
        libraries += (f"{ROOT}.{_IN_HARNESS}.with_pytest",)
    return Job(
        function=f"{_IN_HARNESS}.testing.run_tests",
        request=dict(request),
        guest="" if one_process else f"{_IN_HARNESS}.sample.serve",
        key=hash((problem.prompt, problem.canonical_solution, problem.test)),
        libraries=libraries,
        covered=covered,
        cover=str(HARNESS / "withheld.py"),
    )


def _project_job(problem: Problem, request: FunctionRequest, site: Site) -> Job:
    job = Job(
        function=f"{_IN_HARNESS}.project.own_tests.run_tests",
        request=dict(request),
        libraries=modules_to_preload(tuple(site.placement["project"]["installed"])),
        mounted=site.mounted,
        covered=site.covered,
        cover=str(HARNESS / "withheld.py"),
    )
    if problem.project_tests:
        return job
    return dataclasses.replace(
        job,
        function=f"{_IN_HARNESS}.testing.run_tests",
        guest=f"{_IN_HARNESS}.sample.serve",
        key=hash((problem.environment, problem.task_id, problem.test)),
    )


def has_reference(problem: Problem) -> bool:
    return bool(problem.canonical_solution.strip())


def call_job(code: str, function: str, arguments: str) -> Job:
    """Return a job that calls a function, or the method of that name in a class `Solution`.

    `arguments` is a JSON list, and the job prints the result as JSON.
    """
    request = CaseRequest(code=code, entry_point=function, seed=0, preamble="", may_wrap=False)
    return Job(
        function=f"{_IN_HARNESS}.contests.run_call",
        request=dict(request),
        stdin=arguments,
        libraries=slow_imports(code),
    )


def case_job(problem: Problem, code: str, case: Case, seed: int = 0, rule: Rule = "strict") -> Job:
    """Return a job that runs `code` on the input of one case, and prints its answer."""
    function = "run_program"
    preamble = ""
    if problem.entry_point:
        function = "run_call"
        preamble = _STARTER_IMPORTS
    is_lenient = rule == "lenient"
    if is_lenient:
        preamble += _LENIENT_IMPORTS
        if re.search(r"\bnp\b", code):
            preamble += "import numpy as np\n"
    request = CaseRequest(code=code, entry_point=problem.entry_point, seed=seed, preamble=preamble, may_wrap=is_lenient)
    return Job(
        function=f"{_IN_HARNESS}.contests.{function}",
        request=dict(request),
        stdin=case.input,
        libraries=slow_imports(code, preamble),
        time_factor=problem.time_factor,
    )
