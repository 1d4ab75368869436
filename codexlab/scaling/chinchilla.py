"""L = E + A / N ** alpha + B / D ** beta, by Huber loss on the logarithms (Hoffmann et al. 2022).

As Besiroglu et al. (2024) showed, the loss must be summed and the optimiser left to converge.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from codexlab.eval.pass_at_k import percentile_interval
from codexlab.io.jsonl import Row
from codexlab.scaling.extrapolation import predict_largest
from codexlab.scaling.points import Point, count_sizes, flatten, group_by_tokens, group_into_cells
from codexlab.scaling.regression import BAND_POINTS, Floats, Logs, bounded_exp, r_squared

HUBER_DELTA = 1e-3
RESAMPLES = 400
_MOST_CURVES = 8
EXPONENT_BOUNDS = (0.001, 3.0)
# The optimiser's values are E, log A, log B, alpha and beta, for data that is centred as `_Fitter` does.
_BOUNDS = [(0, None), (-40, 40), (-40, 40), EXPONENT_BOUNDS, EXPONENT_BOUNDS]
_FITTED_VALUES = len(_BOUNDS)


def is_determined(points: Sequence[Point]) -> bool:
    """Return whether the points have more cells than the law has values, over three sizes and three budgets."""
    has_enough_cells = len(group_into_cells(points)) > _FITTED_VALUES
    return has_enough_cells and count_sizes(points) >= 3 and len(group_by_tokens(points)) >= 3


@dataclasses.dataclass(frozen=True)
class Law:
    e: float
    log_a: float
    log_b: float
    alpha: float
    beta: float

    def loss(self, parameters: float, tokens: float) -> float:
        size_term = bounded_exp(self.log_a - self.alpha * math.log(parameters))
        data_term = bounded_exp(self.log_b - self.beta * math.log(tokens))
        return self.e + (size_term + data_term)

    def constants(self) -> dict[str, float]:
        return {
            "e": self.e,
            "a": bounded_exp(self.log_a),
            "b": bounded_exp(self.log_b),
            "alpha": self.alpha,
            "beta": self.beta,
            "size_exponent": self.beta / (self.alpha + self.beta),  # the best size grows as compute to this power
        }

    def optimum(self, compute: float) -> dict[str, float]:
        """Return the size and tokens with the lowest loss among those for which 6 N D is `compute`."""
        log_product = math.log(compute / 6)
        balance = math.log(self.alpha / self.beta) + self.log_a - self.log_b
        log_size = (balance + self.beta * log_product) / (self.alpha + self.beta)
        log_size = min(max(log_size, 0), log_product)  # at least one parameter and one token
        parameters = math.exp(log_size)
        tokens = math.exp(log_product - log_size)
        return {"parameters": parameters, "tokens": tokens, "loss": self.loss(parameters, tokens)}


def fit_chinchilla(points: Sequence[Point], computes: Sequence[float] = ()) -> Row:
    """Fit the law with bootstrap intervals, and give the best size and tokens for each of `computes`."""
    logs = Logs.of(points)
    fitter = _Fitter(logs)
    best = fitter.solve(_starting_values())
    law = fitter.to_law(best)
    resampled_laws = [fitter.to_law(fitter.solve([best], rows)) for rows in _bootstrap_rows(logs)]

    if not computes:
        largest = max(point.compute for point in points)
        computes = (largest, 10 * largest, 100 * largest)
    compute_optimal = []
    for compute in computes:
        intervals = _intervals([resampled.optimum(compute) for resampled in resampled_laws])
        compute_optimal.append({"compute": compute, **law.optimum(compute), "intervals": intervals})

    fitted = np.log([law.loss(point.parameters, point.tokens) for point in flatten(group_into_cells(points))])
    return {
        **law.constants(),
        "r2": r_squared(logs.losses, fitted),
        "intervals": _intervals([resampled.constants() for resampled in resampled_laws]),
        "compute_optimal": compute_optimal,
        "largest": predict_largest(points, is_determined, lambda smaller: _best_law(smaller).loss),
        "frontier": _frontier(points, law, resampled_laws),
        "curves": _curves(points, law, resampled_laws),
    }


def _best_law(points: Sequence[Point]) -> Law:
    fitter = _Fitter(Logs.of(points))
    return fitter.to_law(fitter.solve(_starting_values()))


def _frontier(points: Sequence[Point], law: Law, resampled_laws: Sequence[Law]) -> list[Row]:
    """Return the lowest loss that the law allows, over the runs' range of compute."""
    computes = [point.compute for point in points]
    frontier = []
    for compute in np.geomspace(min(computes), max(computes), BAND_POINTS).tolist():
        interval = percentile_interval([resampled.optimum(compute)["loss"] for resampled in resampled_laws])
        frontier.append({"compute": compute, "loss": law.optimum(compute)["loss"], "interval": list(interval)})
    return frontier


def _curves(points: Sequence[Point], law: Law, resampled_laws: Sequence[Law]) -> list[Row]:
    """Return the law's loss against tokens for a few of the sizes, counting down from the largest."""
    sizes = sorted({point.parameters for point in points}, reverse=True)
    curves = []
    for size in sorted(sizes[:: math.ceil(len(sizes) / _MOST_CURVES)]):
        budgets = [point.tokens for point in points if point.parameters == size]
        band = []
        for tokens in np.geomspace(min(budgets), max(budgets), BAND_POINTS).tolist():
            interval = percentile_interval([resampled.loss(size, tokens) for resampled in resampled_laws])
            band.append({"tokens": tokens, "loss": law.loss(size, tokens), "interval": list(interval)})
        curves.append({"parameters": size, "band": band})
    return curves


class _Fitter:
    """Fits the law to logarithms that are centred on their means, where A and B do not swing with the exponents."""

    def __init__(self, logs: Logs) -> None:
        self._mean_size = logs.sizes.mean()
        self._mean_tokens = logs.tokens.mean()
        self._mean_loss = logs.losses.mean()
        self._centred = Logs(
            logs.sizes - self._mean_size, logs.tokens - self._mean_tokens, logs.losses - self._mean_loss, logs.cells
        )

    def solve(self, starts: Sequence[Sequence[float]], rows: object = slice(None)) -> list[float]:
        """Minimise the loss on these rows from every start, and return the best values."""
        from scipy.optimize import minimize

        logs = self._centred[rows]
        options = {"ftol": 1e-12, "gtol": 1e-9, "maxiter": 2000, "maxls": 60}
        fits = [
            minimize(_huber_loss, start, args=(logs,), method="L-BFGS-B", jac=True, bounds=_BOUNDS, options=options)
            for start in starts
        ]
        best = min(fits, key=lambda fit: fit.fun)
        return list(best.x.tolist())

    def to_law(self, values: Sequence[float]) -> Law:
        """Undo the centring."""
        e, log_a, log_b, alpha, beta = values
        return Law(
            e=e * math.exp(self._mean_loss),
            log_a=self._mean_loss + log_a + alpha * self._mean_size,
            log_b=self._mean_loss + log_b + beta * self._mean_tokens,
            alpha=alpha,
            beta=beta,
        )


def _starting_values() -> list[list[float]]:
    """Return a grid of starts, each of which divides the loss in the middle of the data among the three terms."""
    e_shares = (0.1, 0.5, 0.9)
    size_shares = (0.2, 0.8)  # of what E leaves
    exponents = (0.1, 0.4, 1)
    starts = []
    for e, size_share, alpha, beta in itertools.product(e_shares, size_shares, exponents, exponents):
        log_a = math.log((1 - e) * size_share)
        log_b = math.log((1 - e) * (1 - size_share))
        starts.append([e, log_a, log_b, alpha, beta])
    return starts


def _huber_loss(values: Floats, logs: Logs) -> tuple[float, Floats]:
    """Return the loss and its gradient, divided by delta so that the optimiser's tolerances mean what they say."""
    e, log_a, log_b, alpha, beta = values
    size_term = np.exp(np.minimum(log_a - alpha * logs.sizes, 300))
    data_term = np.exp(np.minimum(log_b - beta * logs.tokens, 300))
    predicted = e + size_term + data_term + 1e-100
    residuals = np.log(predicted) - logs.losses
    slopes = np.clip(residuals / HUBER_DELTA, -1, 1)  # the loss's derivative by each residual
    loss = float(slopes @ (residuals - HUBER_DELTA / 2 * slopes))

    # The chain rule, for each run.
    d_predicted = slopes / predicted
    d_log_a = size_term * d_predicted
    d_log_b = data_term * d_predicted
    gradient = [d_predicted.sum(), d_log_a.sum(), d_log_b.sum(), -d_log_a @ logs.sizes, -d_log_b @ logs.tokens]
    return loss, np.array(gradient)


def _bootstrap_rows(logs: Logs) -> list[object]:
    """Return the rows of each resample.

    Cells are drawn with replacement, each with all its seeds: drawing the seeds too would count their noise twice.
    """
    generator = np.random.default_rng(0)
    rows_by_cell = [np.flatnonzero(logs.cells == cell) for cell in range(logs.cells.max() + 1)]
    resamples: list[object] = []
    while len(resamples) < RESAMPLES:
        cells = generator.integers(len(rows_by_cell), size=len(rows_by_cell))
        rows = np.concatenate([rows_by_cell[cell] for cell in cells])
        # A draw that cannot be fitted is drawn again.
        sizes, budgets = set(logs.sizes[rows]), set(logs.tokens[rows])
        if len(sizes) >= 3 and len(budgets) >= 3 and len(set(cells)) >= _FITTED_VALUES:
            resamples.append(rows)
    return resamples


def _intervals(resamples: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    """Return the 95% interval of each quantity over the resamples."""
    intervals = {}
    for name in resamples[0]:
        values = [resample[name] for resample in resamples]
        intervals[name] = list(percentile_interval(values))
    return intervals
