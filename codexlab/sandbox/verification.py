"""Running programs several times, to find those whose verdict depends on chance or on hash order."""

import functools
from collections.abc import Sequence

from codexlab.io.progress import Progress
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.connection import Execution
from codexlab.sandbox.judging import judge_program
from codexlab.sandbox.pool import Sandbox


def verify(
    programs: Sequence[tuple[Problem, str]], seeds: Sequence[int], config: SandboxConfig, limits: Limits
) -> list[str | None]:
    """For each program, how it first failed its problem's tests, or None if it passed under every seed."""
    failures: list[str | None] = [None] * len(programs)
    with Progress("verifying", len(programs) * len(seeds), "runs") as progress:
        for seed in seeds:
            passing = [index for index, failure in enumerate(failures) if failure is None]
            progress.advance(len(programs) - len(passing))
            with Sandbox(config, limits, hash_seed=seed) as sandbox:
                judge = functools.partial(_execution, sandbox, seed)
                for index, execution in zip(passing, sandbox.map(judge, (programs[i] for i in passing)), strict=True):
                    failures[index] = execution.failure
                    progress.advance()
    return failures


def _execution(sandbox: Sandbox, seed: int, program: tuple[Problem, str]) -> Execution:
    return judge_program(sandbox, *program, seed).execution
