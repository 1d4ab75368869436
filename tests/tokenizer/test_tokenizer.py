import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import codexlab
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

# SentencePiece cannot tell its own space mark from a space.
CODE = st.text(
    st.sampled_from(" " * 8 + "\n\tab'é") | st.characters(codec="utf-8", exclude_characters="▁"), max_size=60
)


@pytest.fixture(scope="module")
def extended(any_tokenizer, tmp_path_factory):
    result = codexlab.extend_tokenizer(any_tokenizer, tmp_path_factory.mktemp("x"), codexlab.ExtendConfig(max_tabs=8))
    return Codec(AutoTokenizer.from_pretrained(result.out))


def test_every_old_id_is_kept_and_every_run_is_one_token(any_codec, extended):
    assert any_codec.tokenizer.get_vocab().items() <= extended.tokenizer.get_vocab().items()
    assert (extended.eos, extended.bos) == (any_codec.eos, any_codec.bos)
    for run in [*(" " * length for length in range(2, 26)), *("\t" * length for length in range(1, 9))]:
        assert len(extended.encode("0" + run)) == len(extended.encode("0")) + 1


@pytest.mark.slow
@given(text=CODE)
def test_round_trips_are_exact(extended, text):
    assert extended.decode_bytes(extended.encode("x" + text)).decode().lstrip(" ") == "x" + text
    assert extended.tokenizer.decode(extended.encode("x" + text)) == "x" + text


def test_a_word_keeps_its_space_and_its_token(text_tokenizer, corpus, tmp_path):
    counts = codexlab.extend_tokenizer(text_tokenizer, tmp_path, corpus=corpus).counts
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.tokenize("\n        return") == ["Ċ", "Ġ" * 7, "Ġreturn"]
    first = counts["vocabulary_before"]
    assert tokenizer.convert_tokens_to_ids(["Ġ" * n for n in range(2, 26)]) == list(range(first, first + 24))
    assert counts["tokens_after"] < 0.9 * counts["tokens_before"]


def test_only_missing_runs_are_added(text_tokenizer, tmp_path, capsys):
    codexlab.extend_tokenizer(text_tokenizer, tmp_path / "a", codexlab.ExtendConfig(max_spaces=22))
    assert codexlab.extend_tokenizer(tmp_path / "a", tmp_path / "b").counts["added_runs"] == [23, 24, 25]
    assert "already has 21 of the 24" in capsys.readouterr().err


def test_the_spelling_of_a_special_token_is_ordinary_text(any_codec):
    text = f"x = '{any_codec.tokenizer.eos_token}'"
    assert any_codec.eos not in any_codec.encode(text)
    assert any_codec.decode_bytes(any_codec.encode(text)).decode().lstrip() == text


@given(text=st.text(" \nretu", min_size=1, max_size=6))
def test_compatible_tokens_are_those_that_a_full_scan_finds(codec, text):
    wanted = text.encode()
    scanned = [i for i, s in enumerate(codec.token_bytes) if s and (s.startswith(wanted) or wanted.startswith(s))]
    assert sorted(codec.tokens_compatible_with(wanted)) == scanned


def test_a_tokenizer_that_loses_whitespace_is_refused(tmp_path):
    backend = Tokenizer(models.WordLevel({"?": 0, "</s>": 1, "a": 2}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(tmp_path / "words")
    with pytest.raises(codexlab.CodexlabError, match="does not give code back"):
        codexlab.extend_tokenizer(tmp_path / "words", tmp_path / "out")


@pytest.mark.parametrize("message", ["is a Unigram tokenizer", "splits text at every space"])
def test_sentencepiece_that_could_not_use_runs_is_refused(sentencepiece_tokenizer, tmp_path, message):
    backend = Tokenizer.from_file(str(sentencepiece_tokenizer / "tokenizer.json"))
    if "Unigram" in message:
        backend.model = models.Unigram(
            [(piece, -1.0) for piece in sorted(backend.get_vocab(), key=backend.token_to_id)], 0, True
        )
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(split=True)
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(tmp_path / "base")
    with pytest.raises(codexlab.CodexlabError, match=message):
        codexlab.extend_tokenizer(tmp_path / "base", tmp_path / "out")


def test_a_folder_without_a_tokenizer_is_refused(model_folder, tmp_path):
    (tmp_path / "config.json").write_bytes((model_folder / "config.json").read_bytes())
    with pytest.raises(codexlab.CodexlabError, match=r"tokenizer\.json"):
        load_tokenizer(tmp_path)
