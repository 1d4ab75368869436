"""L = E + A / N ** alpha + B / D ** beta, by Huber loss on the logarithms (Hoffmann et al. 2022).

As Besiroglu et al. (2024) showed, the loss must be summed and the optimiser left to converge.
"""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence

import numpy as np

from codexlab.eval.pass_at_k import percentile_interval
from codexlab.io.jsonl import Row
from codexlab.scaling.points import Point, by_tokens, count_sizes, repeats
from codexlab.scaling.regression import Floats, Logs, bounded_exp, r_squared

HUBER_DELTA = 1e-3
RESAMPLES = 400
EXPONENTS = (0.001, 3.0)
_BOUNDS = [(0, None), (-40, 40), (-40, 40), EXPONENTS, EXPONENTS]
_NAMES = ("e", "a", "b", "alpha", "beta")
# As shares of the loss in the middle of the data: E, and the size's term of the rest. Then the two exponents.
_STARTS = [
    [e, math.log((1 - e) * size), math.log((1 - e) * (1 - size)), alpha, beta]
    for e, size, alpha, beta in itertools.product((0.1, 0.5, 0.9), (0.2, 0.8), (0.1, 0.4, 1), (0.1, 0.4, 1))
]


def is_determined(points: Sequence[Point]) -> bool:
    return len(repeats(points)) > len(_NAMES) and min(count_sizes(points), len(by_tokens(points))) >= 3


@dataclasses.dataclass(frozen=True)
class Law:
    e: float
    log_a: float
    log_b: float
    alpha: float
    beta: float

    def loss(self, parameters: float, tokens: float) -> float:
        terms = (self.log_a - self.alpha * math.log(parameters), self.log_b - self.beta * math.log(tokens))
        return self.e + sum(map(bounded_exp, terms))

    def figures(self) -> dict[str, float]:
        values = (self.e, bounded_exp(self.log_a), bounded_exp(self.log_b), self.alpha, self.beta)
        return dict(zip(_NAMES, values, strict=True)) | {"size_exponent": self.beta / (self.alpha + self.beta)}

    def optimum(self, compute: float) -> dict[str, float]:
        """The lowest loss where 6 N D is this."""
        product = math.log(compute / 6)
        balance = math.log(self.alpha / self.beta) + self.log_a - self.log_b
        size = (balance + self.beta * product) / (self.alpha + self.beta)
        size = min(max(size, 0), product)  # at least one parameter and one token
        parameters = math.exp(size)
        tokens = math.exp(product - size)
        return {"parameters": parameters, "tokens": tokens, "loss": self.loss(parameters, tokens)}


class _Fitter:
    """Works around the middle of the data, where the constants do not swing with the exponents."""

    def __init__(self, logs: Logs) -> None:
        self._middle = logs.sizes.mean(), logs.tokens.mean(), logs.losses.mean()
        size, tokens, loss = self._middle
        self._logs = Logs(logs.sizes - size, logs.tokens - tokens, logs.losses - loss, logs.cells)

    def solve(self, starts: Sequence[Sequence[float]], rows: object = slice(None)) -> list[float]:
        from scipy.optimize import minimize

        options = {"ftol": 1e-12, "gtol": 1e-9, "maxiter": 2000, "maxls": 60}
        fits = (
            minimize(_huber, start, (self._logs[rows],), "L-BFGS-B", jac=True, bounds=_BOUNDS, options=options)
            for start in starts
        )
        return list(min(fits, key=lambda fit: fit.fun).x.tolist())

    def law(self, values: Sequence[float]) -> Law:
        e, a, b, alpha, beta = values
        size, tokens, loss = self._middle
        return Law(e * math.exp(loss), loss + a + alpha * size, loss + b + beta * tokens, alpha, beta)


def _huber(values: Floats, logs: Logs) -> tuple[float, Floats]:
    """With its gradient, and divided by delta so that the optimiser's tolerances mean what they say."""
    e, a, b, alpha, beta = values
    by_size = np.exp(np.minimum(a - alpha * logs.sizes, 300))
    by_data = np.exp(np.minimum(b - beta * logs.tokens, 300))
    predicted = e + by_size + by_data + 1e-100
    residuals = np.log(predicted) - logs.losses
    slopes = np.clip(residuals / HUBER_DELTA, -1, 1)
    weights = slopes / predicted
    by_size *= weights
    by_data *= weights
    gradient = [weights.sum(), by_size.sum(), by_data.sum(), -by_size @ logs.sizes, -by_data @ logs.tokens]
    return float(slopes @ (residuals - HUBER_DELTA / 2 * slopes)), np.array(gradient)


def fit_chinchilla(points: Sequence[Point], computes: Sequence[float] = ()) -> Row:
    logs = Logs.of(points)
    fitter = _Fitter(logs)
    best = fitter.solve(_STARTS)
    law = fitter.law(best)
    resampled = [fitter.law(fitter.solve([best], rows)) for rows in _resamples(logs)]
    most = max(point.compute for point in points)
    fitted = np.log([law.loss(point.parameters, point.tokens) for cell in repeats(points) for point in cell])
    return {
        **law.figures(),
        "r2": r_squared(logs.losses, fitted),
        "intervals": _middle([each.figures() for each in resampled]),
        "compute_optimal": [
            {"compute": c, **law.optimum(c), "intervals": _middle([each.optimum(c) for each in resampled])}
            for c in computes or (most, 10 * most, 100 * most)
        ],
        "largest": _predict_largest(points),
    }


def _resamples(logs: Logs) -> list[object]:
    """Sizes and budgets are drawn with replacement, each with all its seeds: drawing those too would count them twice.

    A draw that cannot be fitted is redrawn.
    """
    generator = np.random.default_rng(0)
    cells = [np.flatnonzero(logs.cells == cell) for cell in range(logs.cells.max() + 1)]
    draws: list[object] = []
    while len(draws) < RESAMPLES:
        chosen = generator.integers(len(cells), size=len(cells))
        rows = np.concatenate([cells[cell] for cell in chosen])
        if min(len(set(logs.sizes[rows])), len(set(logs.tokens[rows]))) >= 3 and len(set(chosen)) >= len(_NAMES):
            draws.append(rows)
    return draws


def _middle(resampled: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    return {key: list(percentile_interval([each[key] for each in resampled])) for key in resampled[0]}


def _predict_largest(points: Sequence[Point]) -> Row | None:
    """The law is fitted again without the largest size, or as many sizes as make a twentieth of the runs."""
    cells = repeats(points)
    cut = cells[-math.ceil(len(cells) / 20)][0].parameters
    smaller = [point for point in points if point.parameters < cut]
    if not is_determined(smaller):
        return None
    fitter = _Fitter(Logs.of(smaller))
    law = fitter.law(fitter.solve(_STARTS))
    runs = []
    for cell in (cell for cell in cells if cell[0].parameters >= cut):
        loss = statistics.geometric_mean(point.loss for point in cell)
        predicted = law.loss(cell[0].parameters, cell[0].tokens)
        runs.append(dataclasses.asdict(cell[0]) | {"loss": loss, "predicted": predicted, "error": predicted / loss - 1})
    return {"runs": runs, "mean_absolute_error": statistics.fmean(abs(run["error"]) for run in runs)}
