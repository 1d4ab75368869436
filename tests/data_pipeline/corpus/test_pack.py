import pytest

import codexlab
from codexlab.outputs.token_shards import PackedTokens


def test_packed_tokens_decode_to_the_corpus(corpus, packed, codec, rows_of):
    for split in ("train", "heldout"):
        stream = PackedTokens(packed).split(split)
        expected = [token for row in rows_of(corpus, split) for token in [*codec.encode(row["content"]), codec.eos]]
        assert stream.read(0, len(stream)).tolist() == expected


def test_a_lost_shard_is_noticed(corpus, code_tokenizer, tmp_path):
    codexlab.pack_corpus(corpus, tmp_path, tokenizer=code_tokenizer)
    (tmp_path / "train" / "00000.bin").unlink()
    with pytest.raises(codexlab.CodexlabError, match=r"train/00000\.bin is missing"):
        PackedTokens(tmp_path).split("train")
