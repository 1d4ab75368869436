"""Code models end a file with tokens other than end-of-text."""

import pytest
import torch

import codexlab
from codexlab.models.loading import save_model
from codexlab.sampling.server.replies import Reply
from codexlab.sampling.server.sampler import _to_completion
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("marker", "is_special", "written"),
    [
        ("<|file_sep|>", False, "1"),
        ("<|fim_pad|>", False, "1"),
        ("<repo_name>", False, "1"),
        ("<jupyter_start>", True, "1"),
        ("<table>", False, "1<table>1<table>"),
    ],
)
def test_a_separator_ends_a_completion(tiny_model, code_tokenizer, tmp_path, marker, is_special, written):
    tokenizer = load_tokenizer(code_tokenizer)
    tokenizer.add_tokens([marker], special_tokens=is_special)
    codec = Codec(tokenizer)
    model = tiny_model("llama", codec)
    (one,), separator = codec.encode("1"), tokenizer.convert_tokens_to_ids(marker)
    with torch.no_grad():  # a model that writes the separator after "1", and "1" after all else
        for weight in (each for each in model.parameters() if each.dim() > 1):
            weight.zero_()
        model.model.embed_tokens.weight[:, 0] = 1
        model.model.embed_tokens.weight[one, 0] = -1
        model.lm_head.weight[[one, separator], 0] = torch.tensor([1.0, -1.0])
    save_model(model, codec, tmp_path)
    config = codexlab.GenerateConfig(temperature=0, max_new_tokens=5)
    assert "".join(codexlab.generate(tmp_path, "x=", config)) == written
    assert (separator in codec.encode(f"a{marker}")) == (marker == "<table>")  # in a source file, it is text


def test_a_servers_text_is_cut_at_a_separator():
    cut = _to_completion("", [], Reply("1 + 2<|file_sep|>notes.md\ndef", [], 5, "length", None), ["\ndef"])
    assert (cut.completion, cut.finish_reason) == ("1 + 2", "eos")
    assert _to_completion("", [], Reply("'<filename>'", [], 5, "length", None), []).completion == "'<filename>'"
