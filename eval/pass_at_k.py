"""The paper's unbiased estimator of pass@k, and 95% confidence intervals for means over problems."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codexlab.io.errors import require
from codexlab.io.jsonl import Row

_RESAMPLES = 10_000
_RESAMPLES_PER_BATCH = 200
_TAIL = 0.025  # the probability on each side of a 95% interval


def pass_at_k(n: int, c: int, k: int) -> float:
    """Return the chance that k of a problem's n samples, picked without replacement, include one of the c that pass.

    This is 1 - C(n - c, k) / C(n, k), computed in exact integers up to the last division.
    """
    require(0 <= c <= n and 1 <= k <= n, f"pass@k needs 0 <= c <= n and 1 <= k <= n, not n={n}, c={c}, k={k}.")
    subsets = math.comb(n, k)
    subsets_with_no_pass = math.comb(n - c, k)
    return (subsets - subsets_with_no_pass) / subsets


def usual_ks(n: int) -> list[int]:
    """Return 1, 2, 5, 10, 20, 50 and so on, ending with n."""
    ks = []
    scale = 1
    while scale < n:
        ks += [scale, 2 * scale, 5 * scale]
        scale *= 10
    return [k for k in ks if k < n] + [n]


def usable_ks(wanted: Sequence[int], fewest: int) -> list[int]:
    """Return the wanted ks, or else the usual ks, up to `fewest`: the fewest samples that any problem has."""
    if not wanted:
        return usual_ks(fewest)
    usable = sorted({k for k in wanted if 1 <= k <= fewest})
    require(usable, f"k must list a number from 1 to {fewest}, the fewest samples of any problem.")
    return usable


def estimate(values: Sequence[float], lowest: float = 0.0) -> Row:
    """Return the mean of per-problem values, each from `lowest` to 1, with its interval."""
    return {"value": statistics.fmean(values), "interval": list(bootstrap_interval(values, lowest))}


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Row:
    """Return the mean of `after - before` over the same problems, with its interval."""
    # Rounded, so that two ways of computing one number do not count as a difference. Adding 0.0 turns -0.0 into 0.0.
    differences = [round(new - old, 12) + 0.0 for old, new in zip(before, after, strict=True)]
    return estimate(differences, lowest=-1)


def share_of_samples(count: int, total: int) -> Row:
    """Return count / total with its Clopper-Pearson interval, for samples of a few fixed prompts."""
    from scipy.stats import binomtest

    low, high = binomtest(count, total).proportion_ci()
    return {"value": count / total, "interval": [float(low), float(high)]}


def bootstrap_interval(values: Sequence[float], lowest: float = 0.0) -> tuple[float, float]:
    """Return a 95% interval for the mean of per-problem values, each from `lowest` to 1, by resampling the problems."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1:
        # Resampling equal values would claim certainty. Allow for the largest share of problems with another value
        # that could have gone unseen (Clopper-Pearson).
        unseen_share = 1 - _TAIL ** (1 / len(values))
        value = float(distinct[0])
        return value - unseen_share * (value - lowest), value + unseen_share * (1 - value)
    resampled_means = resampled_sums(distinct, counts) / len(values)
    return percentile_interval(resampled_means)


def resampled_sums(values: ArrayLike, counts: ArrayLike | None = None, seed: int = 0) -> NDArray[np.float64]:
    """Return the sum of `values` over the first axis in each bootstrap resample.

    `counts` says how many problems have each value. By default each value belongs to one problem.
    """
    values = np.asarray(values, np.float64)
    counts = np.ones(len(values), np.int64) if counts is None else np.asarray(counts)
    total = int(counts.sum())
    generator = np.random.default_rng(seed)
    sums = []
    for _ in range(_RESAMPLES // _RESAMPLES_PER_BATCH):
        times_drawn = generator.multinomial(total, counts / total, _RESAMPLES_PER_BATCH)  # [resample, value]
        sums.append(np.tensordot(times_drawn, values, 1))
    return np.concatenate(sums)


def percentile_interval(resampled: ArrayLike) -> tuple[float, float]:
    """Return the bounds of the middle 95% of the resampled values."""
    ordered = np.sort(resampled)  # not np.quantile, which interpolates, and so cannot take infinite values
    tail_size = int(_TAIL * len(ordered))
    return float(ordered[tail_size]), float(ordered[-1 - tail_size])
