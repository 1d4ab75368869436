"""Kaplan et al.'s L(N, D) = ((N_c / N) ** (alpha_n / alpha_d) + D_c / D) ** alpha_d."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.points import Point, repeats
from codexlab.scaling.regression import Floats, Logs, bounded_exp, fit_curve, r_squared


def fit_kaplan(points: Sequence[Point]) -> Row:
    logs = Logs.of(points)
    middle = logs.sizes.mean(), logs.tokens.mean()

    # Each limit is a line through the middle of the data; N_c and D_c themselves are too far out to fit stably.
    def limits(values: Floats) -> tuple[Floats, Floats]:
        alpha_n, size_level, alpha_d, data_level = values
        return size_level - alpha_n * (logs.sizes - middle[0]), data_level - alpha_d * (logs.tokens - middle[1])

    def predict(values: Floats) -> Floats:
        by_size, by_data = limits(values)
        return np.asarray(values[2] * np.logaddexp(by_size / values[2], by_data / values[2]))

    starts = [[alpha, logs.losses.mean(), alpha, logs.losses.mean()] for alpha in (0.03, 0.1, 0.3)]
    best, intervals = fit_curve(predict, logs, starts, ([1e-3, -np.inf, 1e-3, -np.inf], [3, np.inf, 3, np.inf]))
    alpha_n, size_level, alpha_d, data_level = best.tolist()
    by_size, by_data = limits(best)
    fitted = predict(best)
    return {
        "alpha_n": alpha_n,
        "n_c": bounded_exp(middle[0] + size_level / alpha_n),
        "alpha_d": alpha_d,
        "d_c": bounded_exp(middle[1] + data_level / alpha_d),
        "r2": r_squared(logs.losses, fitted),
        "intervals": {"alpha_n": intervals[0], "alpha_d": intervals[2]},
        "limits": [
            {
                **dataclasses.asdict(point),
                "fitted": bounded_exp(fitted[index]),
                "with_unlimited_data": bounded_exp(by_size[index]),
                "limited_by": "data" if by_data[index] > by_size[index] else "size",
            }
            for index, point in enumerate(point for cell in repeats(points) for point in cell)
        ],
    }
