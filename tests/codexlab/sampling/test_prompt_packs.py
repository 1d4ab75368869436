import gc
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from codexlab import SamplingConfig
from codexlab.sampling.decoder import Branch
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.prompt_packs import in_groups, pack_prompts
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.sampling.shared_prefix import SharedPrefixDecoder

PROMPTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=8)


@given(PROMPTS)
def test_a_pack_holds_every_prompt_and_each_start_once(prompts):
    pack = pack_prompts(prompts)
    starts = set()
    for ids, places, last_place in zip(prompts, pack.places, pack.last_places, strict=True):
        assert tuple(pack.ids[places[: len(ids)]]) == ids
        assert last_place == places[len(ids) - 1]
        starts |= {ids[:end] for end in range(1, len(ids) + 1)}
    assert len(pack.ids) == len(starts)
    assert list(pack.places[pack.first_prompts, pack.positions]) == list(range(len(starts)))


def test_groups_keep_the_order_and_a_long_prompt_stands_alone():
    prompts = [(1,) * length for length in [5, 6, 3000, 7, *[2] * 40]]
    groups = list(in_groups(prompts))
    assert list(itertools.chain.from_iterable(groups)) == prompts
    assert list(map(len, groups)) == [2, 1, 32, 9]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neo", "gemma2", "gpt_oss"])
@torch.inference_mode()
def test_packed_prompts_give_the_models_own_logits_then_and_a_step_later(tiny_model, codec, architecture):
    model = tiny_model(architecture, codec).eval()
    long = tuple(range(1, 40))
    prompts = [long, long[:20], (*long[:9], 5, 6), (7,), long]
    decoder = SharedPrefixDecoder(model, 8, KVCache(100, 4), packs_prompts=True)
    prefixes = list(decoder.prefill_all(prompts))
    branches, next_logits = decoder.step([Branch(prefix, (3,)) for prefix in prefixes])

    assert prefixes[1].state.tolist() == prefixes[0].state[:20].tolist()
    assert [branch.prefix.ids for branch in branches] == prompts
    for branch, logits in zip(branches, next_logits, strict=True):
        own = model(input_ids=torch.tensor([(*branch.prefix.ids, 3)])).logits[0]
        torch.testing.assert_close(branch.prefix.logits[0], own[-2], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(logits, own[-1], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_kv_cache_is_freed_without_a_garbage_collection(tiny_model, codec):
    sampler = Sampler(tiny_model("llama", codec), codec, SamplingConfig(max_new_tokens=3))
    requests = [Request(name, f"def {name}():", (), range(2)) for name in "abc"]
    gc.collect()
    gc.disable()
    try:
        before = sum(type(thing) is KVCache for thing in gc.get_objects())
        assert len(list(sampler.complete(requests))) == 3
        assert sum(type(thing) is KVCache for thing in gc.get_objects()) == before
    finally:
        gc.enable()
