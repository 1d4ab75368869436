"""`Judge`: runs a program against a problem's tests or cases."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.answers import Rule
from codexlab.verifier.baselines import Baseline, BaselineCache, ReferenceRunner
from codexlab.verifier.contests import judge_cases
from codexlab.verifier.harness import CHANGED_ARGUMENTS
from codexlab.verifier.jobs import LOAD_HARNESS, READ_BY_HARNESS, has_reference
from codexlab.verifier.judgement import Judgement


class Judge:
    """A sandbox with the harness loaded, for the length of a `with` block.

    Args:
        config: The sandbox's isolation and number of workers.
        limits: What one program may use.
        seed: The seed of `random` and of hashes.
        has_fixed_limits: Give no more time where the reference is slow.
        readable: Further paths that programs may read.
        setup: Further code that each worker runs when it starts.
    """

    def __init__(
        self,
        config: SandboxConfig,
        limits: Limits,
        seed: int = 0,
        *,
        has_fixed_limits: bool = False,
        readable: Sequence[Path] = (),
        setup: str = "",
    ) -> None:
        self.sandbox = Sandbox(config, limits, [*READ_BY_HARNESS, *readable], seed, LOAD_HARNESS + setup)
        self._seed = seed
        references = ReferenceRunner(self.sandbox, config, limits, seed, has_fixed_limits)
        self._brief_baselines = BaselineCache(references.run_briefly)
        self._full_baselines = BaselineCache(references.run_in_full)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.sandbox.close()

    def baseline(self, problem: Problem) -> Baseline:
        """Return the baseline of a problem with a `test`. A slow reference may have run only its first tests."""
        return self._brief_baselines.get(problem)

    def needs_one_process(self, problem: Problem) -> bool:
        return self.baseline(problem).one_process

    def judge(self, problem: Problem, code: str, rule: Rule = "strict", run_all_tests: bool = False) -> Judgement:
        """With `run_all_tests`, the tests after the first failure run too. That changes only how many pass."""
        if problem.cases is not None:
            return judge_cases(self.sandbox, problem, code, self._seed, rule, run_all_tests)
        baseline = self.baseline(problem)
        judgement = self._judge_against(baseline, problem, code, run_all_tests)
        if not baseline.is_enough_for(judgement):
            # The sample failed at a test that the reference's brief run never reached.
            baseline = self._full_baselines.get(problem)
            judgement = self._judge_against(baseline, problem, code, run_all_tests)
        return dataclasses.replace(judgement, one_process=baseline.one_process)

    def _judge_against(self, baseline: Baseline, problem: Problem, code: str, run_all_tests: bool) -> Judgement:
        if has_reference(problem) and code == problem.reference and not baseline.assumed:
            return baseline.judgement
        execution = self.sandbox.run(baseline.job(problem, code, self._seed, run_all_tests))
        judgement = Judgement.of_tests(problem, execution)

        # A test such as `f(x) == sorted(x)` would be passed by emptying `x`. So changes to arguments that the reference
        # leaves alone must not be what earns the credit.
        has_credit = judgement.outcome == "passed" or (judgement.outcome == "failed" and judgement.tests_passed)
        if has_credit and execution.counters[CHANGED_ARGUMENTS] and not baseline.changes_arguments:
            job = baseline.job(problem, code, self._seed, run_all_tests, copies_arguments=True)
            on_copies = Judgement.of_tests(problem, self.sandbox.run(job))
            return min(judgement, on_copies, key=_merit)
        return judgement


def _merit(judgement: Judgement) -> tuple[bool, int]:
    return judgement.outcome == "passed", judgement.tests_passed
