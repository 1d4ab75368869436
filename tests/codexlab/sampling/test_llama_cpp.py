"""A real server on loopback, serving a model that is also sampled in this process."""

import copy
import os
import shutil
import socket
import subprocess

import gguf
import pytest
import urllib3

import codexlab
from codexlab.models.loading import save_model
from codexlab.tokenizer.chat import PLAIN_TEMPLATE
from codexlab.tokenizer.codec import Codec


def write_gguf(model, codec, path):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    bpe = codec.specification()["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_types([3 if token == codec.eos else 1 for token in range(len(bpe["vocab"]))])
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(codec.eos)
    writer.add_eos_token_id(codec.eos)
    writer.add_chat_template(codec.tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def served(tiny_model, codec, tmp_path_factory):
    if not shutil.which("llama-server"):
        assert not os.environ.get("CODEXLAB_REQUIRE_LLAMA_SERVER"), "llama-server is not on PATH"
        pytest.skip("llama-server is not on PATH")
    codec = Codec(copy.deepcopy(codec.tokenizer))
    codec.tokenizer.chat_template = PLAIN_TEMPLATE
    folder, model = tmp_path_factory.mktemp("served"), tiny_model("llama", codec)
    # Lone high bytes are not text, and the server refuses to send them.
    model.lm_head.weight.data[[token for token, text in enumerate(codec.token_bytes) if not text.isascii()]] = 0
    model.lm_head.weight.data *= 4
    save_model(model, codec, folder / "model")
    write_gguf(model, codec, folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --offline -t 1 -np 2 -c 1024 -fa off -ctk f32 -ctv f32 --top-k 1"
    with subprocess.Popen(["llama-server", "-m", folder / "model.gguf", *options.split()]) as server:
        try:
            patience = urllib3.Retry(150, backoff_factor=0.05, backoff_max=0.2, status_forcelist=[503])
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=patience)
            yield folder / "model", f"http://127.0.0.1:{port}"
        finally:
            server.kill()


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
