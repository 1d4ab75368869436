"""Code as an array of token hashes, for many files at once.

A token is a word, one other visible character, or a line's indentation. Case and digits count; other spacing does not.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
_BLANK, _NEWLINE, _WORD, _SIGN = range(4)
_KINDS = bytes(
    _NEWLINE
    if byte == 10
    else _BLANK
    if byte <= 32
    else _WORD
    if byte >= 128 or chr(byte).isalnum() or byte == 95
    else _SIGN
    for byte in range(256)
)
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_HASHED_BYTES = 64  # of a longer token, the rest counts by its length


@dataclasses.dataclass(frozen=True)
class Tokens:
    hashes: Hashes
    is_word: NDArray[np.bool_]
    starts: NDArray[np.intp]  # in the joined texts
    text_starts: NDArray[np.intp]  # likewise, with one more for the end

    def bounds(self) -> NDArray[np.intp]:
        """Text i has the tokens from bounds[i] up to bounds[i + 1]."""
        return np.searchsorted(self.starts, self.text_starts)

    def words(self) -> tuple[Hashes, NDArray[np.intp]]:
        """The words alone, with their bounds."""
        places = np.flatnonzero(self.is_word)
        return self.hashes[places], np.searchsorted(places, self.bounds())


def tokenize(texts: Sequence[bytes]) -> Tokens:
    data = b"\n".join([b"", *texts, b"\n" * 8])
    kinds = np.frombuffer(data.translate(_KINDS), np.uint8)
    opens_run = np.ones(len(kinds), np.bool_)
    np.logical_or(kinds[1:] != kinds[:-1], kinds[1:] == _SIGN, out=opens_run[1:])
    runs = np.flatnonzero(opens_run)
    run_kinds = kinds[runs]
    is_token = run_kinds >= _WORD
    is_token[1:-1] |= (run_kinds[:-2] == _NEWLINE) & (run_kinds[2:] >= _WORD)
    chosen = np.flatnonzero(is_token)
    starts = runs[chosen]
    lengths = runs[chosen + 1] - starts

    eight_bytes = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))  # one at every position
    hashes = _mixed((eight_bytes[starts] & _FIRST_BYTES[np.minimum(lengths, 8)]) + lengths.astype(np.uint64) * _ODD)
    longer = np.flatnonzero(lengths > 8)
    for offset in range(8, _HASHED_BYTES, 8):
        left = lengths[longer] - offset
        more = eight_bytes[starts[longer] + offset] & _FIRST_BYTES[np.minimum(left, 8)]
        hashes[longer] = _mixed(hashes[longer] ^ more)
        longer = longer[left > 8]
    text_starts = np.cumsum([1, *(len(text) + 1 for text in texts)])
    return Tokens(hashes, run_kinds[chosen] == _WORD, starts, text_starts)


def run_hashes(hashes: Hashes, length: int) -> Hashes:
    """The hash of each run of `length` tokens, at the place of its first."""
    count = max(0, len(hashes) - length + 1)
    runs = hashes[:count].copy()
    for offset in range(1, length):
        runs *= _ODD
        runs += hashes[offset : offset + count]
    return _mixed(runs)


def top_bits(hashes: Hashes, bits: int) -> NDArray[np.int64]:
    return (hashes >> np.uint64(64 - bits)).view(np.int64)


def _mixed(values: Hashes) -> Hashes:
    values ^= values >> np.uint64(32)
    values *= _ODD
    values ^= values >> np.uint64(29)
    return values
