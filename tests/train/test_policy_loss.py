"""The policy gradient over prefix trees, against the plain way: one sample at a time, through the model's own code."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from codexlab.models.kernels import head_loss, matmul, tree_attention
from codexlab.train.rl import layout
from codexlab.train.rl.groups import advantages
from codexlab.train.rl.layout import Episode
from codexlab.train.rl.loss import PolicyLoss, why_trees_cannot_be_read

CPU = torch.device("cpu")
TEMPERATURE = 0.7


def token_logprobs(model, ids, count):
    logits = model(input_ids=torch.tensor([ids[:-1]])).logits[0, -count:]
    return (logits / TEMPERATURE).log_softmax(-1)[range(count), ids[-count:]]


def two_groups(model, error=0.0):
    """Samples that fork at many places, repeat one another and end inside one another."""
    generator = random.Random(0)
    episodes = []
    for prompt in [tuple(range(10, 23)), (10, 11, 40, 41)]:
        for _ in range(8):
            sample = tuple(generator.choices([5, 6], k=generator.randint(2, 9)))
            ids = prompt + sample
            with torch.no_grad():  # the first token stands for one that token healing forced
                logprobs = token_logprobs(model, ids, len(sample) - 1) + error
            episodes.append(Episode(ids, tuple(logprobs.tolist()), generator.uniform(-1, 1)))
    return episodes


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}


def plain_gradients(model, episodes):
    losses = [
        -episode.advantage * token_logprobs(model, episode.ids, len(episode.logprobs)).sum() for episode in episodes
    ]
    return gradients(model, sum(losses))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setitem(tree_attention.QUERIES_PER_BLOCK, "cpu", 7)
    monkeypatch.setitem(head_loss.LOGITS_AT_ONCE, "cpu", 9000)


@pytest.mark.parametrize(
    "architecture", ["llama", "gpt2", "gpt_neo", "cohere", "mistral", "gemma2", "gpt_oss", "bloom"]
)
def test_the_gradient_is_that_of_the_plain_way(tiny_model, codec, architecture):
    has_trees = architecture != "bloom"
    model = tiny_model(architecture, codec, initializer_range=0.1)
    episodes = two_groups(model)
    expected = plain_gradients(model, episodes)

    assert (why_trees_cannot_be_read(model, 100) is None) == has_trees
    batch = layout.as_trees(episodes, CPU) if has_trees else layout.as_rows(episodes, CPU)
    loss, gap = PolicyLoss(model, TEMPERATURE)(*batch)
    assert gap < 1e-3
    torch.testing.assert_close(gradients(model, loss), expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("way", ["through the head", "oneDNN", "checkpointed", "split"])
def test_every_way_of_computing_gives_that_gradient_and_has_no_dropout(tiny_model, codec, monkeypatch, way):
    model = tiny_model("gpt2", codec, initializer_range=0.1, resid_pdrop=0.5, embd_pdrop=0.5, attn_pdrop=0.5)
    episodes = two_groups(model)
    expected = plain_gradients(model, episodes)

    forward_passes = []
    model.transformer.h[0].mlp.register_forward_pre_hook(lambda *_: forward_passes.append(1))
    if way == "oneDNN":
        monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", 1)
    if way == "checkpointed":
        (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    if way == "through the head":
        monkeypatch.setattr("codexlab.train.target_head._passes_logits_on", lambda model: False)
    policy_loss = PolicyLoss(model, TEMPERATURE).train()
    parts = layout.microbatches_of_trees([episodes[:8], episodes[8:]], 25 if way == "split" else 999, CPU)
    assert (len(parts) > 2) == (way == "split")

    model.zero_grad()
    forward_passes.clear()
    for part in parts:
        policy_loss(*layout.as_trees(part, CPU))[0].backward()
    found = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)
    assert len(forward_passes) == len(parts) * (2 if way == "checkpointed" else 1)


@pytest.mark.parametrize(("error", "weight"), [(0.25, torch.e**-0.25), (-3, 2)])
def test_a_sampler_that_is_off_is_logged_and_corrected_up_to_a_cap(tiny_model, codec, error, weight):
    model = tiny_model("llama", codec, initializer_range=0.1)
    episodes = two_groups(model, error)
    expected = {name: weight * gradient for name, gradient in plain_gradients(model, episodes).items()}

    policy_loss = PolicyLoss(model, TEMPERATURE)
    terms = policy_loss(*layout.as_trees(episodes, CPU))
    torch.testing.assert_close(gradients(model, terms.sum()), expected, atol=2e-4, rtol=1e-3)
    tokens = sum(len(episode.logprobs) for episode in episodes)
    assert policy_loss.metrics(terms.tolist(), tokens)["logprob_gap"] == pytest.approx(abs(error), abs=1e-4)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=9), st.integers(8, 40))
def test_each_distinct_prefix_is_read_once_and_every_token_is_a_target(samples, max_tokens):
    episodes = [Episode((7, 8, *sample), (0.0,) * len(sample), 1.0) for sample in samples]
    prefixes = set()
    for episode in episodes:
        prefixes.update(episode.ids[:end] for end in range(1, len(episode.ids)))

    batch = layout.as_trees(episodes, CPU)
    assert batch.input_ids.numel() == layout.tree_tokens(episodes) == len(prefixes)
    assert batch.samples.sum() == batch.advantages.sum() == sum(map(len, samples))

    parts = layout.microbatches_of_trees([episodes], max_tokens, CPU)
    assert sorted(episode for part in parts for episode in part) == sorted(episodes)
    assert max(map(layout.tree_tokens, parts)) <= max_tokens


@pytest.mark.parametrize(
    ("kind", "passing", "failing"), [("mean", 0.75, -0.25), ("grpo", 1.5, -0.5), ("maxrl", 3.0, -1.0)]
)
def test_advantages(kind, passing, failing):
    assert advantages([0, 1, 0, 0], kind) == pytest.approx([failing, passing, failing, failing], rel=1e-3)
    assert advantages([0, 0], kind) == advantages([1, 1], kind) == [0, 0]
