import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from codexlab.data_pipeline.corpus.scan import KEY
from codexlab.data_pipeline.corpus.split import hold_out


@given(
    sizes=st.lists(st.integers(1, 10**5), min_size=2, max_size=30),
    fraction=st.sampled_from([0.02, 0.1, 0.5]),
    seed=st.integers(0, 99),
)
def test_neither_split_is_empty_and_the_order_of_the_files_plays_no_part(sizes, fraction, seed):
    keys = np.zeros(len(sizes), KEY)
    keys["digest"] = np.random.default_rng(seed).integers(0, 2**64, (len(sizes), 2), np.uint64)
    keys["bytes"] = sizes
    is_kept = np.ones(len(sizes), bool)
    is_held, _ = hold_out(keys, is_kept, fraction)
    assert 0 < is_held.sum() < len(sizes)
    assert hold_out(keys[::-1], is_kept, fraction)[0][::-1].tolist() == is_held.tolist()
    assert not hold_out(keys, is_kept, 0)[0].any()
