"""Finding problems in code, by runs of words: indentation, quotes and comment marks do not hide one."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from codexlab.problems.problem import Problem
from codexlab.tokenizer.code_tokens import Hashes, Tokens, run_hashes, tokenize, top_bits

_RUN_LENGTH = 6
# Shorter texts, such as `return x + y`, are in countless files that have nothing to do with a benchmark.
_FEWEST_WORDS = {"statement": 8, "description": 10, "solution": 14, "opening": 8}
_FIRST_EXAMPLE = re.compile(r">>>|\b(?:for )?examples?\b|\bassert\b|-----", re.IGNORECASE)
# "Write a function to find the area of a" is most of many a task that is not the benchmark's.
_FORMULA = re.compile(r"\W*write a (python )?function", re.IGNORECASE)
_WORDS_BEYOND_A_FORMULA = 16
_SIEVE_BITS = 22


class Match(NamedTuple):
    benchmark: str
    task_id: str


class HashedText(NamedTuple):
    """A problem's statement or its solution."""

    match: Match
    runs: Hashes
    counts_only_whole: bool = False


def hashed_texts(benchmark: str, problem: Problem) -> Iterator[HashedText]:
    statement = problem.docstring or problem.prompt
    description = _FIRST_EXAMPLE.split(statement)[0]
    texts = {"statement": statement, "description": description, "solution": problem.canonical_solution}
    if problem.origin:  # its source file is known to exist, however short its parts are
        signature = problem.signature[problem.signature.rfind("def ") :]
        texts["opening"] = signature + statement.partition(">>>")[0]
    words, bounds = tokenize([text.encode(errors="replace") for text in texts.values()]).words()
    for kind, start, end in zip(texts, bounds, bounds[1:], strict=False):
        if end - start >= _FEWEST_WORDS[kind]:
            runs = np.unique(run_hashes(words[start:end], _RUN_LENGTH))
            is_mostly_formula = end - start < _WORDS_BEYOND_A_FORMULA and bool(_FORMULA.match(texts[kind]))
            yield HashedText(Match(benchmark, problem.task_id), runs, is_mostly_formula)


def write_texts(texts: Sequence[HashedText], path: Path) -> None:
    matches, runs, whole = zip(*texts, strict=True)
    np.savez_compressed(path, matches=matches, sizes=[*map(len, runs)], runs=np.concatenate(runs), whole=whole)


@functools.cache
def read_texts(path: Path) -> tuple[HashedText, ...]:
    with np.load(path) as arrays:
        runs = np.split(arrays["runs"], np.cumsum(arrays["sizes"])[:-1])
        return tuple(map(HashedText, map(Match._make, arrays["matches"].tolist()), runs, arrays["whole"].tolist()))


@dataclasses.dataclass(frozen=True)
class BenchmarkIndex:
    runs: Hashes  # sorted
    owners: NDArray[np.intp]  # the text that each run is from
    sizes: NDArray[np.intp]  # each text's number of runs
    counts_only_whole: NDArray[np.bool_]  # of each text
    matches: NDArray[np.str_]  # each text's benchmark and task id
    sieve: NDArray[np.bool_]  # by a run's top bits: small enough to stay in the cache, unlike `runs`

    @classmethod
    def of(cls, texts: Sequence[HashedText]) -> Self:
        runs = np.concatenate([np.empty(0, np.uint64), *(text.runs for text in texts)])
        sizes = np.array([len(text.runs) for text in texts], np.intp)
        order = np.argsort(runs)
        owners = np.repeat(np.arange(len(texts)), sizes)
        sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        sieve[top_bits(runs, _SIEVE_BITS)] = True
        whole = np.array([text.counts_only_whole for text in texts], np.bool_)
        return cls(runs[order], owners[order], sizes, whole, np.array([text.match for text in texts], np.str_), sieve)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def found_in(self, tokens: Tokens, share: float) -> dict[int, Match]:
        """By the text's position, a problem that it holds at least `share` of."""
        words, bounds = tokens.words()
        runs = run_hashes(words, _RUN_LENGTH)
        places = np.flatnonzero(self.sieve[top_bits(runs, _SIEVE_BITS)])
        if not len(places):
            return {}
        texts = np.searchsorted(bounds, places, side="right") - 1
        is_known = self.runs[np.searchsorted(self.runs, runs[places]) % len(self.runs)] == runs[places]
        is_hit = is_known & (places + _RUN_LENGTH <= bounds[texts + 1])
        places = places[is_hit]
        texts = texts[is_hit]
        found = {}
        for text in np.unique(texts).tolist():
            held = np.unique(runs[places[texts == text]])
            spans = zip(np.searchsorted(self.runs, held), np.searchsorted(self.runs, held, side="right"), strict=True)
            owners, counts = np.unique(np.concatenate([self.owners[a:b] for a, b in spans]), return_counts=True)
            shares = counts / self.sizes[owners]
            shares[self.counts_only_whole[owners] & (shares < 1)] = 0
            if shares.max() >= share:
                found[text] = Match(*self.matches[owners[shares.argmax()]].tolist())
        return found
