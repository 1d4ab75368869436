"""Which problems a step samples: those that are likeliest to give a useful group, going by their pass rates so far."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.train.rl.groups import Group

_DECAY = 0.5  # what a problem's earlier samples still count for, each time that it is sampled again
_SHOWN_CHARACTERS = 2000


@dataclasses.dataclass
class _History:
    """What one problem's groups have shown."""

    first_step: int
    first_passes: int
    last_step: int = 0
    last_passes: int = 0
    groups: int = 0
    passes: float = 0  # these two are sums in which older groups count for less
    failures: float = 0
    # These two are kept only if the first group had no pass.
    first_sample: str = ""
    passing_sample: str = ""

    @property
    def has_turned(self) -> bool:
        """Whether the problem's first group all failed, and its latest did not."""
        return self.first_passes == 0 and self.last_passes > 0


def chances_of_useful_groups(passes: NDArray[np.float64], failures: NDArray[np.float64], n: int) -> NDArray[np.float64]:
    """Return the chance that n more samples neither all pass nor all fail, where a pass rate has this Beta law."""
    all_pass = np.ones_like(passes)
    all_fail = np.ones_like(passes)
    for drawn in range(n):
        all_pass *= (passes + drawn) / (passes + failures + drawn)
        all_fail *= (failures + drawn) / (passes + failures + drawn)
    return 1 - all_pass - all_fail


class Curriculum:
    """The running pass rates of a pool of problems. Every process keeps the same ones.

    Args:
        problems: The pool.
        base_weights: How often each problem would be drawn if all were equally useful.
        n: The samples in a group.
    """

    def __init__(self, problems: Sequence[Problem], base_weights: Sequence[float], n: int) -> None:
        self.problems = problems
        self.excluded: set[int] = set()
        self._n = n
        self._base_weights = np.asarray(base_weights)
        self._histories: dict[int, _History] = {}  # by the problem's number

    @property
    def turned(self) -> int:
        """The number of problems that have turned from failing to passing."""
        return sum(history.has_turned for history in self._histories.values())

    def draw(self, count: int, seed: Sequence[int]) -> list[int]:
        """Return the numbers of up to `count` different problems, drawn in proportion to their weights."""
        weights = self._base_weights * self._chances()
        weights[list(self.excluded)] = 0
        count = min(count, len(self.problems) - len(self.excluded))
        numbers = np.random.default_rng(seed).choice(len(weights), count, replace=False, p=weights / weights.sum())
        return list(numbers.tolist())

    def record(self, group: Group, step: int) -> None:
        history = self._histories.setdefault(group.problem, _History(step, group.passes))
        history.last_step = step
        history.last_passes = group.passes
        history.groups += 1
        history.passes = _DECAY * history.passes + group.passes
        history.failures = _DECAY * history.failures + self._n - group.passes
        if history.groups == 1 and not group.passes:
            history.first_sample = _shown_text(group, reward=0)
        if history.has_turned:
            history.passing_sample = _shown_text(group, reward=1)

    def rows(self) -> Iterator[Row]:
        """Yield a row for each problem that has been sampled."""
        for number, history in sorted(self._histories.items()):
            problem = self.problems[number]
            prompt = problem.prompt[-_SHOWN_CHARACTERS:]
            texts = {"prompt": prompt, "before": history.first_sample, "after": history.passing_sample}
            yield {
                "task_id": problem.task_id,
                "groups": history.groups,
                "first_step": history.first_step,
                "first_pass_rate": history.first_passes / self._n,
                "last_step": history.last_step,
                "last_pass_rate": history.last_passes / self._n,
                "turned": texts if history.has_turned else None,
            }

    def state(self) -> Row:
        histories = {str(number): dataclasses.asdict(history) for number, history in self._histories.items()}
        return {"histories": histories, "excluded": sorted(self.excluded)}

    def restore(self, state: Row) -> None:
        self.excluded = set(state["excluded"])
        for number, fields in state["histories"].items():
            self._histories[int(number)] = _History(**fields)

    def _chances(self) -> NDArray[np.float64]:
        """Return each problem's chance of giving a useful group."""
        # Before its own samples, a problem is expected to be like the others. That counts for one sample.
        first_pass_rates = [history.first_passes / self._n for history in self._histories.values()]
        typical_pass_rate = (math.fsum(first_pass_rates) + 1) / (len(first_pass_rates) + 2)
        passes = np.full(len(self.problems), typical_pass_rate)
        failures = 1 - passes
        for number, history in self._histories.items():
            passes[number] += history.passes
            failures[number] += history.failures
        return chances_of_useful_groups(passes, failures, self._n)


def _shown_text(group: Group, reward: float) -> str:
    """Return the beginning of the group's first sample with this reward."""
    return group.samples[group.rewards.index(reward)].completion.completion[:_SHOWN_CHARACTERS]
