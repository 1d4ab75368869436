"""Finding many short texts, or long passages of them, in a corpus, in one reading of it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress
from codexlab.outputs.corpus_files import Corpus, count_files, shard_columns
from codexlab.tokenizer.code_tokens import Hashes, Tokens, run_hashes, tokenize, top_bits

_SIEVE_BITS = 25
_FEWEST_DISTINCT = 8  # a row of zeros or dashes is in every corpus


def _tokenized(texts: Iterable[str]) -> Tokens:
    return tokenize([text.encode(errors="replace").replace(b"\n", b" ").lstrip(bytes(range(33))) for text in texts])


def _distinct_tokens(tokens: Hashes, starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> NDArray[np.intp]:
    """In each stretch."""
    order = np.argsort(tokens, kind="stable")
    previous = np.full(len(tokens), -1)
    previous[order[1:]] = np.where(tokens[order[1:]] == tokens[order[:-1]], order[:-1], -1)
    counts = np.zeros(len(starts), np.intp)
    for offset in range(lengths.max(initial=0)):
        counts += (offset < lengths) & (previous.take(starts + offset, mode="clip") < starts)
    return counts


class VerbatimIndex:
    """Every stretch of a text that would count as a match, sorted by the hash of its first `shortest` tokens."""

    def __init__(self, texts: Sequence[str], shortest: int, passage: int) -> None:
        tokens = _tokenized(texts)
        bounds = tokens.bounds()
        sizes = np.diff(bounds)
        self.too_short = int((sizes < shortest).sum())
        self._shortest = shortest
        self._tokens = tokens.hashes
        self._lengths = np.minimum(sizes, passage)
        stretches = np.where(sizes < shortest, 0, sizes - self._lengths + 1)
        owners = np.repeat(np.arange(len(texts)), stretches)
        starts = np.arange(len(owners)) - (stretches.cumsum() - stretches)[owners] + bounds[owners]
        is_varied = _distinct_tokens(tokens.hashes, starts, self._lengths[owners]) >= min(_FEWEST_DISTINCT, shortest)
        owners = owners[is_varied]
        starts = starts[is_varied]
        openings = run_hashes(tokens.hashes, shortest)[starts]
        order = np.argsort(openings)
        self._openings = openings[order]
        self._owners = owners[order]
        self._starts = starts[order]
        self._sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        self._sieve[top_bits(openings, _SIEVE_BITS)] = True

    def search(self, corpus: Corpus) -> dict[int, Row]:
        """By the text's position, the first file that holds it."""
        found: dict[int, Row] = {}
        is_found = np.zeros(len(self._lengths), np.bool_)
        with Progress("searching", count_files(corpus.shards("train")), "files") as progress:
            for shard in corpus.shards("train"):
                for batch in shard_columns(shard, ["content", "repo", "path"]):
                    for owner, file in self._matches(_tokenized(batch["content"]), is_found):
                        found[owner] = {"repo": batch["repo"][file], "path": batch["path"][file]}
                    progress.advance(len(batch["content"]))
        return found

    def _matches(self, files: Tokens, is_found: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
        openings = run_hashes(files.hashes, self._shortest)
        bounds = files.bounds()
        places = np.flatnonzero(self._sieve[top_bits(openings, _SIEVE_BITS)])
        first, last = (np.searchsorted(self._openings, openings[places], side) for side in ("left", "right"))
        for place, begin, end in zip(*(each[first < last] for each in (places, first, last)), strict=True):
            file = int(np.searchsorted(bounds, place, "right")) - 1
            entries = np.arange(begin, end)[~is_found[self._owners[begin:end]]]
            lengths = self._lengths[self._owners[entries]]
            following = files.hashes[place : bounds[file + 1]][: lengths.max(initial=0)]
            offsets = np.arange(len(following))
            stretches = self._tokens.take(self._starts[entries, None] + offsets, mode="clip")
            agrees = ((stretches == following) | (offsets >= lengths[:, None])).all(axis=1)
            for owner in np.unique(self._owners[entries[agrees & (lengths <= len(following))]]).tolist():
                is_found[owner] = True
                yield owner, file
