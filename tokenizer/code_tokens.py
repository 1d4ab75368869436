"""Turns code into an array of token hashes, for many files at once, to find duplicates and overlaps.

A token is a word, one other visible character, or a line's indentation. Case and digits count; other spacing does not.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
_BLANK, _NEWLINE, _WORD, _SIGN = range(4)
_LOW_BYTES_MASK = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # by the number of bytes to keep
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASHED_BYTES = 64  # the rest of a longer token counts only by its length


def _kind_of(byte: int) -> int:
    if byte == ord("\n"):
        return _NEWLINE
    if byte <= ord(" "):
        return _BLANK
    if byte >= 128 or chr(byte).isalnum() or byte == ord("_"):
        return _WORD
    return _SIGN


_KIND_OF_BYTE = bytes(map(_kind_of, range(256)))


@dataclasses.dataclass(frozen=True)
class Tokens:
    hashes: Hashes
    is_word: NDArray[np.bool_]
    starts: NDArray[np.intp]  # each token's offset in the joined texts
    text_starts: NDArray[np.intp]  # each text's offset there, with one more for the end

    def bounds(self) -> NDArray[np.intp]:
        """Return indices such that text i has the tokens from bounds[i] up to bounds[i + 1]."""
        return np.searchsorted(self.starts, self.text_starts)

    def words(self) -> tuple[Hashes, NDArray[np.intp]]:
        """Return the hashes of the words alone, and the texts' bounds among them."""
        indices = np.flatnonzero(self.is_word)
        return self.hashes[indices], np.searchsorted(indices, self.bounds())


def tokenize(texts: Sequence[bytes]) -> Tokens:
    # The newlines at the end allow reading eight bytes from any token's start.
    data = b"\n".join([b"", *texts, b"\n" * 8])

    # Split the bytes into runs of one kind. Each sign is a run by itself.
    kinds = np.frombuffer(data.translate(_KIND_OF_BYTE), np.uint8)
    opens_run = np.ones(len(kinds), np.bool_)
    np.logical_or(kinds[1:] != kinds[:-1], kinds[1:] == _SIGN, out=opens_run[1:])
    run_starts = np.flatnonzero(opens_run)
    run_kinds = kinds[run_starts]

    # Words and signs are tokens, and so is indentation: a run between a newline and a word or a sign.
    is_token = run_kinds >= _WORD
    is_token[1:-1] |= (run_kinds[:-2] == _NEWLINE) & (run_kinds[2:] >= _WORD)
    token_runs = np.flatnonzero(is_token)
    starts = run_starts[token_runs]
    lengths = run_starts[token_runs + 1] - starts

    hashes = _hash_spans(data, starts, lengths)
    text_starts = np.cumsum([1, *(len(text) + 1 for text in texts)])
    return Tokens(hashes, run_kinds[token_runs] == _WORD, starts, text_starts)


def _hash_spans(data: bytes, starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> Hashes:
    """Hash each span's length and its bytes, eight bytes at a time."""
    eight_bytes_at = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))  # an overlapping view, by offset
    hashes: Hashes = eight_bytes_at[starts] & _LOW_BYTES_MASK[np.minimum(lengths, 8)]
    hashes += lengths.astype(np.uint64) * _MULTIPLIER
    hashes = _mix(hashes)
    unfinished = np.flatnonzero(lengths > 8)
    for offset in range(8, _HASHED_BYTES, 8):
        bytes_left = lengths[unfinished] - offset
        next_bytes = eight_bytes_at[starts[unfinished] + offset] & _LOW_BYTES_MASK[np.minimum(bytes_left, 8)]
        hashes[unfinished] = _mix(hashes[unfinished] ^ next_bytes)
        unfinished = unfinished[bytes_left > 8]
    return hashes


def ngram_hashes(hashes: Hashes, length: int) -> Hashes:
    """Return the hash of each n-gram of `length` tokens, at the index of its first token."""
    count = max(0, len(hashes) - length + 1)
    ngrams = hashes[:count].copy()
    for offset in range(1, length):
        ngrams *= _MULTIPLIER
        ngrams += hashes[offset : offset + count]
    return _mix(ngrams)


def top_bits(hashes: Hashes, bits: int) -> NDArray[np.int64]:
    return (hashes >> np.uint64(64 - bits)).view(np.int64)


def _mix(values: Hashes) -> Hashes:
    """Scramble the values' bits in place, and return them."""
    values ^= values >> np.uint64(32)
    values *= _MULTIPLIER
    values ^= values >> np.uint64(29)
    return values
