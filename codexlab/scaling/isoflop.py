"""IsoFLOP curves: at each budget of compute, a parabola of the loss in log size, and its lowest point."""

import math
from collections.abc import Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import SAME_RATIO, Point, count_sizes, grouped


def fit_isoflop(points: Sequence[Point]) -> Row | None:
    """Only if most runs lie on such curves: some do by chance in any grid."""
    curves = [each for each in grouped(points, lambda p: p.compute, SAME_RATIO).values() if count_sizes(each) >= 3]
    if not points[0].tokens or sum(map(len, curves)) < 0.75 * len(points):
        return None
    fitted = list(map(_fit_curve, curves))
    minima = [(curve["compute"], curve["parameters"]) for curve in fitted if curve["parameters"]]
    exponent = float(np.polyfit(np.log(minima)[:, 0], np.log(minima)[:, 1], 1)[0]) if len(minima) > 1 else None
    return {"curves": fitted, "size_exponent": exponent}


def _fit_curve(points: Sequence[Point]) -> Row:
    """The best size is null if it lies beyond those tried."""
    compute = float(np.median([point.compute for point in points]))
    sizes = np.log([point.parameters for point in points])
    parabola = np.polyfit(sizes, [point.loss for point in points], 2)
    lowest = -parabola[1] / (2 * parabola[0]) if parabola[0] > 0 else math.inf
    best: Row = dict.fromkeys(["parameters", "tokens", "loss"])
    if sizes.min() <= lowest <= sizes.max():
        size = math.exp(lowest)
        best = {"parameters": size, "tokens": compute / 6 / size, "loss": float(np.polyval(parabola, lowest))}
    runs = [[point.parameters, point.loss] for point in points]
    return {"compute": compute, **best, "parabola": parabola.tolist(), "runs": runs}
