"""Running programs several times, to find those whose verdict depends on chance or on hash order."""

from collections.abc import Sequence

from codexlab.io.progress import Progress
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judging import Judge


def verify(
    programs: Sequence[tuple[Problem, str]], seeds: Sequence[int], config: SandboxConfig, limits: Limits
) -> list[str | None]:
    """For each program, how it first failed its problem's tests, or None if it passed under every seed."""
    failures: list[str | None] = [None] * len(programs)
    with Progress("verifying", len(programs) * len(seeds), "runs") as progress:
        for seed in seeds:
            passing = [index for index, failure in enumerate(failures) if failure is None]
            progress.advance(len(programs) - len(passing))
            with Judge(config, limits, seed) as judge:
                judgements = judge.sandbox.map(lambda index: judge.judge(*programs[index]), passing)
                for index, judgement in zip(passing, judgements, strict=True):
                    failures[index] = judgement.failure
                    progress.advance()
    return failures
