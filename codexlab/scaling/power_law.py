"""Fitting L = (N / N_c) ** -alpha, and Kaplan et al.'s L(N, D), to held-out losses."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.io.errors import require
from codexlab.io.jsonl import Row

_LARGEST_EXPONENT = 700  # of a float, about
Floats = NDArray[np.float64]


@dataclasses.dataclass(frozen=True, order=True)
class Point:
    parameters: float
    tokens: float  # 0 if not known
    loss: float


def fit_power_law(points: Sequence[Point]) -> Row:
    """Least squares on the logarithms, at the largest token budget that has three sizes."""
    budgets = sorted({point.tokens for point in points})
    by_budget = {tokens: [point for point in sorted(points) if point.tokens == tokens] for tokens in budgets}
    ladders = {tokens: each for tokens, each in by_budget.items() if _sizes(each) >= 3}
    require(_sizes(points) >= 3, f"A fit needs at least three model sizes, and there are {_sizes(points)}.")
    chosen = ladders[max(ladders)] if ladders else sorted(points)
    sizes, _, losses = np.log([[each.parameters, each.tokens or 1, each.loss] for each in chosen]).T
    alpha, level = _line(sizes, losses)
    require(alpha > 1e-9, "The loss does not fall as the models grow, so there is no power law to fit.")
    smaller = sizes < sizes[-1]
    other_alpha, other_level = _line(sizes[smaller], losses[smaller])
    predicted = math.exp(other_level - other_alpha * sizes[-1])
    measured = math.exp(losses[~smaller].mean())

    def refit(rows: NDArray[np.intp]) -> list[float] | None:
        if len(set(sizes[rows])) < 2:
            return None
        alpha, level = _line(sizes[rows], losses[rows])
        return [alpha, level / max(alpha, 1e-9)]

    alphas, scales = _bootstrap(len(chosen), refit, 2000)
    return {
        "alpha": alpha,
        "n_c": _exp(level / alpha),
        "r2": _r2(losses, level - alpha * sizes),
        "intervals": {"alpha": alphas, "n_c": [_exp(each) for each in scales]},
        "sizes": _sizes(chosen),
        "span": chosen[-1].parameters / chosen[0].parameters,
        "tokens": (max(ladders) or None) if ladders else None,
        "largest": {
            "parameters": chosen[-1].parameters,
            "loss": measured,
            "predicted": predicted,
            "error": predicted / measured - 1,
        },
        "smallest_fitted_loss": math.exp(level - alpha * sizes[0]),
        "alpha_by_tokens": [
            {"tokens": tokens, "alpha": _line(*np.log([[each.parameters, each.loss] for each in ladder]).T)[0]}
            for tokens, ladder in ladders.items()
            if tokens
        ],
        "size_and_data": _fit_size_and_data(points) if len(ladders) > 1 and all(budgets) else None,
        "points": [dataclasses.asdict(point) | {"is_fitted": point in chosen} for point in sorted(points)],
    }


def _fit_size_and_data(points: Sequence[Point]) -> Row:
    """L = ((N_c / N) ** (alpha_n / alpha_d) + D_c / D) ** alpha_d."""
    from scipy.optimize import least_squares

    sizes, tokens, losses = np.log([dataclasses.astuple(point) for point in sorted(points)]).T
    middle = sizes.mean(), tokens.mean()

    # Each limit is a line through the middle of the data; N_c and D_c themselves are too far out to fit stably.
    def limits(values: Floats, rows: Any) -> tuple[Floats, Floats]:
        alpha_n, size_level, alpha_d, data_level = values
        return size_level - alpha_n * (sizes[rows] - middle[0]), data_level - alpha_d * (tokens[rows] - middle[1])

    def predict(values: Floats, rows: Any) -> Floats:
        by_size, by_data = limits(values, rows)
        return np.asarray(values[2] * np.logaddexp(by_size / values[2], by_data / values[2]))

    def solve(rows: Any, start: Sequence[float]) -> Any:
        bounds = ([1e-3, -np.inf, 1e-3, -np.inf], [3, np.inf, 3, np.inf])
        return least_squares(lambda values: predict(values, rows) - losses[rows], start, bounds=bounds)

    everything = slice(None)
    starts = ([alpha, losses.mean(), alpha, losses.mean()] for alpha in (0.03, 0.1, 0.3))
    best = min((solve(everything, start) for start in starts), key=lambda result: result.cost).x
    alpha_n, size_level, alpha_d, data_level = best.tolist()

    def refit(rows: NDArray[np.intp]) -> list[float] | None:
        is_determined = len(set(rows)) >= 4 and min(len(set(sizes[rows])), len(set(tokens[rows]))) >= 2
        return solve(rows, best).x[[0, 2]].tolist() if is_determined else None

    by_size, by_data = limits(best, everything)
    fitted = predict(best, everything)
    return {
        "alpha_n": alpha_n,
        "n_c": _exp(middle[0] + size_level / alpha_n),
        "alpha_d": alpha_d,
        "d_c": _exp(middle[1] + data_level / alpha_d),
        "r2": _r2(losses, fitted),
        "intervals": dict(zip(("alpha_n", "alpha_d"), _bootstrap(len(points), refit, 200), strict=True)),
        "limits": [
            {
                **dataclasses.asdict(point),
                "fitted": math.exp(fitted[index]),
                "with_unlimited_data": math.exp(by_size[index]),
                "limited_by": "data" if by_data[index] > by_size[index] else "size",
            }
            for index, point in enumerate(sorted(points))
        ],
    }


def _sizes(points: Sequence[Point]) -> int:
    return len({point.parameters for point in points})


def _line(sizes: Floats, losses: Floats) -> tuple[float, float]:
    slope, level = np.polyfit(sizes, losses, 1)
    return -float(slope), float(level)


def _r2(measured: Floats, fitted: Floats) -> float:
    return float(1 - np.sum((measured - fitted) ** 2) / np.sum((measured - measured.mean()) ** 2))


def _exp(exponent: float) -> float:
    return math.exp(min(exponent, _LARGEST_EXPONENT))


def _bootstrap(count: int, refit: Callable[[NDArray[np.intp]], list[float] | None], times: int) -> list[list[float]]:
    """The middle 95% of each fitted value, over runs drawn with replacement."""
    draws = np.random.default_rng(0).integers(count, size=(times, count))
    fits = [fit for rows in draws if (fit := refit(rows)) is not None]
    return list(np.percentile(fits, [2.5, 97.5], axis=0).T.tolist())
