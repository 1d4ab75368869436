"""One shard's task: find each candidate's reference, and check that its tests can fail and that they always hold."""

import ast
import contextlib
import dataclasses
import datetime
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.datasets.set_order import with_sets_reversed
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.problem import Problem
from codexlab.pysource.cases import CallCase
from codexlab.pysource.syntax import last_function, parse_quietly
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judge import Judge
from codexlab.verifier.reruns import first_failures

_CANDIDATES = "checked.jsonl"  # not a pickle, which names classes that a later release may have moved
_DOCTESTS = InsideModule("data_pipeline.datasets.inside.doctests")  # its folder also holds the clock


@dataclasses.dataclass(frozen=True)
class Conditions:
    """What a reference runs under."""

    limits: Limits
    seed: int  # of `random` and of hashes
    moment: str = ""  # by default, now
    time_zone: str = ""  # in POSIX's form, which needs no database

    def elsewhere(self) -> list["Conditions"]:
        """Return two other conditions, which differ in every field of the date and time, and in side of Greenwich."""
        return [
            Conditions(self.limits, 2, "2071-08-15T23:47:53Z", "EAST-12:45SUMMER,M9.5.0,M4.1.0"),
            Conditions(self.limits, 3, "1996-02-06T04:12:19Z", "WEST9:30SUMMER,M3.2.0,M11.1.0"),
        ]

    def judge(self, config: SandboxConfig) -> Judge:
        setup = _DOCTESTS.setup
        if self.moment:
            timestamp = int(datetime.datetime.fromisoformat(self.moment).timestamp())
            travel = f"travel({timestamp}, {self.time_zone!r})"
            setup += InsideModule("data_pipeline.datasets.inside.clock", setup_call=travel).setup
        return Judge(config, self.limits, self.seed, has_fixed_limits=True, readable=_DOCTESTS.readable, setup=setup)


# For the factory's problems. A reference must pass well within any grader's time limit. The fuzzer found its answers
# under hash seed 0, so another seed exposes an answer that depends on hash order.
STRICT_CONDITIONS = Conditions(Limits(cpu_seconds=1), seed=1)


def check_shard(shard: Path, config: SandboxConfig, conditions: Conditions, folder: Path) -> None:
    """`shard` is our own pickle of text; it holds no object that came from the sandbox."""
    checked = []
    with contextlib.ExitStack() as stack:
        here = stack.enter_context(conditions.judge(config))
        elsewhere = [stack.enter_context(other.judge(config)) for other in conditions.elsewhere()]
        checker = _Checker(here, elsewhere)
        for candidate in pickle.loads(shard.read_bytes()):
            checked.append(candidate if isinstance(candidate, Dropped) else checker.check(candidate))
    write_candidates(folder, checked)


def write_candidates(folder: Path, candidates: Iterable[Candidate | Dropped]) -> None:
    write_jsonl(folder / _CANDIDATES, map(dataclasses.asdict, candidates))


def read_candidates(folder: Path) -> Iterator[Candidate | Dropped]:
    """Alternatives and decoys are not read back: a task has either used them up, or made none."""
    for _, row in read_jsonl(folder / _CANDIDATES):
        if "problem" not in row:
            yield Dropped(**row)
            continue
        yield Candidate(
            Problem.from_fields(row["problem"]),
            tests=tuple(map(CallCase.from_json, row["tests"])),
            examples=tuple(map(CallCase.from_json, row["examples"])),
            added_doctest=row.get("added_doctest", ""),
            is_redacted=row["is_redacted"],
        )


@dataclasses.dataclass(frozen=True)
class _Checker:
    here: Judge
    elsewhere: list[Judge]

    def check(self, candidate: Candidate) -> Candidate | Dropped:
        """Return the candidate with the first of its solutions that is a sound reference."""
        rejections = []
        for problem in [candidate.problem, *candidate.alternatives]:
            if rejection := self._rejection(problem, candidate):
                rejections.append(rejection)
                continue
            for reason, decoy in candidate.decoys:
                if not self.here.judge(problem, decoy).failure:
                    return Dropped.of(problem, reason, "its tests pass with a body that does nothing")
            return dataclasses.replace(candidate, problem=problem, alternatives=(), decoys=(), added_doctest="")
        return Dropped.of(candidate.problem, *rejections[0])

    def _rejection(self, problem: Problem, candidate: Candidate) -> tuple[str, str] | None:
        """Return the reason and the detail, if the problem's solution is no reference for its tests."""
        if failure := self.here.judge(problem, problem.reference).failure:
            if candidate.is_redacted:
                return "secret", "its tests fail once a key or a personal value is taken out"
            return "reference_fails", failure
        if problem.cases is not None:  # a contest's judge has already run these on other days and machines
            return None

        if detail := self._nondeterminism(problem):
            return "not_deterministic", detail
        # The prompt of a problem that lives in its project cannot be run by itself.
        if candidate.added_doctest and not problem.environment:
            return self._examples_rejection(problem, candidate.added_doctest)
        return None

    def _nondeterminism(self, problem: Problem) -> str | None:
        reversed_sets = with_sets_reversed(problem.reference, only_last_function=bool(problem.environment))
        if reversed_sets and (failure := self.here.judge(problem, reversed_sets).failure):
            return f"with its sets in another order, {failure}"
        (failure,) = first_failures([(problem, problem.reference)], self.elsewhere)
        if failure:
            return f"on another date, in another time zone and with other seeds, {failure}"
        return None

    def _examples_rejection(self, problem: Problem, added_doctest: str) -> tuple[str, str] | None:
        """The added examples must pass as doctests on other dates, with other seeds, and with the sets reversed."""
        programs = list(filter(None, [problem.reference, with_sets_reversed(problem.reference)]))
        for judge in self.elsewhere:
            if failure := _doctest_failure(judge, problem, added_doctest, programs):
                if failure_here := _doctest_failure(self.here, problem, added_doctest, [problem.reference]):
                    return "example_fails", failure_here
                return "not_deterministic", f"on another date or with its sets in another order, {failure}"
        return None


def _doctest_failure(judge: Judge, problem: Problem, added_doctest: str, programs: list[str]) -> str | None:
    function = last_function(parse_quietly(problem.reference))
    assert function
    request = {
        "docstring": ast.get_docstring(function, clean=False),
        "count": sum(line.startswith(">>> ") for line in added_doctest.split("\n")),
        "programs": programs,
    }
    needs_numpy = "numpy" in problem.reference
    return judge.sandbox.run(_DOCTESTS.job(request, needs_numpy)).failure
