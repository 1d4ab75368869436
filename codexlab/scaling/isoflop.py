"""IsoFLOP curves: at each budget of compute, a parabola of the loss in log size, and its lowest point."""

import math
from collections.abc import Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import SAME_RATIO, Point, count_sizes, group_by

_MIN_SHARE_ON_CURVES = 0.75  # in any grid, some runs share a budget of compute by chance


def fit_isoflop(points: Sequence[Point]) -> Row | None:
    """Fit a curve at each budget that has three sizes. Return None unless most of the runs lie on such curves."""
    if not points[0].tokens:
        return None
    budgets = group_by(points, lambda point: point.compute, SAME_RATIO).values()
    usable_budgets = [runs for runs in budgets if count_sizes(runs) >= 3]
    if sum(map(len, usable_budgets)) < _MIN_SHARE_ON_CURVES * len(points):
        return None
    curves = [_fit_parabola(runs) for runs in usable_budgets]

    # How fast the best size grows with compute: the slope of a line through the curves' minima, in logarithms.
    minima = [(curve["compute"], curve["parameters"]) for curve in curves if curve["parameters"]]
    size_exponent = None
    if len(minima) > 1:
        log_computes, log_sizes = np.log(minima).T
        size_exponent = float(np.polyfit(log_computes, log_sizes, 1)[0])
    return {"curves": curves, "size_exponent": size_exponent}


def _fit_parabola(points: Sequence[Point]) -> Row:
    """Fit one budget's curve. Its best size, tokens and loss are None if the minimum lies beyond the sizes tried."""
    compute = float(np.median([point.compute for point in points]))
    log_sizes = np.log([point.parameters for point in points])
    parabola = np.polyfit(log_sizes, [point.loss for point in points], 2)

    best: Row = {"parameters": None, "tokens": None, "loss": None}
    quadratic, linear, _ = parabola
    if quadratic > 0:
        best_log_size = -linear / (2 * quadratic)
        if log_sizes.min() <= best_log_size <= log_sizes.max():
            size = math.exp(best_log_size)
            loss = float(np.polyval(parabola, best_log_size))
            best = {"parameters": size, "tokens": compute / 6 / size, "loss": loss}
    runs = [[point.parameters, point.loss] for point in points]
    return {"compute": compute, **best, "parabola": parabola.tolist(), "runs": runs}
