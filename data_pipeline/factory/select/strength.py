"""How strong a problem's tests are: the steps that they check, their coverage, and their mutation score."""

import dataclasses
from collections.abc import Sequence

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.records import Case, Cases
from codexlab.problems.candidate import Dropped, Unsuitable
from codexlab.problems.problem import Problem
from codexlab.problems.quality import FEWEST_MUTANTS


@dataclasses.dataclass(frozen=True)
class Strength:
    """What a problem's tests were measured to do.

    Attributes:
        coverage: The share of the reference's statements and branches that they run.
        mutants: The number of mutants that played no part in choosing them.
        killed: How many of those they kill.
    """

    coverage: float
    mutants: int
    killed: int

    def added_to(self, problem: Problem) -> Problem:
        """Return the problem with its columns of strength. Too few mutants give no score."""
        score = round(self.killed / self.mutants, 4) if self.mutants >= FEWEST_MUTANTS else None
        return dataclasses.replace(
            problem, coverage=round(self.coverage, 4), mutation_score=score, mutants=self.mutants
        )

    def weakness(self, problem: Problem, config: MineConfig) -> Dropped | None:
        """Return why the problem's tests are weaker than the user asked for, if they are."""
        if round(self.coverage, 4) < config.min_coverage:
            detail = f"its tests run {self.coverage:.0%} of its statements and branches"
            return Dropped.of(problem, "low_coverage", detail)
        if self.mutants and self.killed / self.mutants < config.min_mutation_score:
            return Dropped.of(problem, "low_mutation_score", f"its tests kill {self.killed} of {self.mutants} mutants")
        return None


def strength_of(tests: Sequence[Case], fuzzed: Cases) -> Strength:
    killed = frozenset[int]().union(*(test.held_out_kills for test in tests))
    return Strength(fuzzed.coverage_of(tests), fuzzed.held_out_mutants, len(killed))


def require_every_step(tests: Sequence[Case], fuzzed: Cases) -> None:
    """The tests must fail a solution that leaves out a promised exception, or any step that changes an answer."""
    for error in fuzzed.errors_to_test:
        if not any(test.raises == error for test in tests):
            is_found = any(case.raises == error for case in fuzzed.cases)
            cause = "no fair test raises" if is_found else "no input was found that raises"
            raise Unsuitable("untested_exception", f"{cause} the {error} that its docstring promises")

    checked = frozenset[int]().union(*(test.steps for test in tests))
    if missed := sorted(fuzzed.required_steps - checked):
        raise Unsuitable("weak_tests", f"its tests pass a solution that {fuzzed.steps[missed[0]].description}")
