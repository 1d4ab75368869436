"""Measured losses, and how they are grouped by size, budget and settings."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from codexlab.io.jsonl import Row

# Two values count as the same if the larger is at most this many times the smaller.
SAME_TOKENS = 1.02  # runs end on a whole step, so one budget comes to slightly different counts
SAME_RATIO = 1.05  # for FLOPs and tokens per parameter, which are worked out from rounded sizes


@dataclasses.dataclass(frozen=True, order=True)
class Point:
    parameters: float
    tokens: float  # 0 if not known
    loss: float

    @property
    def compute(self) -> float:
        return 6 * self.parameters * self.tokens


class Trial(NamedTuple):
    """A point with its origin, which is a row of a CSV file or a training run."""

    point: Point
    place: str  # the row or the folder
    learning_rate: float = 0  # 0 if not known
    settings: str = ""  # a digest of the other settings, apart from the seed


@dataclasses.dataclass
class Trials:
    """The trials that a fit uses, and what the user should know about the rest."""

    used: list[Trial] = dataclasses.field(default_factory=list)
    left_out: list[Row] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    columns: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by file, each quantity's column

    def leave_out(self, place: str, reason: str) -> None:
        self.left_out.append({"row": place, "reason": reason})

    def keep_best_settings(self) -> None:
        """At each size and budget, keep only the settings with the best mean loss, with all their seeds."""
        has_tokens = any(trial.point.tokens for trial in self.used)
        budget_of = _levels((trial.point.tokens for trial in self.used), SAME_TOKENS)
        cells: dict[tuple[float, float], list[Trial]] = collections.defaultdict(list)
        for trial in self.used:
            if has_tokens and not trial.point.tokens:
                self.leave_out(trial.place, "it has no tokens, and the other rows have")
            else:
                cells[trial.point.parameters, budget_of[trial.point.tokens]].append(trial)

        self.used = []
        for size_and_budget in sorted(cells):
            self.used += self._choose_best(cells[size_and_budget])

    def _choose_best(self, cell: list[Trial]) -> list[Trial]:
        seeds_by_settings: dict[tuple[float, str], list[Trial]] = collections.defaultdict(list)
        for trial in cell:
            seeds_by_settings[trial.learning_rate, trial.settings].append(trial)
        best = min(seeds_by_settings.values(), key=_mean_loss)

        for seeds in seeds_by_settings.values():
            if seeds is best:
                continue
            for trial in seeds:
                difference = "learning rate" if trial.learning_rate != best[0].learning_rate else "setting"
                self.leave_out(trial.place, f"another {difference} did better at this size and budget")
        self._warn_if_at_edge(best[0], sorted({trial.learning_rate for trial in cell if trial.learning_rate}))
        return best

    def _warn_if_at_edge(self, best: Trial, learning_rates: Sequence[float]) -> None:
        """Warn if the best learning rate is the lowest or the highest that was tried."""
        if len(learning_rates) < 2:
            return
        if best.learning_rate == learning_rates[0]:
            edge, beyond = "lowest", "lower"
        elif best.learning_rate == learning_rates[-1]:
            edge, beyond = "highest", "higher"
        else:
            return
        budget = f" and {best.point.tokens:,.0f} tokens" if best.point.tokens else ""
        self.warnings.append(
            f"At {best.point.parameters:,.0f} parameters{budget}, the best rate, {best.learning_rate:g}, is at the "
            f"edge: the {edge} of those tried. Try a {beyond} one."
        )


def _mean_loss(trials: Iterable[Trial]) -> float:
    return statistics.geometric_mean(trial.point.loss for trial in trials)


def _levels(values: Iterable[float], tolerance: float) -> dict[float, float]:
    """Map each value to its level: the smallest value that counts as the same."""
    levels = {}
    level = -math.inf
    for value in sorted(set(values)):
        if value > level * tolerance:
            level = value
        levels[value] = level
    return levels


def group_by(points: Sequence[Point], measure: Callable[[Point], float], tolerance: float) -> dict[float, list[Point]]:
    """Group the points whose measures count as the same. The keys are each group's smallest measure, ascending."""
    level_of = _levels(map(measure, points), tolerance)
    groups: dict[float, list[Point]] = {level: [] for level in level_of.values()}
    for point in sorted(points):
        groups[level_of[measure(point)]].append(point)
    return groups


def group_by_tokens(points: Sequence[Point]) -> dict[float, list[Point]]:
    return group_by(points, lambda point: point.tokens, SAME_TOKENS)


def group_into_cells(points: Sequence[Point]) -> list[list[Point]]:
    """Return the cells, ascending. A cell holds the repeated runs of one size at one budget."""
    cells: list[list[Point]] = []
    for budget in group_by_tokens(points).values():
        cells += group_by(budget, lambda point: point.parameters, tolerance=1).values()
    return sorted(cells)


def flatten(groups: Iterable[list[Point]]) -> list[Point]:
    return list(itertools.chain.from_iterable(groups))


def count_sizes(points: Iterable[Point]) -> int:
    return len({point.parameters for point in points})
