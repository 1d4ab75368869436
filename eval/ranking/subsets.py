"""The chance that a ranker's pick passes, over all subsets of k of a problem's samples. Ties break at random."""

import collections
import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

_NEGLIGIBLE = 1e-17  # a probability below the rounding error
_DEVIATIONS = 9  # what lies this many standard deviations from the mean is negligible


def chance_by_score(scores: Sequence[float], passed: Sequence[bool], k: int) -> float:
    """Return the chance that the sample with the highest score among k passes."""
    verdicts_by_score = collections.defaultdict(list)
    for score, verdict in zip(scores, passed, strict=True):
        verdicts_by_score[score].append(verdict)
    chance = 0.0
    all_subsets = math.comb(len(scores), k)
    remaining = len(scores)  # the samples with this score or a lower one
    for score in sorted(verdicts_by_score, reverse=True):
        tied = verdicts_by_score[score]
        subsets_with_this_best = math.comb(remaining, k) - math.comb(remaining - len(tied), k)
        chance += subsets_with_this_best * sum(tied) / (all_subsets * len(tied))
        remaining -= len(tied)
    return chance


def chance_by_vote(answers: Sequence[Hashable | None], passed: Sequence[bool], k: int) -> float:
    """Return the chance that a sample with the commonest answer among k passes.

    A sample with no answer is picked only if none of the k has one. The votes are counted in each subset: counting
    them over all samples would let the ranker see more than k.
    """
    # A cluster is the verdicts of the samples that give one answer.
    clusters = collections.defaultdict(list)
    for answer, verdict in zip(answers, passed, strict=True):
        clusters[answer].append(verdict)
    unanswered = clusters.pop(None, [])

    chance = 0.0
    if unanswered:
        chance = math.comb(len(unanswered), k) * sum(unanswered) / (math.comb(len(answers), k) * len(unanswered))
    if any(any(cluster) for cluster in clusters.values()):
        clusters_by_size = collections.Counter(map(len, clusters.values()))
        win_chances = _chance_to_win(clusters_by_size, len(unanswered), k)
        chance += sum(win_chances[len(cluster)] * sum(cluster) / len(cluster) for cluster in clusters.values())
    return min(max(chance, 0.0), 1.0)


def _chance_to_win(clusters_by_size: dict[int, int], num_unanswered: int, k: int) -> dict[int, float]:
    """Return, for each size of cluster, the chance that a given cluster of that size wins the vote among k samples.

    Trying every subset would take too long, so the sum over subsets is computed in three steps:

    1. Take each sample with probability k/n. Given that k are taken, that is a random subset, and the clusters'
       numbers of votes are independent binomials. Write each as a polynomial in z, where z**m stands for m votes.
    2. A cluster wins with m votes if no other has more. That chance is the coefficient of z**k in a product of
       truncated polynomials, and is found from the product's values at the roots of unity.
    3. Winning a tie with t others has probability 1/(t+1), the integral of y**t from 0 to 1. So each tying term is
       multiplied by y, and Gauss-Legendre quadrature integrates over y.

    Terms are left out only where they are below the rounding error.
    """
    sizes, counts = np.array(sorted(clusters_by_size.items())).T
    n = num_unanswered + int(sizes @ counts)
    p = k / n
    pmf = _binomial_pmf(sizes[:, None], p, sizes[-1])  # [size, votes]
    cdf = pmf.cumsum(axis=1)
    roots, root_weights = _roots_and_weights(n, k, num_unanswered)

    fewer_votes = pmf[:, :1] * np.ones_like(roots)  # [size, root]: the polynomial's terms below `votes`
    wins = np.zeros(len(sizes))
    for votes in range(1, min(k, sizes[-1]) + 1):
        equal_votes = pmf[:, votes, None] * roots**votes  # [size, root]: its term for exactly `votes`
        can_tie = pmf[:, votes] > _NEGLIGIBLE * cdf[:, votes]  # [size]
        if can_tie.any() and np.prod(cdf[:, votes] ** counts) > _NEGLIGIBLE:
            # The clusters that cannot reach this many votes give a factor that does not depend on y.
            losers = np.prod(fewer_votes[~can_tie] ** counts[~can_tie, None], axis=0) * root_weights

            # The degree in y is the number of clusters that can tie, which decides how many nodes are needed.
            expected_ties = counts[can_tie] @ (pmf[can_tie, votes] / cdf[can_tie, votes])
            plausible_ties = expected_ties + _DEVIATIONS * (math.sqrt(expected_ties) + 2)
            most_ties = min(k // votes, counts[can_tie].sum(), plausible_ties)
            num_nodes = min(int(most_ties) // 2 + 1, int(3 * math.sqrt(most_ties)) + 4)
            nodes, node_weights = _gauss_legendre(num_nodes)

            tying = equal_votes[can_tie, None]  # [size, 1, root]
            rivals = _product_of_others(fewer_votes[can_tie, None] + nodes[:, None] * tying, counts[can_tie])
            wins[can_tie] += ((tying * rivals) @ losers).real @ node_weights
        fewer_votes = fewer_votes + equal_votes
    return dict(zip(sizes.tolist(), wins.tolist(), strict=True))


def _roots_and_weights(n: int, k: int, num_unanswered: int) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    """Return roots of unity, and the weights that turn a polynomial's values there into its coefficient of z**k.

    The weights also multiply in the unanswered samples' polynomial, and divide by the chance that k samples are taken.
    """
    p = k / n
    # Fewer than n + 1 roots add in coefficients that are many deviations from k, and so next to nothing.
    num_roots = min(n + 1, int(_DEVIATIONS * math.sqrt(k * (1 - p))) + 24) | 1  # made odd
    roots = np.exp(2j * np.pi * np.arange(num_roots // 2 + 1) / num_roots)
    weights = (1 - p + p * roots) ** num_unanswered * roots**-k / num_roots / _binomial_pmf(n, p, k)[k]
    weights[1:] *= 2  # each of these roots also stands for its conjugate
    return roots, weights


def _binomial_pmf(trials: int | NDArray[np.int64], p: float, most_successes: int) -> NDArray[np.float64]:
    from scipy.stats import binom

    return np.asarray(binom.pmf(np.arange(most_successes + 1), trials, p))


@functools.cache
def _gauss_legendre(num_nodes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the nodes and weights for integrating from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(num_nodes)
    return (nodes + 1) / 2, weights / 2


def _product_of_others(factors: NDArray[np.complex128], counts: NDArray[np.int64]) -> NDArray[np.complex128]:
    """Return for each row i the product of all `factors[j] ** counts[j]`, with one `factors[i]` left out.

    A factor may be 0, so this multiplies the rows before and the rows after, and never divides.
    """
    products: NDArray[np.complex128] = factors ** (counts[:, None, None] - 1)
    full_powers = products * factors
    products[1:] *= np.cumprod(full_powers[:-1], axis=0)
    products[:-1] *= np.cumprod(full_powers[:0:-1], axis=0)[::-1]
    return products
