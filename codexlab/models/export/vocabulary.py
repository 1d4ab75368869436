"""A tokenizer, as llama.cpp stores one.

llama.cpp knows a few ways to split a text before BPE, by name. Its converter finds the name from a hash of a sample's
ids, which changes when a vocabulary is extended. Here it is found from the tokenizer's own rules.
"""

from collections.abc import Iterator, Sequence

import gguf

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.codec import BYTE_FALLBACK_TOKEN, SENTENCEPIECE_SPACE, Codec
from codexlab.tokenizer.infilling import find_sentinels

_SENTENCEPIECE = "default"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_SIGNS_AND_SPACES = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("GPT-2's pattern",): "gpt-2",
    ("each digit", "GPT-2's pattern"): "smollm",
    (_WORDS + r"\p{N}" + _SIGNS_AND_SPACES,): "qwen2",
    (_WORDS + r"\p{N}{1,3}" + _SIGNS_AND_SPACES,): "llama-bpe",
}


def pre_tokenizer_of(codec: Codec) -> str:
    """Return llama.cpp's name for the way in which this tokenizer splits text."""
    if codec.space == SENTENCEPIECE_SPACE:
        return _SENTENCEPIECE
    splits = tuple(_describe_splits(codec.specification()["pre_tokenizer"] or {}))
    require(
        splits in _PRE_TOKENIZERS,
        f"The tokenizer of '{codec.tokenizer.name_or_path}' cannot be exported: it splits text otherwise than those of "
        "GPT-2, SmolLM, Qwen and Llama do, so llama.cpp would give the model other tokens.",
    )
    return _PRE_TOKENIZERS[splits]


def _describe_splits(step: Row) -> Iterator[str]:
    """Describe each step of a pre-tokenizer, in the terms of `_PRE_TOKENIZERS`."""
    kind = step.get("type")
    if kind == "Sequence":
        for inner in step["pretokenizers"]:
            yield from _describe_splits(inner)
    elif kind == "ByteLevel":
        if step["add_prefix_space"]:
            yield "a space first"
        if step["use_regex"]:
            yield "GPT-2's pattern"
    elif kind == "Digits" and step["individual_digits"]:
        yield "each digit"
    elif kind == "Split":
        yield step["pattern"].get("Regex", "")
    else:
        yield str(kind)


def write_vocabulary(writer: gguf.GGUFWriter, codec: Codec, rows: int, end_ids: Sequence[int]) -> None:
    """Write the tokenizer. `rows` counts the model's embeddings, which may be padded beyond the tokens."""
    specification = codec.specification()
    piece_by_id = {token: piece for piece, token in codec.tokenizer.get_vocab().items()}
    added_ids = {token["id"] for token in specification["added_tokens"]}
    pieces = [piece_by_id.get(token, f"[PAD{token}]") for token in range(rows)]
    merges = specification["model"]["merges"]
    is_sentencepiece = codec.space == SENTENCEPIECE_SPACE

    def token_type(token: int) -> gguf.TokenType:
        if token not in piece_by_id:
            return gguf.TokenType.UNUSED
        if token in codec.special_tokens:
            return gguf.TokenType.CONTROL
        if token in added_ids:
            return gguf.TokenType.USER_DEFINED
        if is_sentencepiece and BYTE_FALLBACK_TOKEN.fullmatch(pieces[token]):
            return gguf.TokenType.BYTE
        return gguf.TokenType.NORMAL

    writer.add_tokenizer_model("llama" if is_sentencepiece else "gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_of(codec))
    writer.add_token_list(pieces)
    writer.add_token_types([token_type(token) for token in range(rows)])
    if is_sentencepiece:
        writer.add_token_scores(_scores(pieces, merges))
        writer.add_add_space_prefix(codec.decode_bytes(codec.encode("x")).startswith(b" "))
    else:
        # llama.cpp refuses a vocabulary with no merge, so one of single bytes gets a merge that no text has.
        writer.add_token_merges([" ".join(pair) for pair in merges] or ["[PAD] [PAD]"])
    _write_special_tokens(writer, codec, end_ids)


def _scores(pieces: Sequence[str], merges: Sequence[Sequence[str]]) -> list[float]:
    """Score the pieces. llama.cpp joins the pair whose result scores highest, so earlier merges score higher."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    return [-float(ranks.get(piece, len(merges))) for piece in pieces]


def _write_special_tokens(writer: gguf.GGUFWriter, codec: Codec, end_ids: Sequence[int]) -> None:
    bos = codec.tokenizer.bos_token_id
    writer.add_bos_token_id(codec.eos if bos is None else bos)
    writer.add_add_bos_token(bool(codec.bos))
    writer.add_eos_token_id(codec.eos)
    file_separators = [token for token, text in codec.special_tokens.items() if "file_sep" in text]
    other_ends = [token for token in (*end_ids, *file_separators) if token != codec.eos]
    if codec.tokenizer.chat_template:
        writer.add_chat_template(codec.tokenizer.get_chat_template())
        other_ends.insert(0, ChatTemplate(codec).end_of_turn)
    # llama.cpp can be told to stop at two further tokens: the end of a turn, and the end of a message.
    other_ends = list(dict.fromkeys(other_ends))
    if other_ends:
        writer.add_eot_token_id(other_ends[0])
    if len(other_ends) > 1:
        writer.add_eom_token_id(other_ends[1])
    if sentinels := find_sentinels(codec):
        writer.add_uint32(gguf.Keys.Tokenizer.FIM_PRE_ID, sentinels.prefix)
        writer.add_uint32(gguf.Keys.Tokenizer.FIM_SUF_ID, sentinels.suffix)
        writer.add_uint32(gguf.Keys.Tokenizer.FIM_MID_ID, sentinels.middle)
