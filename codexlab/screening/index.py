"""Finding benchmark problems in code by word n-grams, so that indentation, quotes and comment marks hide none."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from codexlab.problems.problem import Problem
from codexlab.tokenizer.code_tokens import Hashes, Tokens, ngram_hashes, tokenize, top_bits

_NGRAM_WORDS = 6
# Shorter texts, such as `return x + y`, are in countless files that have nothing to do with a benchmark.
_FEWEST_WORDS = {"statement": 8, "description": 10, "solution": 14, "opening": 8}
_FIRST_EXAMPLE = re.compile(r">>>|\b(?:for )?examples?\b|\bassert\b|-----", re.IGNORECASE)
# "Write a function to find the area of a" is most of many a task that is not the benchmark's. So a short text that
# starts with this boilerplate counts only if all of it is found.
_BOILERPLATE = re.compile(r"\W*write a (python )?function", re.IGNORECASE)
_FEWEST_WORDS_WITH_BOILERPLATE = 16
_SIEVE_BITS = 22


class Match(NamedTuple):
    benchmark: str
    task_id: str


class HashedText(NamedTuple):
    """A problem's statement or its solution, as the hashes of its distinct n-grams."""

    match: Match
    ngrams: Hashes
    counts_only_whole: bool = False


def hashed_texts(benchmark: str, problem: Problem) -> Iterator[HashedText]:
    """Yield each part of the problem that is long enough to identify it."""
    statement = problem.docstring or problem.prompt
    texts = {
        "statement": statement,
        "description": _FIRST_EXAMPLE.split(statement)[0],
        "solution": problem.canonical_solution,
    }
    if problem.origin:  # its source file is known to exist, however short its parts are
        signature = problem.signature[problem.signature.rfind("def ") :]
        texts["opening"] = signature + statement.partition(">>>")[0]

    all_words, bounds = tokenize([text.encode(errors="replace") for text in texts.values()]).words()
    for position, (kind, text) in enumerate(texts.items()):
        words = all_words[bounds[position] : bounds[position + 1]]
        if len(words) >= _FEWEST_WORDS[kind]:
            ngrams = np.unique(ngram_hashes(words, _NGRAM_WORDS))
            is_mostly_boilerplate = len(words) < _FEWEST_WORDS_WITH_BOILERPLATE and bool(_BOILERPLATE.match(text))
            yield HashedText(Match(benchmark, problem.task_id), ngrams, counts_only_whole=is_mostly_boilerplate)


def write_texts(texts: Sequence[HashedText], path: Path) -> None:
    matches, ngrams, counts_only_whole = zip(*texts, strict=True)
    sizes = [len(hashes) for hashes in ngrams]
    np.savez_compressed(path, matches=matches, sizes=sizes, runs=np.concatenate(ngrams), whole=counts_only_whole)


@functools.cache
def read_texts(path: Path) -> tuple[HashedText, ...]:
    with np.load(path) as arrays:
        matches = [Match(*pair) for pair in arrays["matches"].tolist()]
        ngrams = np.split(arrays["runs"], np.cumsum(arrays["sizes"])[:-1])
        counts_only_whole = arrays["whole"].tolist()
    return tuple(map(HashedText, matches, ngrams, counts_only_whole))


@dataclasses.dataclass(frozen=True)
class BenchmarkIndex:
    """The n-grams of all the benchmarks' texts, for searching many files at once. The fields name its saved arrays."""

    runs: Hashes  # every text's n-grams, sorted
    owners: NDArray[np.intp]  # for each n-gram, the text that it is from
    sizes: NDArray[np.intp]  # for each text, its number of n-grams
    counts_only_whole: NDArray[np.bool_]  # for each text
    matches: NDArray[np.str_]  # for each text, its benchmark and task id
    sieve: NDArray[np.bool_]  # whether any n-gram has these top bits: unlike `runs`, it fits in the CPU's cache

    @classmethod
    def of(cls, texts: Sequence[HashedText]) -> Self:
        ngrams = np.concatenate([np.empty(0, np.uint64), *(text.ngrams for text in texts)])
        sizes = np.array([len(text.ngrams) for text in texts], np.intp)
        owners = np.repeat(np.arange(len(texts)), sizes)
        order = np.argsort(ngrams)
        sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        sieve[top_bits(ngrams, _SIEVE_BITS)] = True
        return cls(
            runs=ngrams[order],
            owners=owners[order],
            sizes=sizes,
            counts_only_whole=np.array([text.counts_only_whole for text in texts], np.bool_),
            matches=np.array([text.match for text in texts], np.str_),
            sieve=sieve,
        )

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def search(self, tokens: Tokens, share: float, enough_ngrams: int | None = None) -> dict[int, Match]:
        """Return a problem for each tokenized file that contains at least `share` of one, by the file's position.

        With `enough_ngrams`, so many of a problem's n-grams count as all of it.
        """
        words, bounds = tokens.words()
        ngrams = ngram_hashes(words, _NGRAM_WORDS)
        positions = np.flatnonzero(self.sieve[top_bits(ngrams, _SIEVE_BITS)])
        if not len(positions):
            return {}

        # Of the n-grams that pass the sieve, keep those that are in the index and do not run on into the next file.
        ngrams = ngrams[positions]
        files = np.searchsorted(bounds, positions, side="right") - 1
        is_in_index = self.runs[np.searchsorted(self.runs, ngrams) % len(self.runs)] == ngrams
        is_in_one_file = positions + _NGRAM_WORDS <= bounds[files + 1]
        is_hit = is_in_index & is_in_one_file
        ngrams = ngrams[is_hit]
        files = files[is_hit]

        matches = {}
        for file in np.unique(files).tolist():
            if match := self._best_match(np.unique(ngrams[files == file]), share, enough_ngrams):
                matches[file] = match
        return matches

    def _best_match(self, ngrams: Hashes, min_share: float, enough_ngrams: int | None) -> Match | None:
        """Return the problem of the text that has the largest share of its n-grams among these, if that is enough."""
        starts = np.searchsorted(self.runs, ngrams)
        ends = np.searchsorted(self.runs, ngrams, side="right")
        owners = np.concatenate([self.owners[start:end] for start, end in zip(starts, ends, strict=True)])
        texts, hits = np.unique(owners, return_counts=True)
        shares = hits / self.sizes[texts]
        shares[self.counts_only_whole[texts] & (shares < 1)] = 0
        if enough_ngrams:
            shares[hits >= enough_ngrams] = 1
        if shares.max() < min_share:
            return None
        return Match(*self.matches[texts[shares.argmax()]].tolist())
