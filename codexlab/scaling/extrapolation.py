"""Test a law in size and tokens on the largest runs, which are left out of its fit."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence

from codexlab.io.jsonl import Row
from codexlab.scaling.points import Point, group_into_cells

PredictLoss = Callable[[float, float], float]  # from parameters and tokens


def predict_largest(
    points: Sequence[Point],
    is_determined: Callable[[Sequence[Point]], bool],
    fit: Callable[[Sequence[Point]], PredictLoss],
) -> Row | None:
    """Fit the law without the largest size, or as many sizes as make a twentieth of the runs, and return its errors."""
    cells = group_into_cells(points)
    cells_left_out = math.ceil(len(cells) / 20)
    cutoff_size = cells[-cells_left_out][0].parameters
    smaller = [point for point in points if point.parameters < cutoff_size]
    if not is_determined(smaller):
        return None
    predict_loss = fit(smaller)

    runs = []
    for cell in cells:
        first = cell[0]
        if first.parameters < cutoff_size:
            continue
        loss = statistics.geometric_mean(point.loss for point in cell)
        predicted = predict_loss(first.parameters, first.tokens)
        runs.append(dataclasses.asdict(first) | {"loss": loss, "predicted": predicted, "error": predicted / loss - 1})
    return {"runs": runs, "mean_absolute_error": statistics.fmean(abs(run["error"]) for run in runs)}
