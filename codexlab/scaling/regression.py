"""Least squares on log losses, with intervals that take repeated runs for what they are."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.scaling.points import Point, repeats

Floats = NDArray[np.float64]
_LARGEST_EXPONENT = 700  # of a float, about
_POOLING_LEVEL = 0.25  # Bancroft's


@dataclasses.dataclass(frozen=True)
class Logs:
    """The logarithms of each run, and the number of its size and budget."""

    sizes: Floats
    tokens: Floats
    losses: Floats
    cells: NDArray[np.intp]

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Logs":
        cells = repeats(points)
        sizes, tokens, losses = np.log([(p.parameters, p.tokens or 1, p.loss) for cell in cells for p in cell]).T
        return cls(sizes, tokens, losses, np.repeat(np.arange(len(cells)), list(map(len, cells))))

    def __getitem__(self, rows: Any) -> "Logs":
        return Logs(self.sizes[rows], self.tokens[rows], self.losses[rows], self.cells[rows])


def spread(jacobian: Floats, residuals: Floats, cells: NDArray[np.intp]) -> Floats:
    """The fitted values' covariance times Student's t squared: the roots of its diagonal are 95% half-widths.

    Seeds of one size share whatever that size has of its own, such as its shape or its rate. So repeats count as
    independent runs only if their means lie as near the law as the scatter between seeds would have them.
    """
    from scipy import stats

    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.bincount(cells, residuals) / counts
    misfit, misfit_freedom = float(counts @ means**2), len(counts) - jacobian.shape[1]
    scatter, scatter_freedom = float(np.sum((residuals - means[cells]) ** 2)), len(cells) - len(counts)
    squares, freedom = misfit, misfit_freedom
    if scatter_freedom:
        threshold = stats.f.isf(_POOLING_LEVEL, misfit_freedom, scatter_freedom)
        if misfit / misfit_freedom <= threshold * scatter / scatter_freedom:
            squares, freedom = misfit + scatter, misfit_freedom + scatter_freedom
    information = jacobian.T @ jacobian + 1e-18 * np.eye(jacobian.shape[1])  # so that the undetermined is very wide
    inverse = np.linalg.pinv(information, rcond=0, hermitian=True)
    return np.asarray(np.abs(stats.t.ppf(0.975, freedom) ** 2 * squares / freedom) * inverse)


def fit_curve(
    predict: Callable[[Floats], Floats], logs: Logs, starts: Sequence[Sequence[float]], bounds: Any
) -> tuple[Floats, list[list[float]]]:
    """The best values from any start, and their intervals, which end at the bounds."""
    from scipy.optimize import least_squares

    fits = (least_squares(lambda x: predict(x) - logs.losses, start, bounds=bounds, gtol=1e-12) for start in starts)
    best = min(fits, key=lambda fit: fit.cost)
    half_widths = np.sqrt(np.abs(np.diag(spread(best.jac, best.fun, logs.cells))))
    return best.x, np.clip([best.x - half_widths, best.x + half_widths], *bounds).T.tolist()


def r_squared(measured: Floats, fitted: Floats) -> float:
    return float(1 - np.sum((measured - fitted) ** 2) / (np.sum((measured - measured.mean()) ** 2) or 1))


def bounded_exp(exponent: float) -> float:
    return math.exp(min(exponent, _LARGEST_EXPONENT))
