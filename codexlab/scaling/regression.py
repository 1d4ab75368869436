"""Least squares on log losses, with intervals that allow for runs which are repeated with other seeds."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.scaling.points import Point, flatten, group_into_cells

Floats = NDArray[np.float64]
BAND_POINTS = 25  # along a curve that is drawn with its interval
_LARGEST_EXPONENT = 700  # exp() of much more overflows a float
_POOLING_LEVEL = 0.25  # Bancroft's significance level for pooling two variances


@dataclasses.dataclass(frozen=True)
class Logs:
    """The logarithms of each run's size, tokens and loss, in the order of the cells."""

    sizes: Floats
    tokens: Floats
    losses: Floats
    cells: NDArray[np.intp]  # the index of each run's cell, which the repeats of one size and budget share

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Logs":
        cells = group_into_cells(points)
        rows = [(point.parameters, point.tokens or 1, point.loss) for point in flatten(cells)]
        sizes, tokens, losses = np.log(rows).T
        cell_indices = np.repeat(np.arange(len(cells)), [len(cell) for cell in cells])
        return cls(sizes, tokens, losses, cell_indices)

    def __getitem__(self, rows: Any) -> "Logs":
        return Logs(self.sizes[rows], self.tokens[rows], self.losses[rows], self.cells[rows])


def scaled_covariance(jacobian: Floats, residuals: Floats, cells: NDArray[np.intp]) -> Floats:
    """Return the fitted values' covariance times Student's t squared: the roots of its diagonal are 95% half-widths.

    The seeds of one size share whatever that size has of its own, such as its shape or its learning rate. So repeats
    count as independent runs only if their means lie as near the law as the scatter between seeds would have them.
    """
    from scipy import stats

    fitted_values = jacobian.shape[1]
    _, cells, runs_per_cell = np.unique(cells, return_inverse=True, return_counts=True)
    cell_means = np.bincount(cells, residuals) / runs_per_cell

    # Split the sum of squares in two: how far the cells' means miss the law, and how far seeds scatter in a cell.
    misfit = float(runs_per_cell @ cell_means**2)
    misfit_freedom = len(runs_per_cell) - fitted_values
    scatter = float(np.sum((residuals - cell_means[cells]) ** 2))
    scatter_freedom = len(cells) - len(runs_per_cell)

    # Pool the two only if an F-test finds the misfit no larger than the scatter explains.
    squares, freedom = misfit, misfit_freedom
    if scatter_freedom:
        threshold = stats.f.isf(_POOLING_LEVEL, misfit_freedom, scatter_freedom)
        if misfit / misfit_freedom <= threshold * scatter / scatter_freedom:
            squares, freedom = misfit + scatter, misfit_freedom + scatter_freedom

    # The tiny ridge gives a value that the runs do not determine a very wide interval.
    information = jacobian.T @ jacobian + 1e-18 * np.eye(fitted_values)
    inverse = np.linalg.pinv(information, rcond=0, hermitian=True)
    student_t = stats.t.ppf(0.975, freedom)
    return np.asarray(np.abs(student_t**2 * squares / freedom) * inverse)


def fit_curve(
    predict: Callable[[Floats], Floats], logs: Logs, starts: Sequence[Sequence[float]], bounds: Any
) -> tuple[Floats, list[list[float]]]:
    """Fit `predict` to the log losses from every start. Return the best values, and their intervals within `bounds`."""
    from scipy.optimize import least_squares

    def residuals(values: Floats) -> Floats:
        return predict(values) - logs.losses

    fits = [least_squares(residuals, start, bounds=bounds, gtol=1e-12) for start in starts]
    best = min(fits, key=lambda fit: fit.cost)
    covariance = scaled_covariance(best.jac, best.fun, logs.cells)
    half_widths = np.sqrt(np.abs(np.diag(covariance)))
    intervals = np.clip([best.x - half_widths, best.x + half_widths], *bounds)
    return best.x, intervals.T.tolist()


def r_squared(measured: Floats, fitted: Floats) -> float:
    unexplained = np.sum((measured - fitted) ** 2)
    total = np.sum((measured - measured.mean()) ** 2)
    return float(1 - unexplained / (total or 1))


def bounded_exp(exponent: float) -> float:
    return math.exp(min(exponent, _LARGEST_EXPONENT))
