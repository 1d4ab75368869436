"""Running programs again, to find those whose verdict depends on chance, on hash order or on the date."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from codexlab.io.progress import Progress
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judge import Judge

Programs = Sequence[tuple[Problem, str]]


def first_failures(
    programs: Programs, judges: Iterable[Judge], advance: Callable[[int], object] = lambda runs: None
) -> list[str | None]:
    """Return, for each program, how it first failed its problem's tests, or None if every judge passed it.

    `advance` is told of each run that is done, or that an earlier failure has made needless.
    """
    failures: list[str | None] = [None] * len(programs)
    for judge in judges:
        passing = [index for index, failure in enumerate(failures) if failure is None]
        advance(len(programs) - len(passing))
        for index, failure in zip(passing, _failures(judge, [programs[index] for index in passing]), strict=True):
            failures[index] = failure
            advance(1)
    return failures


def verify(programs: Programs, seeds: Sequence[int], config: SandboxConfig, limits: Limits) -> list[str | None]:
    """Return `first_failures` under each of these random and hash seeds."""

    def judges() -> Generator[Judge, None, None]:
        for seed in seeds:  # one at a time, since each has a worker for every core
            with Judge(config, limits, seed) as judge:
                yield judge

    with Progress("verifying", len(programs) * len(seeds), "runs") as progress, contextlib.closing(judges()) as opened:
        return first_failures(programs, opened, progress.advance)


def _failures(judge: Judge, programs: Programs) -> Iterator[str | None]:
    return judge.sandbox.map(lambda program: judge.judge(*program).failure, programs)
