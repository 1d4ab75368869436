"""The paper's law, L = (N / N_c) ** -alpha, and the same with an irreducible loss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import SAME_RATIO, Point, by_tokens, count_sizes, grouped, repeats
from codexlab.scaling.regression import Floats, Logs, bounded_exp, fit_curve, r_squared, spread


def ladders_among(groups: Mapping[float, list[Point]]) -> dict[float, list[Point]]:
    """The groups with enough of all the sizes. In a table of scattered runs, a few share a budget by chance."""
    enough = max(3, count_sizes(point for group in groups.values() for point in group) / 3)
    return {level: group for level, group in groups.items() if count_sizes(group) >= enough}


def choose_ladder(points: Sequence[Point]) -> tuple[list[Point], Row]:
    """The runs that a law in size alone is fitted on, at the largest budget, and what they have in common."""
    budgets = {"tokens": by_tokens(points)}
    if points[0].tokens:
        budgets["tokens_per_parameter"] = grouped(points, lambda each: each.tokens / each.parameters, SAME_RATIO)
    ladders = [(name, *max(found.items())) for name, groups in budgets.items() if (found := ladders_among(groups))]
    unset = dict.fromkeys(["tokens", "tokens_per_parameter"])
    if not ladders:
        longest = {cell[0].parameters: cell for cell in repeats(points)}
        return [point for cell in longest.values() for point in cell], unset
    name, level, chosen = max(ladders, key=lambda ladder: count_sizes(ladder[2]))
    return chosen, unset | {name: level or None}


def line(logs: Logs) -> tuple[float, float]:
    """The exponent, and the log loss at one parameter."""
    slope, level = np.polyfit(logs.sizes, logs.losses, 1)
    return -float(slope), float(level)


def fit_line(points: Sequence[Point]) -> Row:
    logs = Logs.of(points)
    alpha, level = line(logs)
    fitted = level - alpha * logs.sizes
    middle = logs.sizes.mean()
    centred = np.column_stack([logs.sizes - middle, np.ones_like(fitted)])
    slope_spread, level_spread = np.diag(spread(centred, logs.losses - fitted, logs.cells)).tolist()
    smaller = logs.sizes < logs.sizes.max()
    other_alpha, other_level = line(logs[smaller])
    predicted = bounded_exp(other_level - other_alpha * logs.sizes.max())
    measured = math.exp(logs.losses[~smaller].mean())
    sizes = [point.parameters for point in points]
    crossings = _crossings(alpha, logs.losses.mean(), slope_spread, level_spread)
    return {
        "alpha": alpha,
        "n_c": bounded_exp(level / (alpha or 1e-300)),
        "r2": r_squared(logs.losses, fitted),
        "intervals": {
            "alpha": [alpha - math.sqrt(slope_spread), alpha + math.sqrt(slope_spread)],
            "n_c": [bounded_exp(middle + each) for each in crossings],
        },
        "sizes": count_sizes(points),
        "span": max(sizes) / min(sizes),
        "largest": {
            "parameters": max(sizes),
            "loss": measured,
            "predicted": predicted,
            "error": predicted / measured - 1,
        },
        "smallest_fitted_loss": math.exp(level - alpha * logs.sizes.min()),
    }


def _crossings(alpha: float, level: float, slope_spread: float, level_spread: float) -> list[float]:
    """Fieller's interval for where the line reaches 0. It has no ends if the slope may be 0."""
    curvature = alpha**2 - slope_spread
    if curvature <= 0:
        return [-math.inf, math.inf]
    root = math.sqrt(level**2 * slope_spread + curvature * level_spread)
    return [(alpha * level + sign * root) / curvature for sign in (-1, 1)]


def fit_with_irreducible_loss(points: Sequence[Point]) -> Row | None:
    """L = E + A / N ** alpha."""
    if count_sizes(points) < 4:
        return None
    logs = Logs.of(points)
    middle = logs.sizes.mean()
    lowest = math.exp(logs.losses.min())

    def predict(values: Floats) -> Floats:
        share, level, alpha = values
        return np.asarray(np.log(share * lowest + np.exp(level - alpha * (logs.sizes - middle))))

    starts = [[share, logs.losses.mean() + math.log(1 - share), 0.3] for share in (0.1, 0.5, 0.9)]
    best, (shares, _, alphas) = fit_curve(predict, logs, starts, ([0, -300, 0], [2, 300, 3]))
    share, level, alpha = best.tolist()
    return {
        "e": round(share, 12) * lowest,  # the optimiser stops just short of its bound
        "a": bounded_exp(level + alpha * middle),
        "alpha": alpha,
        "r2": r_squared(logs.losses, predict(best)),
        "intervals": {"e": [each * lowest for each in shares], "alpha": alphas},
    }
