"""One shard's task: find each candidate's reference, and see that its tests can fail."""

import ast
import contextlib
import dataclasses
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.problems.problem import Problem, parse_quietly
from codexlab.problems.recorded_calls import Call, imports_for
from codexlab.problems.sets import Dropped
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.judging import judge_program
from codexlab.sandbox.pool import Sandbox

_CHECKED = "checked.pickle"


@dataclasses.dataclass(frozen=True)
class Candidate:
    problem: Problem
    alternatives: tuple[Problem, ...] = ()  # the same with other solutions, to try in turn
    decoys: tuple[tuple[str, str], ...] = ()  # programs that must fail, each with the reason to give if it passes
    project: str = ""  # what is held out as a whole; by default, the problem itself


def bodies_that_do_nothing(problem: Problem, calls: Sequence[Call] = ()) -> tuple[tuple[str, str], ...]:
    """Functions that return a constant and, given the tests' calls, those that return an argument."""
    constant = calls[0].result if calls else "None"
    stub = f"\ndef {problem.entry_point}(*arguments, **keywords):\n{imports_for(constant)}    return {constant}\n"
    decoys = [("constant_passes", problem.reference + stub)]
    function = parse_quietly(problem.reference).body[-1]
    if calls and isinstance(function, ast.FunctionDef):
        given, indent = function.args, problem.reference.split("\n")[function.body[0].lineno - 1]
        names = [each.arg for each in [*given.posonlyargs, *given.args, *given.kwonlyargs]]
        names += [f"{given.vararg.arg}[0]"] if given.vararg else []
        start = problem.prompt + indent[: function.body[0].col_offset]
        decoys += [("identity_passes", f"{start}return {name}\n") for name in names]
    return tuple(decoys)


def check_shard(shard: Path, config: SandboxConfig, limits: Limits, seeds: Sequence[int], folder: Path) -> None:
    """`shard` is our own pickle of text; it holds no object that came from the sandbox."""
    with contextlib.ExitStack() as stack:
        sandboxes = {seed: stack.enter_context(Sandbox(config, limits, hash_seed=seed)) for seed in seeds}
        checked = [each if isinstance(each, Dropped) else _check(each, sandboxes) for each in _load(shard)]
    (folder / _CHECKED).write_bytes(pickle.dumps(checked))


def checked_candidates(folder: Path) -> Iterator[Candidate | Dropped]:
    return iter(_load(folder / _CHECKED))


def _load(path: Path) -> list[Candidate | Dropped]:
    return list(pickle.loads(path.read_bytes()))


def _check(candidate: Candidate, sandboxes: dict[int, Sandbox]) -> Candidate | Dropped:
    def failure(problem: Problem, code: str, seeds: Sequence[int]) -> str:
        for seed in seeds:
            if found := judge_program(sandboxes[seed], problem, code, seed).execution.failure:
                return found
        return ""

    seeds, failures = list(sandboxes), []
    for problem in [candidate.problem, *candidate.alternatives]:
        failures.append(failure(problem, problem.reference, seeds))
        if not failures[-1]:
            passing = (reason for reason, code in candidate.decoys if not failure(problem, code, seeds[:1]))
            reason = next(passing, None)
            return Dropped(problem.task_id, reason) if reason else Candidate(problem, project=candidate.project)
    return Dropped(candidate.problem.task_id, "reference_fails", failures[0])
