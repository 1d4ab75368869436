"""Kaplan et al.'s L(N, D) = ((N_c / N) ** (alpha_n / alpha_d) + D_c / D) ** alpha_d."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from codexlab.io.jsonl import Row
from codexlab.scaling.extrapolation import predict_largest
from codexlab.scaling.points import Point, count_sizes, flatten, group_into_cells
from codexlab.scaling.regression import Floats, Logs, bounded_exp, fit_curve, r_squared

_BOUNDS = ([1e-3, -np.inf, 1e-3, -np.inf], [3, np.inf, 3, np.inf])
_FITTED_VALUES = 4
_MIN_TOKEN_SPREAD = 0.05  # the standard deviation of log tokens, beyond what log size explains


def is_determined(points: Sequence[Point]) -> bool:
    """Return whether size and tokens vary apart. At a single budget of any kind, the tokens follow from the size."""
    if count_sizes(points) < 3 or len(group_into_cells(points)) <= _FITTED_VALUES:
        return False
    logs = Logs.of(points)
    tokens_from_size = np.polyval(np.polyfit(logs.sizes, logs.tokens, 1), logs.sizes)
    return float(np.std(logs.tokens - tokens_from_size)) > _MIN_TOKEN_SPREAD


class _FittedLaw:
    """The law joins two limits: the log loss with unlimited data, and with unlimited size.

    Each is fitted as a line through the middle of the data, since N_c and D_c themselves are too far out to fit stably.
    The values are alpha_n, the first line's level, alpha_d, and the second line's level.
    """

    def __init__(self, logs: Logs) -> None:
        self.mean_size = logs.sizes.mean()
        self.mean_tokens = logs.tokens.mean()
        mean_loss = logs.losses.mean()
        starts = [[alpha, mean_loss, alpha, mean_loss] for alpha in (0.03, 0.1, 0.3)]
        self.values, self.intervals = fit_curve(
            lambda values: self.log_losses(values, logs.sizes, logs.tokens), logs, starts, _BOUNDS
        )

    def limits(self, values: Floats, log_sizes: Floats, log_tokens: Floats) -> tuple[Floats, Floats]:
        alpha_n, size_level, alpha_d, data_level = values
        size_limit = size_level - alpha_n * (log_sizes - self.mean_size)
        data_limit = data_level - alpha_d * (log_tokens - self.mean_tokens)
        return size_limit, data_limit

    def log_losses(self, values: Floats, log_sizes: Floats, log_tokens: Floats) -> Floats:
        size_limit, data_limit = self.limits(values, log_sizes, log_tokens)
        alpha_d = values[2]
        return np.asarray(alpha_d * np.logaddexp(size_limit / alpha_d, data_limit / alpha_d))

    def loss(self, parameters: float, tokens: float) -> float:
        return bounded_exp(float(self.log_losses(self.values, np.log(parameters), np.log(tokens))))


def fit_kaplan(points: Sequence[Point]) -> Row:
    logs = Logs.of(points)
    law = _FittedLaw(logs)
    alpha_n, size_level, alpha_d, data_level = law.values.tolist()

    # For each run, say which of the two limits holds its loss up.
    size_limit, data_limit = law.limits(law.values, logs.sizes, logs.tokens)
    fitted = law.log_losses(law.values, logs.sizes, logs.tokens)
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
        "n_c": bounded_exp(law.mean_size + size_level / alpha_n),
        "alpha_d": alpha_d,
        "d_c": bounded_exp(law.mean_tokens + data_level / alpha_d),
        "r2": r_squared(logs.losses, fitted),
        "intervals": {"alpha_n": law.intervals[0], "alpha_d": law.intervals[2]},
        "limits": runs,
        "largest": predict_largest(points, is_determined, lambda smaller: _FittedLaw(Logs.of(smaller)).loss),
    }
