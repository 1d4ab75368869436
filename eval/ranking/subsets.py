"""The chance that a ranker's pick passes, over every way of taking k of a problem's samples. Ties go by lot."""

import collections
import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

_NEGLIGIBLE = 1e-17
_DEVIATIONS = 9


def chance_by_score(scores: Sequence[float], passed: Sequence[bool], k: int) -> float:
    """The pick has the highest score of the k."""
    ties = collections.defaultdict(list)
    for score, verdict in zip(scores, passed, strict=True):
        ties[score].append(verdict)
    chance = 0.0
    left = len(scores)
    subsets = math.comb(len(scores), k)
    for score in sorted(ties, reverse=True):
        tied = ties[score]
        topped_by_these = math.comb(left, k) - math.comb(left - len(tied), k)
        chance += topped_by_these * sum(tied) / (subsets * len(tied))
        left -= len(tied)
    return chance


def chance_by_vote(answers: Sequence[Hashable | None], passed: Sequence[bool], k: int) -> float:
    """The pick gives the commonest answer among the k. A sample with no answer is picked only if none has one.

    The votes are counted in each subset. Counting them over all samples would let the ranker see more than k.
    """
    camps = collections.defaultdict(list)
    for answer, verdict in zip(answers, passed, strict=True):
        camps[answer].append(verdict)
    silent = camps.pop(None, [])
    n = len(answers)
    chance = math.comb(len(silent), k) * sum(silent) / (math.comb(n, k) * len(silent)) if silent else 0.0
    if any(map(any, camps.values())):
        wins = _chance_to_win(collections.Counter(map(len, camps.values())), len(silent), k)
        chance += sum(wins[len(camp)] * sum(camp) / len(camp) for camp in camps.values())
    return min(max(chance, 0.0), 1.0)


def _chance_to_win(camps_by_size: dict[int, int], silent: int, k: int) -> dict[int, float]:
    """For one camp of each size.

    Taking each sample with probability k/n, given that k are taken, is a random subset, and makes the camps
    independent. A camp wins with m votes if no other has more, so the chance is a coefficient of a product of
    truncated binomial polynomials, found here from their values at the roots of unity. Winning a tie with t others has
    probability 1/(t+1), the integral of y**t from 0 to 1, which Gauss's rule gives. Terms are left out only
    where they are below the rounding error.
    """
    sizes, counts = np.array(sorted(camps_by_size.items())).T
    n = silent + int(sizes @ counts)
    share = k / n
    drawn = _binomial(sizes[:, None], share, sizes[-1])
    # Fewer points than n + 1 add in coefficients that are many deviations from k, and so next to nothing.
    points = min(n + 1, int(_DEVIATIONS * math.sqrt(k * (1 - share))) + 24) | 1
    turns = np.exp(2j * np.pi * np.arange(points // 2 + 1) / points)  # the others are their conjugates
    coefficient_k = (1 - share + share * turns) ** silent * turns**-k / points / _binomial(n, share, k)[k]
    coefficient_k[1:] *= 2
    fewer = drawn[:, :1] * np.ones_like(turns)
    at_most = drawn.cumsum(axis=1)
    wins = np.zeros(len(sizes))
    for votes in range(1, min(k, sizes[-1]) + 1):
        exactly = drawn[:, votes, None] * turns**votes
        can_tie = drawn[:, votes] > _NEGLIGIBLE * at_most[:, votes]
        if can_tie.any() and np.prod(at_most[:, votes] ** counts) > _NEGLIGIBLE:
            settled = np.prod(fewer[~can_tie] ** counts[~can_tie, None], axis=0) * coefficient_k
            ties = counts[can_tie] @ (drawn[can_tie, votes] / at_most[can_tie, votes])
            most_tied = min(k // votes, counts[can_tie].sum(), ties + _DEVIATIONS * (math.sqrt(ties) + 2))
            nodes = min(int(most_tied) // 2 + 1, int(3 * math.sqrt(most_tied)) + 4)
            places, weights = _gauss_rule(nodes)
            tying = exactly[can_tie, None]
            others = _product_of_others(fewer[can_tie, None] + places[:, None] * tying, counts[can_tie])
            wins[can_tie] += ((tying * others) @ settled).real @ weights
        fewer = fewer + exactly
    return dict(zip(sizes.tolist(), wins.tolist(), strict=True))


def _binomial(size: int | NDArray[np.int64], share: float, longest: int) -> NDArray[np.float64]:
    from scipy.stats import binom

    return np.asarray(binom.pmf(np.arange(longest + 1), size, share))


@functools.cache
def _gauss_rule(nodes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    places, weights = np.polynomial.legendre.leggauss(nodes)
    return (places + 1) / 2, weights / 2


def _product_of_others(factors: NDArray[np.complex128], counts: NDArray[np.int64]) -> NDArray[np.complex128]:
    """For each row, the product of all rows to their counts, less one of its own. A factor may be 0: no dividing."""
    others: NDArray[np.complex128] = factors ** (counts[:, None, None] - 1)
    whole = others * factors
    others[1:] *= np.cumprod(whole[:-1], axis=0)
    others[:-1] *= np.cumprod(whole[:0:-1], axis=0)[::-1]
    return others
