"""The pass rate by the number of steps in a chain, and the factor by which each step divides it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.eval.pass_at_k import estimate, percentile_interval, resampled_sums
from codexlab.io.jsonl import Row

_WIDEST_LOG_FACTOR = 30.0


def chain_figures(rates_by_length: Mapping[int, Sequence[float]]) -> Row:
    """From each chain's pass rate. Chains are resampled within their length."""
    by_length = dict(sorted(rates_by_length.items()))
    lengths, chains = np.array(list(by_length)), np.array([len(rates) for rates in by_length.values()])
    passes = np.array([[sum(rates) for rates in by_length.values()]])
    factor, fit, notes = float(_factors(lengths, chains, passes)[0]), None, []
    if len(lengths) < 2 or not 0 < factor < math.inf:
        notes.append("No factor can be fitted, since samples pass at no length, or only at the shortest or longest.")
    else:
        resampled = np.stack([resampled_sums(rates, seed=length) for length, rates in by_length.items()], axis=1)
        factors = _factors(lengths, chains, resampled[resampled.any(axis=1)])
        decay = factor ** -(lengths - lengths[0])
        fit = {
            "value": factor,
            "interval": [each if each < math.inf else None for each in percentile_interval(factors)],
            "rates": (decay * passes.sum() / (chains @ decay)).tolist(),
        }
    points = [{"steps": length, "problems": len(rates), **estimate(rates)} for length, rates in by_length.items()]
    return {"points": points, "factor": fit, "notes": notes}


def _factors(lengths: NDArray[np.int64], chains: NDArray[np.int64], passes: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row of passes, the Poisson regression on the length, which unlike a line through logarithms counts the
    lengths that nothing passes. It makes the mean length of a pass what was seen, and bisection finds it."""
    seen = passes @ lengths / np.maximum(passes.sum(axis=1), np.finfo(float).tiny)
    log_factors, step = np.zeros(len(passes)), _WIDEST_LOG_FACTOR
    while (step := step / 2) > 1e-12:
        expected = chains * np.exp(-np.outer(log_factors, lengths - lengths[0]))
        log_factors += np.where(expected @ lengths / expected.sum(axis=1) > seen, step, -step)
    finite = np.where(passes[:, :-1].any(axis=1), np.exp(log_factors), 0.0)
    return np.where(passes[:, 1:].any(axis=1), finite, np.inf)
