"""Measured losses, and which of them belong together: repeats, rivals and budgets."""

import collections
import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from codexlab.io.jsonl import Row

SAME_TOKENS = 1.02  # runs end on a whole step, so one budget comes to slightly different counts
SAME_RATIO = 1.05  # of what is worked out from rounded sizes


@dataclasses.dataclass(frozen=True, order=True)
class Point:
    parameters: float
    tokens: float  # 0 if not known
    loss: float

    @property
    def compute(self) -> float:
        return 6 * self.parameters * self.tokens


class Trial(NamedTuple):
    """A row or a run."""

    point: Point
    place: str
    learning_rate: float = 0  # 0 if not known
    settings: str = ""  # stands for all else that is not the seed


@dataclasses.dataclass
class Trials:
    used: list[Trial] = dataclasses.field(default_factory=list)
    left_out: list[Row] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    columns: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by file, those that were read

    def leave_out(self, place: str, reason: str) -> None:
        self.left_out.append({"row": place, "reason": reason})

    def keep_comparable(self) -> None:
        """Of the settings tried at a size and a budget, the one with the best mean stays, with all its seeds."""
        has_tokens = any(trial.point.tokens for trial in self.used)
        budget_of = _levels((trial.point.tokens for trial in self.used), SAME_TOKENS)
        cells: dict[tuple[float, float], list[Trial]] = collections.defaultdict(list)
        for trial in self.used:
            if has_tokens and not trial.point.tokens:
                self.leave_out(trial.place, "it has no tokens, and the other rows have")
            else:
                cells[trial.point.parameters, budget_of[trial.point.tokens]].append(trial)
        self.used = [trial for cell in sorted(cells) for trial in self._best(cells[cell])]

    def _best(self, cell: list[Trial]) -> list[Trial]:
        rivals: dict[tuple[float, str], list[Trial]] = collections.defaultdict(list)
        for trial in cell:
            rivals[trial.learning_rate, trial.settings].append(trial)
        best = min(rivals.values(), key=lambda repeats: statistics.geometric_mean(each.point.loss for each in repeats))
        for trial in (trial for repeats in rivals.values() if repeats is not best for trial in repeats):
            what = "learning rate" if trial.learning_rate != best[0].learning_rate else "setting"
            self.leave_out(trial.place, f"another {what} did better at this size and budget")
        rates = sorted({rate for rate, _ in rivals if rate})
        if len(rates) > 1 and (rate := best[0].learning_rate) in (rates[0], rates[-1]):
            point = best[0].point
            budget = f" and {point.tokens:,.0f} tokens" if point.tokens else ""
            edge, beyond = ("lowest", "lower") if rate == rates[0] else ("highest", "higher")
            self.warnings.append(
                f"At {point.parameters:,.0f} parameters{budget}, the best rate, {rate:g}, is at the edge: "
                f"the {edge} of those tried. Try a {beyond} one."
            )
        return best


def _levels(values: Iterable[float], tolerance: float) -> dict[float, float]:
    """For each value, the least of those that count as the same."""
    levels = {}
    least = -math.inf
    for value in sorted(set(values)):
        least = least if value <= least * tolerance else value
        levels[value] = least
    return levels


def grouped(points: Sequence[Point], measure: Callable[[Point], float], tolerance: float) -> dict[float, list[Point]]:
    """By the least value of each group, ascending."""
    level_of = _levels(map(measure, points), tolerance)
    groups: dict[float, list[Point]] = {level: [] for level in level_of.values()}
    for point in sorted(points):
        groups[level_of[measure(point)]].append(point)
    return groups


def by_tokens(points: Sequence[Point]) -> dict[float, list[Point]]:
    return grouped(points, lambda point: point.tokens, SAME_TOKENS)


def repeats(points: Sequence[Point]) -> list[list[Point]]:
    """The runs of each size and budget."""
    budgets = by_tokens(points).values()
    return sorted(cell for budget in budgets for cell in grouped(budget, lambda point: point.parameters, 1).values())


def count_sizes(points: Iterable[Point]) -> int:
    return len({point.parameters for point in points})
