"""A real server on loopback, serving a model that is also sampled in this process."""

import copy

import pytest
from llama_server import serving

import codexlab
from codexlab.models.loading import save_model
from codexlab.tokenizer.chat import PLAIN_TEMPLATE
from codexlab.tokenizer.codec import Codec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(llama_cpp, tiny_model, codec, tmp_path_factory):
    codec = Codec(copy.deepcopy(codec.tokenizer))
    codec.tokenizer.chat_template = PLAIN_TEMPLATE
    folder, model = tmp_path_factory.mktemp("served"), tiny_model("llama", codec)
    # Lone high bytes are not text, and the server refuses to send them.
    model.lm_head.weight.data[[token for token, text in enumerate(codec.token_bytes) if not text.isascii()]] = 0
    model.lm_head.weight.data *= 4
    save_model(model, codec, folder / "model")
    with serving(model, codec, "-t 1 -np 2 -c 1024 -fa off -ctk f32 -ctv f32 --top-k 1") as url:
        yield folder / "model", url


@pytest.fixture
def sample(served, read_rows, tmp_path):
    def run(name, problems="humaneval", limit=4, **settings):
        config = codexlab.SamplingConfig(**{"server": served[1], "max_new_tokens": 12, "concurrency": 2} | settings)
        result = codexlab.sample(served[0], tmp_path / name, config, problems=problems, limit=limit)
        assert result.counts["sampling"].get("prompts") != "text"
        return read_rows(result.out / "samples.jsonl")

    return run


def test_greedy_samples_and_their_logprobs_equal_the_local_samplers(sample):
    local, remote = sample("a", n=2, temperature=0, stops=(), server=None), sample("b", n=2, temperature=0, stops=())
    for ours, theirs in zip(local, remote, strict=True):
        assert theirs == pytest.approx(ours, abs=0.01)
    stops = (local[0]["completion"][6:8], "\ndef")
    local, remote = (
        sample(str(n), n=1, temperature=0, stops=stops, **each) for n, each in enumerate([{"server": None}, {}])
    )
    assert [row["completion"] for row in remote] == [row["completion"] for row in local]
    assert remote[0]["finish_reason"] == "stop"


def test_greedy_chat_replies_equal_the_local_samplers(sample):
    local, remote = (
        sample(name, n=1, temperature=0, chat=True, limit=1, **each)
        for name, each in [("a", {"server": None}), ("b", {})]
    )
    assert remote[0] == pytest.approx(local[0], abs=0.01)


def test_a_seed_repeats_and_the_servers_top_k_is_not_applied(sample):
    first, again = ([row["completion"] for row in sample(name, limit=1, n=12)] for name in "ab")
    assert first == again and len(set(first)) > 6


def test_samples_that_share_a_request_differ(sample):
    rows = sample("a", limit=1, n=12, samples_per_request=2)
    assert len(rows) == 12 and len({row["completion"] for row in rows}) > 6
    assert all(row["sum_logprob"] < 0 for row in rows)


def test_a_prompt_beyond_the_context_is_reported(sample, write_rows, humaneval):
    long = humaneval[23].to_row() | {"prompt": "x = 1\n" * 400 + humaneval[23].prompt}
    assert [row["finish_reason"] for row in sample("a", write_rows("p.jsonl", [long]), n=1)] == ["prompt_too_long"]
