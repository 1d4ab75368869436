"""The two jobs that run a draft's code in the sandbox: exploring it, and measuring the finished problem."""

import dataclasses
import json
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.step import Draft
from codexlab.data_pipeline.factory.select.cases import Case
from codexlab.data_pipeline.factory.steps import IN_SANDBOX, LOAD, step_job
from codexlab.io.jsonl import Row
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits
from codexlab.sandbox.pool import Sandbox
from codexlab.screening.screen import redacted_text

_LIMITS = Limits(cpu_seconds=6, memory_mb=512)
_SETUP = f"""{LOAD}
from in_sandbox import explore, measure
explore.warm_up()
measure.warm_up()
"""
_NUMPY = re.compile(r"^\s*(import|from) numpy\b|\bnumpy\.array\(", re.M)
_OF_ARRAYS = re.compile(r"\.(shape|ndim|reshape|T|astype|dtype)\b")
_REASONS = {"unwritable": "unwritable_values", "outside": "depends_on_environment"}


def open_sandbox(config: MineConfig) -> Sandbox:
    return Sandbox(config, _LIMITS, [IN_SANDBOX], setup=_SETUP)


def uses_numpy(code: str) -> bool:
    return bool(_NUMPY.search(code))


def explore(draft: Draft, docstring: str, config: MineConfig, sandbox: Sandbox) -> tuple[list[Case], set[int]]:
    """The cases, and the lines of the body's statements."""
    lifted = draft.lifted
    request = vars(draft) | {"step": "explore", "lifted": None, "program": lifted.program, "docstring": docstring}
    # Without NumPy a call that was given an array fails, and a list is drawn in its place.
    needs_numpy = uses_numpy(lifted.program) or bool(_OF_ARRAYS.search(lifted.body))
    reply = _run(request | {"stated": lifted.signature + docstring}, needs_numpy and config.numpy, sandbox)
    cases = [Case.from_reply(each) for each in reply["cases"]]
    if all(each.raises for each in cases):
        failure = str(reply["failure"]) or "every input that was tried raises an exception"
        kind, _, detail = failure.partition(": ")
        raise Unsuitable(_REASONS[kind], detail) if kind in _REASONS else Unsuitable("no_valid_input", failure)
    cases = [case for case in cases if redacted_text(case.example) == case.example]
    if all(case.raises for case in cases):
        raise Unsuitable("secret", "each of its calls holds what could be a key or a personal value")
    if not reply["is_repeatable"]:
        raise Unsuitable("not_deterministic", "the same call gave another answer when it was made again")
    return cases, set(reply["lines"])


def measured(problem: Problem, sandbox: Sandbox) -> Problem:
    request = {"step": "measure", "program": problem.reference, "first_line": problem.prompt.count("\n") + 1}
    reply = _run(request | {"test": problem.test, "entry_point": problem.entry_point}, bool(problem.requires), sandbox)
    mutants = int(reply["mutants"])
    score = round(1 - int(reply["survived"]) / mutants, 4)
    return dataclasses.replace(problem, coverage=round(reply["coverage"], 4), mutation_score=score, mutants=mutants)


def _run(request: Row, needs_numpy: bool, sandbox: Sandbox) -> Row:
    execution = sandbox.run(step_job(request, needs_numpy))
    if execution.outcome == "timeout" or execution.kind == "TooSlow":
        raise Unsuitable("too_slow", f"over {_LIMITS.cpu_seconds:g} seconds of CPU time")
    if execution.kind == "Outside":
        raise Unsuitable("depends_on_environment", execution.message)
    if execution.kind == "SystemExit":
        raise Unsuitable("needs_module_state", f"loading it calls {execution.message}, which cannot be lifted")
    if execution.failure:
        raise Unsuitable("reference_fails", execution.failure[:200])
    return dict(json.loads(execution.stdout))
