"""Finding many short texts, or long passages of them, in one pass over a corpus."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress
from codexlab.outputs.corpus_files import Corpus, count_files, shard_columns
from codexlab.tokenizer.code_tokens import Hashes, Tokens, ngram_hashes, tokenize, top_bits

_SIEVE_BITS = 25
_FEWEST_DISTINCT_TOKENS = 8  # a row of zeros or dashes is in every corpus
_BLANK_BYTES = bytes(range(33))  # the space and the control characters


class VerbatimIndex:
    """Every window of the texts' tokens that would count as a match.

    A window is `passage_tokens` long, or the whole text if that is shorter. A text of under `min_tokens` has none.
    The windows are sorted by the hash of their prefix, which is their first `min_tokens` tokens.
    """

    def __init__(self, texts: Sequence[str], min_tokens: int, passage_tokens: int) -> None:
        tokens = _tokenize_without_layout(texts)
        bounds = tokens.bounds()
        text_lengths = np.diff(bounds)
        self.too_short = int((text_lengths < min_tokens).sum())
        self._min_tokens = min_tokens
        self._tokens = tokens.hashes
        self._window_lengths = np.minimum(text_lengths, passage_tokens)  # for each text

        # For each window, the text that owns it and the position of its first token.
        windows_per_text = np.where(text_lengths < min_tokens, 0, text_lengths - self._window_lengths + 1)
        owners = np.repeat(np.arange(len(texts)), windows_per_text)
        first_window_of_text = windows_per_text.cumsum() - windows_per_text
        starts = np.arange(len(owners)) - first_window_of_text[owners] + bounds[owners]

        distinct_tokens = _count_distinct_tokens(tokens.hashes, starts, self._window_lengths[owners])
        is_varied = distinct_tokens >= min(_FEWEST_DISTINCT_TOKENS, min_tokens)
        owners = owners[is_varied]
        starts = starts[is_varied]

        prefixes = ngram_hashes(tokens.hashes, min_tokens)[starts]
        order = np.argsort(prefixes)
        self._prefixes = prefixes[order]
        self._owners = owners[order]
        self._starts = starts[order]
        # Whether any prefix has these top bits, which rules out most of the corpus without a binary search.
        self._sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        self._sieve[top_bits(prefixes, _SIEVE_BITS)] = True

    def search(self, corpus: Corpus) -> dict[int, Row]:
        """Return the first training file that holds each text, by the text's position."""
        files_by_text: dict[int, Row] = {}
        is_found = np.zeros(len(self._window_lengths), np.bool_)
        with Progress("searching", count_files(corpus.shards("train")), "files") as progress:
            for shard in corpus.shards("train"):
                for batch in shard_columns(shard, ["content", "repo", "path"]):
                    for text, file in self._new_matches(_tokenize_without_layout(batch["content"]), is_found):
                        files_by_text[text] = {"repo": batch["repo"][file], "path": batch["path"][file]}
                    progress.advance(len(batch["content"]))
        return files_by_text

    def _new_matches(self, files: Tokens, is_found: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
        """Yield the positions of a text and a file that holds it, for texts not found before, and mark them found."""
        prefixes = ngram_hashes(files.hashes, self._min_tokens)
        bounds = files.bounds()
        positions = np.flatnonzero(self._sieve[top_bits(prefixes, _SIEVE_BITS)])
        begins = np.searchsorted(self._prefixes, prefixes[positions], "left")
        ends = np.searchsorted(self._prefixes, prefixes[positions], "right")
        is_hit = begins < ends
        for position, begin, end in zip(positions[is_hit], begins[is_hit], ends[is_hit], strict=True):
            file = int(np.searchsorted(bounds, position, "right")) - 1
            windows = np.arange(begin, end)[~is_found[self._owners[begin:end]]]
            rest_of_file = files.hashes[position : bounds[file + 1]]
            matching = windows[self._starts_with(rest_of_file, windows)]
            for text in np.unique(self._owners[matching]).tolist():
                is_found[text] = True
                yield text, file

    def _starts_with(self, tokens: Hashes, windows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return for each window whether `tokens` start with all of it."""
        lengths = self._window_lengths[self._owners[windows]]
        tokens = tokens[: lengths.max(initial=0)]
        offsets = np.arange(len(tokens))
        window_tokens = self._tokens.take(self._starts[windows, None] + offsets, mode="clip")  # [window, offset]
        is_past_end = offsets >= lengths[:, None]
        is_equal = ((window_tokens == tokens) | is_past_end).all(axis=1)
        return np.asarray(is_equal & (lengths <= len(tokens)))


def _tokenize_without_layout(texts: Iterable[str]) -> Tokens:
    """Tokenize each text as one line without a margin, since `tokenize` counts a line's indentation as a token."""
    return tokenize([text.encode(errors="replace").replace(b"\n", b" ").lstrip(_BLANK_BYTES) for text in texts])


def _count_distinct_tokens(tokens: Hashes, starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the number of distinct tokens in each window."""
    # For each token, the position of the same token's previous occurrence, or -1.
    order = np.argsort(tokens, kind="stable")
    previous = np.full(len(tokens), -1)
    previous[order[1:]] = np.where(tokens[order[1:]] == tokens[order[:-1]], order[:-1], -1)
    # A token is new in a window if that occurrence lies before the window's start.
    counts = np.zeros(len(starts), np.intp)
    for offset in range(lengths.max(initial=0)):
        is_new = previous.take(starts + offset, mode="clip") < starts
        counts += is_new & (offset < lengths)
    return counts
