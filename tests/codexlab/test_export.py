"""GGUF files, loaded by a real llama.cpp server."""

import json

import pytest
import torch
import urllib3
from llama_server import serving_file
from tokenizers import Regex, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import codexlab
from codexlab.models.loading import save_model
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import with_sentinels
from codexlab.tokenizer.loading import load_tokenizer

CODE = "def f(self):\n        if x == 1234:\n\t\treturn 'it'  # é\n\n            return value"
EXACT = "-t 1 -np 1 -c 512 -fa off -ctk f32 -ctv f32"
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
GROUPED = {"intermediate_size": 64, "num_key_value_heads": 2}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def post(url, **body):
    return urllib3.request("POST", url, json=body).json()


def split_by(pattern, folder):
    backend = load_tokenizer(folder).backend_tokenizer
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|endoftext|>")


@pytest.fixture
def tokenizers(code_tokenizer, text_tokenizer, sentencepiece_tokenizer, tmp_path):
    return {
        "bytes": lambda: load_tokenizer(code_tokenizer),
        "qwen": lambda: split_by(QWEN, code_tokenizer),
        "extended": lambda: load_tokenizer(codexlab.extend_tokenizer(text_tokenizer, tmp_path / "extended").out),
        "sentencepiece": lambda: load_tokenizer(sentencepiece_tokenizer),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "tokenizer", "options"),
    [
        ("gpt2", "extended", {}),
        ("llama", "sentencepiece", {"attention_bias": True}),
        ("llama", "bytes", {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 32}}),
        ("qwen2", "qwen", GROUPED | {"tie_word_embeddings": True, "vocab_size": 640}),
        ("qwen3", "qwen", GROUPED | {"head_dim": 16}),
    ],
)
def test_the_server_has_our_tokens_and_our_greedy_text(
    llama_cpp, tiny_model, tokenizers, tmp_path, family, tokenizer, options
):
    codec = Codec(tokenizers[tokenizer]())
    model = tiny_model(family, codec, **options)
    with torch.no_grad():
        for bias in (each for name, each in model.named_parameters() if name.endswith("bias")):
            bias.normal_(std=0.3)
        # Lone high bytes are not text, and the server refuses to send them.
        is_text = [text and text.isascii() for text in codec.token_bytes]
        model.lm_head.weight[[token for token, wanted in enumerate(is_text) if not wanted]] *= 0.01
        model.lm_head.weight[len(is_text) :] = 0
    save_model(model, codec, tmp_path / "model")
    codec = Codec(load_tokenizer(tmp_path / "model"))
    out = codexlab.export_model(tmp_path / "model", tmp_path / "gguf").out
    ids = [*codec.bos, *codec.encode(CODE)]
    expected = model.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0, len(ids) :].tolist()
    with serving_file(out / "model.gguf", EXACT) as url:
        assert post(f"{url}/tokenize", content=CODE, add_special=True)["tokens"] == ids
        assert (
            post(f"{url}/completion", prompt=CODE, n_predict=16, temperature=0, return_tokens=True)["tokens"]
            == expected
        )


@pytest.mark.parametrize("weights", ["bf16", "q8_0"])
def test_a_smaller_file_loads_with_the_chat_template(llama_cpp, chat_model, chat_codec, tmp_path, weights):
    whole, small = (codexlab.export_model(chat_model, tmp_path / each, weights=each) for each in ("f32", weights))
    assert small.counts["bytes"] < 0.6 * whole.counts["bytes"]
    with serving_file(small.out / "model.gguf", EXACT) as url:
        prompt = post(f"{url}/apply-template", messages=[{"role": "user", "content": "Add."}])["prompt"]
        assert tuple(post(f"{url}/tokenize", content=prompt)["tokens"]) == ChatTemplate(chat_codec).prompt("Add.")


def test_the_modelfile_has_the_templates_text_and_its_stops(tiny_model, chat_codec, tmp_path):
    codec = with_sentinels(chat_codec)
    save_model(tiny_model("llama", codec), codec, tmp_path / "model")
    lines = (codexlab.export_model(tmp_path / "model", tmp_path / "gguf").out / "Modelfile").read_text().splitlines()
    assert lines[0] == "FROM ./model.gguf" and 'PARAMETER stop "<|im_end|>"' in lines
    for text in ("<|im_start|>system\n", "<|im_end|>\n<|im_start|>assistant\n", "<|fim_suffix|>"):
        assert "{{ " + json.dumps(text) + " }}" in lines[1]


def test_what_llama_cpp_would_run_wrongly_is_refused_by_name(cli, tiny_model, codec, code_tokenizer, tmp_path):
    refused = {
        "A bloom model cannot be exported": (tiny_model("bloom", codec), codec),
        "with its sliding_window": (tiny_model("mistral", codec), codec),
        "splits text otherwise": (tiny_model("llama", codec), Codec(split_by(r"\d", code_tokenizer))),
    }
    for number, (message, (model, own_codec)) in enumerate(refused.items()):
        save_model(model, own_codec, tmp_path / str(number))
        status, _, error = cli("export", tmp_path / str(number), "--to", "gguf", "--out", tmp_path / "gguf")
        assert status == 2 and message in error and not (tmp_path / "gguf").exists()
