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
UNMERGED = "\x01"  # no vocabulary joins it to what follows
_LONE_SURROGATE = "A text holds a lone surrogate, which no tokenizer can encode. Remove it."
# Code models put these between the files and the parts of a document, and not every tokenizer marks them as special.
_SEPARATOR_NAMES = r"fim[_\u2581-]\w+|file_sep(arator)?|repo_?name|filename|gh_stars|endoftext"
_SEPARATOR = re.compile(rf"<[|\uff5c]?({_SEPARATOR_NAMES})[|\uff5c]?>")
# Those that can be looked for in a text. Real code spells others, such as <filename>.
UNMISTAKABLE_SEPARATOR = re.compile(r"<\|(file_sep(arator)?|repo_name|fim_\w+|endoftext)\|>|<(file_sep|fim_\w+)>")
_CONTROL = re.compile(rf"<\|[^|\s]+\|>|{_SEPARATOR.pattern}")
_ROUND_TRIP_PROBE = "def f(x):\n    if x:\n\treturn ' '.join(x) , Y\n"


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others, in order, as the letters from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(0x100 + rank): byte for rank, byte in enumerate(others)}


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
        """Ids with no BOS or EOS."""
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
        unmarked = [token for token in added.values() if not token.special and _CONTROL.fullmatch(token.content)]
        for token in unmarked:
            token.special = True
        self._backend.add_special_tokens(unmarked)
        return {number: token.content for number, token in added.items() if token.special}

    def encode_inside(self, text: str) -> list[int]:
        """For a text that follows another: SentencePiece puts a space before one that does not."""
        if self.space == BYTE_LEVEL_SPACE:
            return self.encode(text)
        opening, ids = self.encode_batch([UNMERGED, UNMERGED + text])
        return ids[len(opening) :]

    def encode_with_special_tokens(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """For what a chat template has written. Gives each token's start and end in the text too."""
        try:
            encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        except TypeError:
            raise CodexlabError(_LONE_SURROGATE) from None
        return encoding["input_ids"], encoding["offset_mapping"]

    def decode_bytes(self, ids: Iterable[int]) -> bytes:
        table = self.token_bytes
        return b"".join(table[token] for token in ids)

    def spell(self, ids: Iterable[int]) -> str:
        """For a reader: the text, with the special tokens spelt out."""
        pieces = (self.token_bytes[token] or self.special_tokens.get(token, "").encode() for token in ids)
        return b"".join(pieces).decode(errors="replace")

    @functools.cached_property
    def markers(self) -> dict[int, str]:
        """The added tokens, special or not, with their spellings. Runs of whitespace are text, and are left out."""
        added = self.tokenizer.added_tokens_decoder
        return {number: token.content for number, token in added.items() if token.content.strip()}

    def ending_tokens(self, is_chat: bool) -> set[int]:
        """Those after which a model is no longer writing what it was asked for.

        In a chat, other special tokens mark the parts of a reply, as those around reasoning may anywhere.
        """
        if is_chat:
            ending = {token for token, text in self.special_tokens.items() if _SEPARATOR.fullmatch(text)}
        else:
            ending = {token for token, text in self.special_tokens.items() if "think" not in text.lower()}
        return (ending - {self.tokenizer.unk_token_id}) | {self.eos}

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:
        """What each id adds to a text."""
        vocabulary = self._backend.get_vocab(with_added_tokens=True)
        table = [b""] * (max(vocabulary.values()) + 1)
        alphabet = _byte_level_alphabet()
        for piece, token in vocabulary.items():
            if self.space == BYTE_LEVEL_SPACE:
                is_bytes = all(letter in alphabet for letter in piece)
                table[token] = bytes(alphabet[letter] for letter in piece) if is_bytes else piece.encode()
            elif re.fullmatch("<0x[0-9A-F]{2}>", piece):
                table[token] = bytes([int(piece[3:5], 16)])
            else:
                table[token] = piece.replace(SENTENCEPIECE_SPACE, " ").encode()
        for token in self.special_tokens:
            table[token] = b""
        return table

    def tokens_compatible_with(self, text: bytes) -> list[int]:
        """The tokens that decode to the start of `text`, or all of it and more."""
        pieces, ids = self._sorted_tokens
        found = []
        for length in range(1, len(text)):
            start = text[:length]
            found += ids[bisect.bisect_left(pieces, start) : bisect.bisect_right(pieces, start)]
        first = bisect.bisect_left(pieces, text)
        last = bisect.bisect_right(pieces, text, lo=first, key=lambda piece: piece[: len(text)])
        return found + ids[first:last]

    @functools.cached_property
    def _sorted_tokens(self) -> tuple[list[bytes], list[int]]:
        ids = sorted(range(len(self.token_bytes)), key=self.token_bytes.__getitem__)
        return [self.token_bytes[token] for token in ids], ids

    def specification(self) -> dict[str, Any]:
        """The tokenizer as tokenizer.json holds it."""
        return dict(json.loads(self._backend.to_str()))
