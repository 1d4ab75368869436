"""The paper's unbiased estimator, and intervals for a mean over problems."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codexlab.io.errors import require
from codexlab.io.jsonl import Row

_RESAMPLES = 10_000
_AT_ONCE = 200
_TAIL = 0.025


def pass_at_k(n: int, c: int, k: int) -> float:
    """The chance that k of a problem's n samples, picked without replacement, include one of the c that pass."""
    require(0 <= c <= n and 1 <= k <= n, f"pass@k needs 0 <= c <= n and 1 <= k <= n, not n={n}, c={c}, k={k}.")
    choices = math.comb(n, k)
    return (choices - math.comb(n - c, k)) / choices


def bootstrap_interval(values: Sequence[float], lowest: float = 0.0) -> tuple[float, float]:
    """A 95% interval for the mean of per-problem values, each from `lowest` to 1, by resampling the problems."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1:
        # Resampling equal values would claim certainty. This is the largest share of other problems that could
        # have gone unseen (Clopper-Pearson).
        unseen = 1 - _TAIL ** (1 / len(values))
        value = float(distinct[0])
        return value - unseen * (value - lowest), value + unseen * (1 - value)
    return percentile_interval(resampled_sums(distinct, counts) / len(values))


def resampled_sums(values: ArrayLike, counts: ArrayLike | None = None, seed: int = 0) -> NDArray[np.float64]:
    """The sum over the first axis in each bootstrap resample. `counts` says how many problems have each value."""
    values = np.asarray(values, np.float64)
    counts = np.ones(len(values), np.int64) if counts is None else np.asarray(counts)
    generator = np.random.default_rng(seed)
    total = int(counts.sum())
    batches = (generator.multinomial(total, counts / total, _AT_ONCE) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.concatenate([np.tensordot(batch, values, 1) for batch in batches])


def percentile_interval(resampled: ArrayLike) -> tuple[float, float]:
    ordered = np.sort(resampled)  # not np.quantile, which interpolates, and so cannot take infinite values
    beyond = int(_TAIL * len(ordered))
    return float(ordered[beyond]), float(ordered[-1 - beyond])


def estimate(values: Sequence[float], lowest: float = 0.0) -> Row:
    """The mean of per-problem values, with its interval."""
    return {"value": statistics.fmean(values), "interval": list(bootstrap_interval(values, lowest))}


def share_of_samples(count: int, total: int) -> Row:
    """With Clopper and Pearson's interval, for samples of a few fixed prompts."""
    from scipy.stats import binomtest

    return {"value": count / total, "interval": [float(each) for each in binomtest(count, total).proportion_ci()]}


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Row:
    # Rounded, so that two ways of computing one number do not count as a difference.
    return estimate([round(new - old, 12) + 0.0 for old, new in zip(before, after, strict=True)], lowest=-1)


def usual_ks(n: int) -> list[int]:
    """1, 2, 5, 10 and so on, ending with n."""
    return [k for power in range(len(str(n))) for first in (1, 2, 5) if (k := first * 10**power) < n] + [n]


def usable_ks(wanted: Sequence[int], fewest: int) -> list[int]:
    usable = sorted({k for k in wanted if 1 <= k <= fewest}) if wanted else usual_ks(fewest)
    require(usable, f"k must list a number from 1 to {fewest}, the fewest samples of any problem.")
    return usable
