"""Text to ids and ids to bytes, with none of a tokenizer's conveniences: code must come back exactly."""

import bisect
import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Tokenizer

from codexlab.io.errors import CodexlabError, require

BYTE_LEVEL_SPACE = "Ġ"
SENTENCEPIECE_SPACE = "▁"
BYTE_FALLBACK_TOKEN = re.compile("<0x[0-9A-F]{2}>")  # how SentencePiece spells a byte that has no piece
NEVER_MERGED = "\x01"  # no vocabulary joins this character to what follows
_LONE_SURROGATE = "A text holds a lone surrogate, which no tokenizer can encode. Remove it."
# Code models put these between the files and the parts of a document, and not every tokenizer marks them as special.
_SEPARATOR_NAMES = r"fim[_\u2581-]\w+|file_sep(arator)?|repo_?name|filename|gh_stars|endoftext"
_SEPARATOR = re.compile(rf"<[|\uff5c]?({_SEPARATOR_NAMES})[|\uff5c]?>")
# The separators that can be searched for in a text. Real code spells others, such as <filename>.
UNMISTAKABLE_SEPARATOR = re.compile(r"<\|(file_sep(arator)?|repo_name|fim_\w+|endoftext)\|>|<(file_sep|fim_\w+)>")
_CONTROL_TOKEN = re.compile(rf"<\|[^|\s]+\|>|{_SEPARATOR.pattern}")
_ROUND_TRIP_PROBE = "def f(x):\n    if x:\n\treturn ' '.join(x) , Y\n"


def _byte_level_alphabet() -> dict[str, int]:
    """Return the byte that each character of a byte-level BPE vocabulary stands for."""
    # Printable bytes are written as themselves, and the others, in order, as the characters from U+0100 on.
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    alphabet = {}
    next_stand_in = 0x100
    for byte in range(256):
        if byte in printable:
            alphabet[chr(byte)] = byte
        else:
            alphabet[chr(next_stand_in)] = byte
            next_stand_in += 1
    return alphabet


_BYTE_OF_CHARACTER = _byte_level_alphabet()


def _byte_level_bytes(piece: str) -> bytes:
    try:
        return bytes(_BYTE_OF_CHARACTER[character] for character in piece)
    except KeyError:  # an added token is stored as plain text
        return piece.encode()


def _sentencepiece_bytes(piece: str) -> bytes:
    if BYTE_FALLBACK_TOKEN.fullmatch(piece):
        return bytes([int(piece[3:5], 16)])
    return piece.replace(SENTENCEPIECE_SPACE, " ").encode()


class Encoder:
    """Text to ids, without transformers. What looks like a special token inside a text is ordinary text."""

    def __init__(self, tokenizer_json: str) -> None:
        self._backend = Tokenizer.from_str(tokenizer_json)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's ids, with no BOS or EOS."""
        try:
            encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        except TypeError:
            raise CodexlabError(_LONE_SURROGATE) from None
        return [encoding.ids for encoding in encodings]


class Codec(Encoder):
    """Wraps a Hugging Face tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer.backend_tokenizer.to_str())
        self.tokenizer = tokenizer
        self.special_tokens = self._mark_control_tokens()
        name = tokenizer.name_or_path
        require(tokenizer.eos_token_id is not None, f"The tokenizer of '{name}' has no end-of-text token.")
        self.eos: int = tokenizer.eos_token_id
        starts_with_bos = tokenizer("x").input_ids[:1] == [tokenizer.bos_token_id]
        self.bos: list[int] = [tokenizer.bos_token_id] if starts_with_bos else []

        pieces = "".join(self._backend.encode("a b", add_special_tokens=False).tokens)
        self.space = SENTENCEPIECE_SPACE if SENTENCEPIECE_SPACE in pieces else BYTE_LEVEL_SPACE
        require(
            self.decode_bytes(self.encode(_ROUND_TRIP_PROBE)).lstrip() == _ROUND_TRIP_PROBE.encode(),
            f"The tokenizer of '{name}' does not give code back as it was written. "
            "Use a model with a byte-level BPE or SentencePiece-style tokenizer.",
        )

    def _mark_control_tokens(self) -> dict[int, str]:
        """Make every token that stands for no text a special one, and return them all with their spellings."""
        added = self._backend.get_added_tokens_decoder()
        unmarked = [token for token in added.values() if not token.special and _CONTROL_TOKEN.fullmatch(token.content)]
        for token in unmarked:
            token.special = True
        self._backend.add_special_tokens(unmarked)
        return {token_id: token.content for token_id, token in added.items() if token.special}

    def encode_inside(self, text: str) -> list[int]:
        """Encode a text that follows another, without the space that SentencePiece puts at the start of a text."""
        if self.space == BYTE_LEVEL_SPACE:
            return self.encode(text)
        prefix_ids, ids = self.encode_batch([NEVER_MERGED, NEVER_MERGED + text])
        return ids[len(prefix_ids) :]

    def encode_with_special_tokens(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Encode a chat template's output. Return the ids, and each token's start and end in the text."""
        try:
            encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        except TypeError:
            raise CodexlabError(_LONE_SURROGATE) from None
        return encoding["input_ids"], encoding["offset_mapping"]

    def decode_bytes(self, ids: Iterable[int]) -> bytes:
        table = self.token_bytes
        return b"".join(table[token] for token in ids)

    def spell(self, ids: Iterable[int]) -> str:
        """Decode for a human reader, with the special tokens spelt out."""
        pieces = (self.token_bytes[token] or self.special_tokens.get(token, "").encode() for token in ids)
        return b"".join(pieces).decode(errors="replace")

    @functools.cached_property
    def markers(self) -> dict[int, str]:
        """The added tokens, special or not, with their spellings. Runs of whitespace are text, and are left out."""
        added = self.tokenizer.added_tokens_decoder
        return {token_id: token.content for token_id, token in added.items() if token.content.strip()}

    def ending_tokens(self, is_chat: bool) -> set[int]:
        """Return the ids after which a model is no longer writing what it was asked for.

        In a chat these are only the separators, since other special tokens mark the parts of a reply. Elsewhere they
        are all special tokens but those around reasoning.
        """
        if is_chat:
            ending = {token for token, text in self.special_tokens.items() if _SEPARATOR.fullmatch(text)}
        else:
            ending = {token for token, text in self.special_tokens.items() if "think" not in text.lower()}
        return (ending - {self.tokenizer.unk_token_id}) | {self.eos}

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:
        """The bytes that each id adds to a text. A special token adds none."""
        vocabulary = self._backend.get_vocab(with_added_tokens=True)
        table = [b""] * (max(vocabulary.values()) + 1)
        to_bytes = _byte_level_bytes if self.space == BYTE_LEVEL_SPACE else _sentencepiece_bytes
        for piece, token in vocabulary.items():
            table[token] = to_bytes(piece)
        for token in self.special_tokens:
            table[token] = b""
        return table

    def tokens_compatible_with(self, text: bytes) -> list[int]:
        """Return the ids of the tokens that are a prefix of `text`, and of those that start with `text`."""
        pieces, ids = self._sorted_tokens
        shorter = []
        for length in range(1, len(text)):
            prefix = text[:length]
            shorter += ids[bisect.bisect_left(pieces, prefix) : bisect.bisect_right(pieces, prefix)]
        start = bisect.bisect_left(pieces, text)
        end = bisect.bisect_right(pieces, text, lo=start, key=lambda piece: piece[: len(text)])
        return shorter + ids[start:end]

    @functools.cached_property
    def _sorted_tokens(self) -> tuple[list[bytes], list[int]]:
        """All tokens' bytes in sorted order, and their ids in the same order."""
        ids = sorted(range(len(self.token_bytes)), key=self.token_bytes.__getitem__)
        return [self.token_bytes[token] for token in ids], ids

    def specification(self) -> dict[str, Any]:
        """Return the tokenizer as tokenizer.json holds it."""
        return dict(json.loads(self._backend.to_str()))
