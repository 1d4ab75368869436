"""One shard's task: find each candidate's reference, and see that its tests can fail."""

import contextlib
import dataclasses
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.judging import judge_program
from codexlab.sandbox.pool import Sandbox

_CHECKED = "checked.jsonl"  # not a pickle, which names classes that a later release may have moved


def check_shard(shard: Path, config: SandboxConfig, limits: Limits, seeds: Sequence[int], folder: Path) -> None:
    """`shard` is our own pickle of text; it holds no object that came from the sandbox."""
    with contextlib.ExitStack() as stack:
        sandboxes = {seed: stack.enter_context(Sandbox(config, limits, hash_seed=seed)) for seed in seeds}
        checked = [
            each if isinstance(each, Dropped) else _check(each, sandboxes) for each in pickle.loads(shard.read_bytes())
        ]
    write_candidates(folder, checked)


def write_candidates(folder: Path, candidates: Iterable[Candidate | Dropped]) -> None:
    write_jsonl(
        folder / _CHECKED,
        (vars(each) if isinstance(each, Dropped) else dataclasses.asdict(each) for each in candidates),
    )


def read_candidates(folder: Path) -> Iterator[Candidate | Dropped]:
    for _, row in read_jsonl(folder / _CHECKED):
        yield (
            Candidate(Problem.from_fields(row["problem"]), project=row["project"])
            if "problem" in row
            else Dropped(**row)
        )


def _check(candidate: Candidate, sandboxes: dict[int, Sandbox]) -> Candidate | Dropped:
    def failure(problem: Problem, code: str, seeds: Sequence[int]) -> str:
        for seed in seeds:
            if found := judge_program(sandboxes[seed], problem, code, seed).execution.failure:
                return found
        return ""

    seeds = list(sandboxes)
    failures = []
    for problem in [candidate.problem, *candidate.alternatives]:
        failures.append(failure(problem, problem.reference, seeds))
        if not failures[-1]:
            passing = (reason for reason, code in candidate.decoys if not failure(problem, code, seeds[:1]))
            reason = next(passing, None)
            unable = Dropped.of(problem, reason or "", "its tests pass with a body that does nothing")
            return unable if reason else Candidate(problem, project=candidate.project)
    return Dropped.of(candidate.problem, "reference_fails", failures[0])
