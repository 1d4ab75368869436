"""One shard's task: find each candidate's reference, and see that its tests can fail and always hold."""

import contextlib
import dataclasses
import datetime
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.datasets.set_order import with_sets_reversed
from codexlab.data_pipeline.factory.steps import IN_SANDBOX, LOAD
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judging import Judge

_CHECKED = "checked.jsonl"  # not a pickle, which names classes that a later release may have moved


@dataclasses.dataclass(frozen=True)
class _Elsewhere:
    """Conditions under which a function's tests must hold too."""

    seed: int  # of `random` and of hashes
    moment: str
    time_zone: str  # in POSIX's form, which needs no database

    def judge(self, config: SandboxConfig, limits: Limits) -> Judge:
        timestamp = int(datetime.datetime.fromisoformat(self.moment).timestamp())
        setup = f"{LOAD}from in_sandbox import clock\nclock.travel({timestamp}, {self.time_zone!r})"
        return Judge(config, limits, self.seed, has_fixed_limits=True, readable=[IN_SANDBOX], setup=setup)


# They differ in every field of the date and the time, in the weekday, and in the side of Greenwich.
_ELSEWHERE = (
    _Elsewhere(2, "2071-08-15T23:47:53Z", "EAST-12:45SUMMER,M9.5.0,M4.1.0"),
    _Elsewhere(3, "1996-02-06T04:12:19Z", "WEST9:30SUMMER,M3.2.0,M11.1.0"),
)


def check_shard(shard: Path, config: SandboxConfig, limits: Limits, seed: int, folder: Path) -> None:
    """`shard` is our own pickle of text; it holds no object that came from the sandbox."""
    with contextlib.ExitStack() as stack:
        here = stack.enter_context(Judge(config, limits, seed, has_fixed_limits=True))
        elsewhere = [stack.enter_context(place.judge(config, limits)) for place in _ELSEWHERE]
        checker = _Checker(here, elsewhere)
        checked = [
            each if isinstance(each, Dropped) else checker.check(each) for each in pickle.loads(shard.read_bytes())
        ]
    write_candidates(folder, checked)


def write_candidates(folder: Path, candidates: Iterable[Candidate | Dropped]) -> None:
    write_jsonl(
        folder / _CHECKED,
        (vars(each) if isinstance(each, Dropped) else dataclasses.asdict(each) for each in candidates),
    )


def read_candidates(folder: Path) -> Iterator[Candidate | Dropped]:
    for _, row in read_jsonl(folder / _CHECKED):
        if "problem" in row:
            problem = Problem.from_fields(row["problem"])
            yield Candidate(problem, examples_test=row["examples_test"], is_redacted=row["is_redacted"])
        else:
            yield Dropped(**row)


@dataclasses.dataclass(frozen=True)
class _Checker:
    here: Judge
    elsewhere: list[Judge]

    def check(self, candidate: Candidate) -> Candidate | Dropped:
        faults = []
        for problem in [candidate.problem, *candidate.alternatives]:
            if fault := self._fault(problem, candidate):
                faults.append(fault)
                continue
            for reason, decoy in candidate.decoys:
                if not self._failure(problem, decoy):
                    return Dropped.of(problem, reason, "its tests pass with a body that does nothing")
            return Candidate(problem, is_redacted=candidate.is_redacted)
        return Dropped.of(candidate.problem, *faults[0])

    def _fault(self, problem: Problem, candidate: Candidate) -> tuple[str, str] | None:
        """Why this is no reference for its tests: the reason and the detail."""
        if failure := self._failure(problem, problem.reference):
            if candidate.is_redacted:
                return "secret", "its tests fail once a key or a personal value is taken out"
            return "reference_fails", failure
        if problem.cases is not None:  # a judge has run these on other days and machines
            return None
        with_examples = [dataclasses.replace(problem, test=candidate.examples_test)] if candidate.examples_test else []
        backwards = with_sets_reversed(problem.reference)
        for tested in [problem, *with_examples]:
            if backwards and (failure := self._failure(tested, backwards)):
                return "not_deterministic", f"with its sets in another order, {failure}"
            for judge in self.elsewhere:
                if failure := judge.judge(tested, problem.reference).failure:
                    return "not_deterministic", f"on another date, in another time zone and with other seeds, {failure}"
        return None

    def _failure(self, problem: Problem, code: str) -> str | None:
        return self.here.judge(problem, code).failure
