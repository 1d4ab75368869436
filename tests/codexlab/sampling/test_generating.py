import io
import json

import pytest

import codexlab
from codexlab.models.loading import save_model
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.tokenizer.infilling import with_sentinels

PROMPT = "def add(a, b):\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_pieces_add_up_to_the_sample(tiny_model, codec, seed):
    sampler = Sampler(tiny_model("llama", codec), codec, codexlab.SamplingConfig(max_new_tokens=40, seed=seed))
    ((whole,),) = sampler.complete([Request("a", PROMPT, (), range(1))])
    pieces = list(sampler.stream(Request("a", PROMPT, (), range(1))))
    assert "".join(pieces) == whole.completion and len(pieces) > 5
    stop = max(whole.completion[10:].split("\ufffd"), key=len)  # it spans several tokens
    assert "".join(sampler.stream(Request("a", PROMPT, [stop], range(1)))) == whole.completion.partition(stop)[0]


def test_the_prompt_is_a_text_a_file_or_standard_input(cli, model_folder, tmp_path, monkeypatch):
    (tmp_path / "add.py").write_bytes(PROMPT.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.setattr("sys.stdin", io.StringIO(PROMPT))
    command = ["generate", model_folder, "--max_new_tokens", 8]
    written = {cli(*command, *prompt)[1] for prompt in ([PROMPT], [tmp_path / "add.py"], [])}
    assert written == {json.loads(cli(*command, PROMPT, "--json")[1])["completion"]} != {""}
    assert "reads at most 512" in cli(*command, "x " * 900)[2]


def test_a_gap_and_a_chat_reach_the_model_as_it_was_taught(tiny_model, chat_codec, tmp_path, monkeypatch):
    codec, read = with_sentinels(chat_codec), []
    save_model(tiny_model("llama", codec), codec, tmp_path)
    prompt = Request.prompt
    monkeypatch.setattr(Request, "prompt", lambda *given: read.append(prompt(*given)) or read[-1])
    list(codexlab.generate(tmp_path, "a = ", codexlab.GenerateConfig(max_new_tokens=1), suffix=" + 1"))
    assert codec.tokenizer.decode(read[-1].ids) == "<|fim_prefix|>a = <|fim_suffix|> + 1<|fim_middle|>"
    list(codexlab.generate(tmp_path, "Add.", codexlab.GenerateConfig(max_new_tokens=1, chat=True)))
    assert codec.tokenizer.decode(read[-1].ids) == "<|im_start|>user\nAdd.<|im_end|>\n<|im_start|>assistant\n"
