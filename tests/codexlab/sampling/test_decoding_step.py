"""What makes a step fast on a GPU, as far as a CPU can show it."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from codexlab import CodexlabError, SamplingConfig
from codexlab.models.kernels.graphs import CudaGraphs
from codexlab.models.loading import save_model
from codexlab.sampling import layout
from codexlab.sampling.decoder import Branch, PlainDecoder
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.nucleus import draw
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler, load_for_inference
from codexlab.sampling.shared_prefix import SharedPrefixDecoder


def as_on_a_gpu(decoder):
    decoder._tile_sizes, decoder._buckets = layout.TileSizes(64, 16, 4), layout.ShapeBuckets()
    return decoder


def started(decoder, prompts, each):
    prefixes = [decoder.prefill(tuple(range(1, 4 + number % 40))) for number in range(prompts)]
    return [Branch(prefix, (token,)) for prefix in prefixes for token in range(each)]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neo"])
@torch.inference_mode()
def test_a_step_takes_as_many_operations_for_164_prompts_as_for_one(tiny_model, codec, operations, architecture):
    model, counts = tiny_model(architecture, codec), []
    for prompts in (1, 32, 164):
        decoder = SharedPrefixDecoder(model, 1000, KVCache(10**5, 10))
        decoder._cache._grow(10**4)
        branches = started(decoder, prompts, 4)
        with operations() as seen:
            assert len(decoder.step(branches)[1]) == 4 * prompts
        counts.append(len(seen.names))
    assert max(counts) - min(counts) <= 4, counts  # a reshape may or may not have to copy


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox", "gpt_neo", "gemma2"])
@torch.inference_mode()
def test_a_step_and_a_draw_with_no_nucleus_read_nothing_back_from_the_device(tiny_model, codec, architecture):
    decoder = SharedPrefixDecoder(tiny_model(architecture, codec).to("meta", torch.bfloat16), 64, KVCache(1000, 10))
    _, logits = decoder.step(started(decoder, 3, 5))  # tensors on `meta` have no values to read
    tokens = draw(logits.float(), range(15), [*map(random.Random, range(15))], 0.8, 1)
    assert tokens.is_meta and tokens.shape == (15,)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neo"])
@torch.no_grad()
def test_a_recorded_step_can_be_replayed_on_other_inputs(tiny_model, codec, architecture, monkeypatch):
    """As a CUDA graph does, a trace keeps the operations and nothing of what Python decided."""
    model, recorded, replays = tiny_model(architecture, codec).double(), {}, []

    def run(self, shape, step, inputs):
        replays.append(shape in recorded)
        if shape not in recorded:
            recorded[shape] = make_fx(lambda packed: step(packed))(inputs)
        return recorded[shape](inputs)

    monkeypatch.setattr(CudaGraphs, "run", run)
    monkeypatch.setattr(CudaGraphs, "clear", lambda self: recorded.clear())
    decoder, choice = as_on_a_gpu(SharedPrefixDecoder(model, 16, KVCache(10**4, 20))), random.Random(0)
    decoder._cache._grow(2000)
    branches = started(decoder, 3, 3)
    for _ in range(12):
        stepped, logits = decoder.step(branches)
        for branch, row in list(zip(stepped, logits, strict=True))[::4]:
            expected = model(torch.tensor([branch.prefix.ids + branch.tokens])).logits[0, -1]
            torch.testing.assert_close(row, expected, atol=1e-4, rtol=0)
        parents = choice.choices(stepped, k=choice.randint(6, 16))
        branches = [Branch(each.prefix, (*each.tokens, choice.randrange(600)), each.state) for each in parents]
    assert replays.count(True) >= 6


@torch.inference_mode()
def test_a_long_run_needs_few_shapes(tiny_model, codec):
    decoder = as_on_a_gpu(SharedPrefixDecoder(tiny_model("llama", codec), 512, KVCache(10**6, 300)))
    decoder._tile_sizes, branches, shapes, choice = (
        layout.TILE_SIZES["gpu"],
        started(decoder, 5, 100),
        set(),
        random.Random(0),
    )
    while branches and len(branches[0].tokens) < 300:
        placed = decoder._cache.append_slots(branches, 512)
        arrays = layout.build_step_arrays(placed, decoder._cache.block_table, decoder._tile_sizes)
        shapes.add(decoder._buckets.round_up(tuple(array.shape for array in arrays)))
        branches = [Branch(each.prefix, (*each.tokens, 0), each.state) for each in placed if choice.random() > 0.012]
    assert len(shapes) <= 12


@given(st.integers(0, 10**6), st.integers(1, 80), st.integers(1, 12), st.integers(1, 8), st.booleans())
def test_the_cache_keeps_every_sequence_within_its_budget(seed, budget, longest, most, takes_turns):
    cache, choice, names, stored = KVCache(budget, longest), random.Random(seed), itertools.count(), {}
    branches, in_flight, forks = [Branch(None, (next(names),)) for _ in range(5)], [], 20
    while branches or in_flight:
        placed = cache.append_slots(branches, most, in_flight) if branches else []
        assert (0 if in_flight else 1) <= len(placed) <= most
        for branch in placed:
            slots = cache.block_table[branch.state, : len(branch.tokens)]
            stored[slots[-1]] = branch.tokens[-1]
            assert [stored[slot] for slot in slots] == [*branch.tokens]
        assert np.count_nonzero(np.unique(cache.block_table)) <= max(budget, longest)

        branches = [branch for branch in branches if branch not in placed]
        drawn, in_flight = (in_flight, placed) if takes_turns else (placed, [])
        for parent in (branch for branch in drawn if len(branch.tokens) < longest):
            children = choice.choice([0, 1, 1, 1, 2 if (forks := forks - 1) > 0 else 1])
            branches += [Branch(None, (*parent.tokens, next(names)), parent.state) for _ in range(children)]


@torch.inference_mode()
def test_the_cache_grows_with_what_is_drawn_and_not_with_the_limit(tiny_model, codec):
    decoder = SharedPrefixDecoder(tiny_model("llama", codec), 100, KVCache(10**7, 10**5))
    branches = started(decoder, 1, 100)
    for _ in range(5):
        branches = [Branch(each.prefix, (*each.tokens, 0), each.state) for each in decoder.step(branches)[0]]
    assert 500 < decoder._cache.layers[0][0].shape[1] <= 1100


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt_neox", "llama", "gpt_neo"])
@torch.inference_mode()
def test_bf16_is_no_further_from_fp32_than_transformers_is(tiny_model, codec, architecture, tmp_path):
    exact = tiny_model(architecture, codec, initializer_range=0.4).bfloat16()
    save_model(exact, codec, tmp_path)
    model, usual, exact = load_for_inference(tmp_path, "bf16"), copy.deepcopy(exact), exact.float()
    ids = torch.randint(600, (16, 30), generator=torch.Generator().manual_seed(0)).to(model.device)
    expected = exact.to(model.device)(ids).logits[:, 10:].log_softmax(dim=-1)

    def divergence(decoder):
        branches, rows = [Branch(decoder.prefill(tuple(row[:10])), ()) for row in ids.tolist()], []
        for column in ids[:, 10:].T.tolist():
            branches = [
                Branch(b.prefix, (*b.tokens, token), b.state) for b, token in zip(branches, column, strict=True)
            ]
            rows.append(decoder.step(branches)[1].float().log_softmax(dim=-1))
        return (expected.exp() * (expected - torch.stack(rows, dim=1))).sum(dim=-1).mean()

    ours = divergence(SharedPrefixDecoder(model, 16, KVCache(10**4, 30)))
    assert ours <= 1.1 * divergence(PlainDecoder(usual.to(model.device)))


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_model_that_gives_nan_is_an_error(tiny_model, codec, temperature, any_compiler):
    model = tiny_model("llama", codec)
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(CodexlabError, match="not finite"):
        list(Sampler(model, codec, SamplingConfig(temperature=temperature)).complete([Request("t", "x", (), range(3))]))
