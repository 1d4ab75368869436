import itertools
import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codexlab import CodexlabError, pass_at_k
from codexlab.eval.pass_at_k import bootstrap_interval


def test_known_values():
    counts = [1, 3, 1, 0, 0, 3, 3, 0]
    assert pass_at_k(8, 3, 3) == pytest.approx(0.821, abs=5e-4)
    assert statistics.fmean(pass_at_k(8, c, 1) for c in counts) == pytest.approx(0.172, abs=5e-4)
    assert statistics.fmean(pass_at_k(8, c, 3) for c in counts) == pytest.approx(0.402, abs=5e-4)
    assert pass_at_k(100_000, 1, 50_000) == 0.5


@given(passed=st.lists(st.booleans(), min_size=1, max_size=9), data=st.data())
def test_it_is_the_share_of_subsets_with_a_pass(passed, data):
    k = data.draw(st.integers(1, len(passed)))
    expected = statistics.fmean(map(any, itertools.combinations(passed, k)))
    assert pass_at_k(len(passed), sum(passed), k) == pytest.approx(expected)


def test_it_is_unbiased():
    mean = sum(math.comb(8, c) * 0.3**c * 0.7 ** (8 - c) * pass_at_k(8, c, 3) for c in range(9))
    assert mean == pytest.approx(1 - 0.7**3)


def test_k_above_n_is_refused():
    with pytest.raises(CodexlabError, match="k <= n"):
        pass_at_k(5, 1, 10)


def test_intervals_cover_the_truth_about_95_times_in_100():
    generator = np.random.default_rng(0)
    intervals = [bootstrap_interval(generator.binomial(4, generator.beta(1, 3, 164)) / 4) for _ in range(200)]
    assert 0.9 <= statistics.fmean(low <= 0.25 <= high for low, high in intervals) <= 0.99


def test_a_score_of_zero_is_not_certain():
    assert bootstrap_interval([0.0] * 10) == pytest.approx((0, 0.3085), abs=1e-4)
