"""Kaplan et al.'s L(N, D) = ((N_c / N) ** (alpha_n / alpha_d) + D_c / D) ** alpha_d."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import Point, flatten, group_into_cells
from codexlab.scaling.regression import Floats, Logs, bounded_exp, fit_curve, r_squared


def fit_kaplan(points: Sequence[Point]) -> Row:
    logs = Logs.of(points)
    mean_size = logs.sizes.mean()
    mean_tokens = logs.tokens.mean()
    mean_loss = logs.losses.mean()

    # The law joins two limits: the log loss with unlimited data, and with unlimited size. Each is fitted as a line
    # through the middle of the data, since N_c and D_c themselves are too far out to fit stably.
    def limits(values: Floats) -> tuple[Floats, Floats]:
        alpha_n, size_level, alpha_d, data_level = values
        size_limit = size_level - alpha_n * (logs.sizes - mean_size)
        data_limit = data_level - alpha_d * (logs.tokens - mean_tokens)
        return size_limit, data_limit

    def predict(values: Floats) -> Floats:
        size_limit, data_limit = limits(values)
        alpha_d = values[2]
        return np.asarray(alpha_d * np.logaddexp(size_limit / alpha_d, data_limit / alpha_d))

    starts = [[alpha, mean_loss, alpha, mean_loss] for alpha in (0.03, 0.1, 0.3)]
    bounds = ([1e-3, -np.inf, 1e-3, -np.inf], [3, np.inf, 3, np.inf])
    best, intervals = fit_curve(predict, logs, starts, bounds)
    alpha_n, size_level, alpha_d, data_level = best.tolist()

    # For each run, say which of the two limits holds its loss up.
    size_limit, data_limit = limits(best)
    fitted = predict(best)
    runs = []
    for index, point in enumerate(flatten(group_into_cells(points))):
        runs.append(
            {
                **dataclasses.asdict(point),
                "fitted": bounded_exp(fitted[index]),
                "with_unlimited_data": bounded_exp(size_limit[index]),
                "limited_by": "data" if data_limit[index] > size_limit[index] else "size",
            }
        )
    return {
        "alpha_n": alpha_n,
        "n_c": bounded_exp(mean_size + size_level / alpha_n),
        "alpha_d": alpha_d,
        "d_c": bounded_exp(mean_tokens + data_level / alpha_d),
        "r2": r_squared(logs.losses, fitted),
        "intervals": {"alpha_n": intervals[0], "alpha_d": intervals[2]},
        "limits": runs,
    }
