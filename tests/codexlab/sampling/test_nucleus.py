import collections
import random

import pytest
import torch
from transformers import TopPLogitsWarper

from codexlab.models.kernels.softmax_sums import log_normalisers
from codexlab.sampling.nucleus import draw

pytestmark = pytest.mark.usefixtures("any_compiler")  # without one, the code is a GPU's


def draws(logits, count, temperature, top_p):
    generators = [random.Random(seed) for seed in range(count)]
    return collections.Counter(draw(logits[None], [0] * count, generators, temperature, top_p).tolist())


def test_each_row_draws_what_it_would_alone():
    padded = 3 * torch.randn(25, 50_016, generator=torch.Generator().manual_seed(0))
    logits, rows = padded[:, :50_000], [0, 0, 9, 10, 24, 24]
    alone = [draw(logits[row, None], [0], [random.Random(seed)], 0.8, 0.95)[0] for seed, row in enumerate(rows)]
    assert draw(logits, rows, [*map(random.Random, range(6))], 0.8, 0.95).tolist() == alone
    torch.testing.assert_close(log_normalisers(logits), logits.logsumexp(dim=-1))


def test_no_hidden_top_k_narrows_the_nucleus():
    assert len(draws(torch.zeros(300), 8000, 1.0, 0.95)) in (285, 286)


@pytest.mark.parametrize(("temperature", "top_p"), [(0.8, 0.95), (1.5, 0.5), (1.0, 1.0), (0.5, 0.01)])
@pytest.mark.parametrize("spacing", [7, 25, 300])  # the likely tokens share one block, or a few, or have one each
def test_draws_follow_the_nucleus_distribution(temperature, top_p, spacing):
    logits = torch.full((28 * spacing,), -torch.inf)
    logits[::spacing] = torch.randn(28, generator=torch.Generator().manual_seed(0))
    expected = 6000 * TopPLogitsWarper(top_p)(None, logits[None] / temperature)[0].softmax(dim=0)
    counts = draws(logits, 6000, temperature, top_p)
    support = (expected > 0).nonzero().flatten().tolist()
    assert set(counts) == set(support)
    chi_square = sum((counts[token] - expected[token]) ** 2 / expected[token] for token in support)
    assert chi_square < len(support) + 4 * (2 * len(support)) ** 0.5


def test_a_tiny_temperature_draws_the_likeliest_token():
    logits = 50 + torch.randn(1000, generator=torch.Generator().manual_seed(0))
    assert set(draws(logits, 50, 1e-6, 0.95)) == {int(logits.argmax())}


def test_nothing_is_sorted(operations):
    with operations() as seen:
        draws(torch.randn(1000, generator=torch.Generator().manual_seed(0)), 200, 0.8, 0.5)
    assert "_softmax" in seen.names and not {"sort", "topk"} & set(seen.names)
