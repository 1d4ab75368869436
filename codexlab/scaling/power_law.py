"""The paper's law, L = (N / N_c) ** -alpha, and the same with an irreducible loss."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import (
    SAME_RATIO,
    Point,
    count_sizes,
    flatten,
    group_by,
    group_by_tokens,
    group_into_cells,
)
from codexlab.scaling.regression import BAND_POINTS, Floats, Logs, bounded_exp, fit_curve, r_squared, scaled_covariance


class Ladder(NamedTuple):
    """The runs that a law in size alone is fitted on, and the budget that they share, if they share one."""

    points: list[Point]
    tokens: float | None = None
    tokens_per_parameter: float | None = None


def ladders_among(groups: Mapping[float, list[Point]]) -> dict[float, list[Point]]:
    """Keep the groups that hold enough of the sizes. In a table of scattered runs, a few share a budget by chance."""
    all_sizes = count_sizes(flatten(groups.values()))
    enough = max(3, all_sizes / 3)
    return {budget: group for budget, group in groups.items() if count_sizes(group) >= enough}


def choose_ladder(points: Sequence[Point]) -> Ladder:
    """Choose the runs at the largest budget, in tokens or in tokens per parameter: whichever covers more sizes."""
    candidates = []
    by_tokens = ladders_among(group_by_tokens(points))
    if by_tokens:
        tokens = max(by_tokens)
        candidates.append(Ladder(by_tokens[tokens], tokens=tokens or None))
    if points[0].tokens:
        by_ratio = ladders_among(group_by(points, lambda point: point.tokens / point.parameters, SAME_RATIO))
        if by_ratio:
            ratio = max(by_ratio)
            candidates.append(Ladder(by_ratio[ratio], tokens_per_parameter=ratio or None))
    if candidates:
        return max(candidates, key=lambda ladder: count_sizes(ladder.points))

    # The sizes share no budget, so take each size's longest runs. The cells ascend, so a size's last cell wins.
    longest = {cell[0].parameters: cell for cell in group_into_cells(points)}
    return Ladder(flatten(longest.values()))


def log_log_line(logs: Logs) -> tuple[float, float]:
    """Fit a line to log loss against log size. Return alpha, and the intercept: the log loss at one parameter."""
    slope, intercept = np.polyfit(logs.sizes, logs.losses, 1)
    return -float(slope), float(intercept)


def fit_line(points: Sequence[Point]) -> Row:
    """Fit L = (N / N_c) ** -alpha, with 95% intervals."""
    logs = Logs.of(points)
    alpha, intercept = log_log_line(logs)
    fitted = intercept - alpha * logs.sizes

    # Around the mean size, the line's slope and its level are independent, so each has an interval of its own.
    mean_size = logs.sizes.mean()
    jacobian = np.column_stack([logs.sizes - mean_size, np.ones_like(fitted)])
    covariance = scaled_covariance(jacobian, logs.losses - fitted, logs.cells)
    slope_variance, level_variance = np.diag(covariance).tolist()
    half_width = math.sqrt(slope_variance)
    zero_crossing = _zero_crossing_interval(alpha, logs.losses.mean(), slope_variance, level_variance)

    # The line's own 95% interval, which is narrowest at the mean size.
    band = []
    for log_size in np.linspace(logs.sizes.min(), logs.sizes.max(), BAND_POINTS).tolist():
        centre = intercept - alpha * log_size
        margin = math.sqrt(level_variance + slope_variance * (log_size - mean_size) ** 2)
        interval = [bounded_exp(centre - margin), bounded_exp(centre + margin)]
        band.append({"parameters": math.exp(log_size), "loss": bounded_exp(centre), "interval": interval})

    sizes = [point.parameters for point in points]
    return {
        "alpha": alpha,
        "n_c": bounded_exp(intercept / (alpha or 1e-300)),
        "r2": r_squared(logs.losses, fitted),
        "intervals": {
            "alpha": [alpha - half_width, alpha + half_width],
            "n_c": [bounded_exp(mean_size + offset) for offset in zero_crossing],
        },
        "sizes": count_sizes(points),
        "span": max(sizes) / min(sizes),
        "largest": {"parameters": max(sizes), **_predict_largest(logs)},
        "smallest_fitted_loss": math.exp(intercept - alpha * logs.sizes.min()),
        "band": band,
    }


def _predict_largest(logs: Logs) -> Row:
    """Test the law: fit it without the largest size, and predict that size's loss."""
    is_smaller = logs.sizes < logs.sizes.max()
    alpha, intercept = log_log_line(logs[is_smaller])
    predicted = bounded_exp(intercept - alpha * logs.sizes.max())
    measured = math.exp(logs.losses[~is_smaller].mean())
    return {"loss": measured, "predicted": predicted, "error": predicted / measured - 1}


def _zero_crossing_interval(alpha: float, level: float, slope_variance: float, level_variance: float) -> list[float]:
    """Return Fieller's interval for where the line reaches 0, which is log N_c, measured from the mean log size.

    The interval has no ends if the slope may be 0.
    """
    curvature = alpha**2 - slope_variance
    if curvature <= 0:
        return [-math.inf, math.inf]
    root = math.sqrt(level**2 * slope_variance + curvature * level_variance)
    return [(alpha * level - root) / curvature, (alpha * level + root) / curvature]


def fit_with_irreducible_loss(points: Sequence[Point]) -> Row | None:
    """Fit L = E + A / N ** alpha, which takes at least four sizes."""
    if count_sizes(points) < 4:
        return None
    logs = Logs.of(points)
    mean_size = logs.sizes.mean()
    lowest_loss = math.exp(logs.losses.min())

    # E is fitted as a share of the lowest loss, and A as the logarithm of its term at the mean size.
    def predict(values: Floats) -> Floats:
        share, level, alpha = values
        return np.asarray(np.log(share * lowest_loss + np.exp(level - alpha * (logs.sizes - mean_size))))

    starts = [[share, logs.losses.mean() + math.log(1 - share), 0.3] for share in (0.1, 0.5, 0.9)]
    best, intervals = fit_curve(predict, logs, starts, bounds=([0, -300, 0], [2, 300, 3]))
    share, level, alpha = best.tolist()
    share_interval, _, alpha_interval = intervals
    return {
        "e": round(share, 12) * lowest_loss,  # rounded, since the optimiser stops just short of its bound
        "a": bounded_exp(level + alpha * mean_size),
        "alpha": alpha,
        "r2": r_squared(logs.losses, predict(best)),
        "intervals": {"e": [end * lowest_loss for end in share_interval], "alpha": alpha_interval},
    }
