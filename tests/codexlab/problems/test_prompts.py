import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.models.embeddings import grow_embeddings
from codexlab.outputs.token_shards import TokenStream
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import encode_example, encode_prompt
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.objectives import body_then_docstring, docstring_then_body


def test_a_prompts_last_token_is_not_how_the_text_goes_on(codec, humaneval):
    """The fault that the next test guards against really occurs with this tokenizer."""
    problem = humaneval[0]
    ids = codec.encode(problem.prompt)
    assert codec.encode(problem.reference)[: len(ids)] != ids


@pytest.mark.slow
def test_training_and_sampling_use_the_same_ids(any_codec, humaneval):
    for problem in humaneval:
        prompt, example = (
            encode_prompt(any_codec, problem.prompt),
            encode_example(any_codec, *docstring_then_body(problem)),
        )
        assert example.context == prompt.ids
        assert [*example.context, *example.target] == [
            *any_codec.bos,
            *any_codec.encode(problem.reference),
            any_codec.eos,
        ]
        assert any_codec.decode_bytes(example.target) == prompt.healing + problem.canonical_solution.encode()
        assert not prompt.healing.strip(b"\n\"' ")


def test_there_is_one_bos_at_most(sentencepiece_tokenizer):
    codec = Codec(load_tokenizer(sentencepiece_tokenizer))
    ids = encode_prompt(codec, "<s>def f():\n").ids
    assert ids[0] == 1 and ids.count(1) == 1


def test_codex_d_sees_the_body_and_learns_the_docstring():
    problem = Problem("t", "", "\treturn x\n", "", "f", signature="def f(x):\n", docstring="Echo.\n\nOnly x.")
    assert body_then_docstring(problem) == ('def f(x):\n\treturn x\n\t"""', 'Echo.\n\n\tOnly x.\n\t"""\n')
    assert body_then_docstring(Problem("t", "def f():\n", "    pass\n", "", "f")) is None


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=4), data=st.data())
def test_shards_read_as_one_array(tmp_path_factory, sizes, data):
    folder, tokens = tmp_path_factory.mktemp("shards"), iter(range(100))
    for index, size in enumerate(sizes):
        (folder / f"{index}.bin").write_bytes(b"".join(next(tokens).to_bytes(2, "little") for _ in range(size)))
    start, length = data.draw(st.integers(0, sum(sizes) - 1)), data.draw(st.integers(1, 20))
    stream = TokenStream(sorted(folder.iterdir()), "<u2")
    assert stream.read(start, length).tolist() == list(range(sum(sizes)))[start : start + length]


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("spare_rows", [0, 10, 100])
def test_growing_keeps_old_rows_and_starts_new_ones_from_their_parts(
    tiny_model, text_tokenizer, tmp_path, tied, spare_rows
):
    old = Codec(load_tokenizer(text_tokenizer))
    new = Codec(load_tokenizer(codexlab.extend_tokenizer(text_tokenizer, tmp_path).out))
    size = len(old.token_bytes)
    model = tiny_model("llama", old, vocab_size=size + spare_rows, tie_word_embeddings=tied)

    def tables():
        return [model.get_input_embeddings().weight, model.get_output_embeddings().weight]

    before = [table.clone() for table in tables()]
    assert grow_embeddings(model, old, new) == list(range(size, size + 24))
    for was, now in zip(before, tables(), strict=True):
        assert len(now) == size + max(24, spare_rows)
        assert torch.equal(now[:size], was[:size])
        torch.testing.assert_close(now[size : size + 24], was[old.encode(" ")].expand(24, -1))
    assert (tables()[0] is tables()[1]) == tied


def test_an_unrelated_tokenizer_is_refused(tiny_model, codec, text_tokenizer):
    with pytest.raises(codexlab.CodexlabError, match="not that of"):
        grow_embeddings(tiny_model("gpt2", codec), codec, Codec(load_tokenizer(text_tokenizer)))
