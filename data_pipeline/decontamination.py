"""Finding benchmark problems in code, by runs of words: indentation, quotes and comment marks do not hide one."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Dropped
from codexlab.problems.forms.mbpp import mbpp_number
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set
from codexlab.settings.checks import require_fraction, require_positive
from codexlab.tokenizer.code_tokens import Hashes, Tokens, run_hashes, tokenize, top_bits

_RUN_LENGTH = 6
# Shorter texts, such as `return x + y`, are in countless files that have nothing to do with a benchmark.
_FEWEST_WORDS = {"statement": 8, "description": 10, "solution": 14}
_FIRST_EXAMPLE = re.compile(r">>>|\b(?:for )?examples?\b|\bassert\b|-----", re.IGNORECASE)
_SIEVE_BITS = 22


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecontaminationConfig:
    """What is kept out of the training data.

    Attributes:
        benchmarks: Drop whatever holds a problem of these, named as for --problems. [] drops nothing.
        contamination_share: The share of a problem's statement or solution that counts as holding it.
    """

    benchmarks: tuple[str, ...] = ("humaneval",)
    contamination_share: float = 0.7

    def __post_init__(self) -> None:
        require_positive(self, "contamination_share")
        require_fraction(self, "contamination_share")


class Benchmarks:
    def __init__(self, config: DecontaminationConfig) -> None:
        self._sets = [load_problem_set(name) for name in config.benchmarks]
        self._share = config.contamination_share
        self.names = [each.name for each in self._sets]
        self.paths = [each.path for each in self._sets]
        self.fingerprint = digest([each.fingerprint() for each in self._sets])

    def index(self) -> "BenchmarkIndex":
        return BenchmarkIndex.of(problem for each in self._sets for problem in each.problems)

    def screen(self, candidates: Iterable[Problem | Dropped]) -> Iterator[Problem | Dropped]:
        index = self.index()
        # MBPP's editions reword their tasks, and share their numbers.
        numbered = {mbpp_number(each.task_id): each.task_id for chosen in self._sets for each in chosen.problems}
        numbered.pop(None, None)
        for each in candidates:
            if isinstance(each, Problem) and (same := numbered.get(mbpp_number(each.task_id))):
                each = Dropped.of(each, "benchmark", same)
            elif isinstance(each, Problem):
                text = f"{each.prompt}\n{each.canonical_solution}".encode(errors="replace")
                if found := index.found_in(tokenize([text]), self._share):
                    each = Dropped.of(each, "benchmark", found[0])
            yield each


@dataclasses.dataclass(frozen=True)
class BenchmarkIndex:
    runs: Hashes  # sorted
    owners: NDArray[np.intp]  # the text that each run is from
    sizes: NDArray[np.intp]  # each text's number of runs
    task_ids: NDArray[np.str_]
    sieve: NDArray[np.bool_]  # by a run's top bits: small enough to stay in the cache, unlike `runs`

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Self:
        task_ids = []
        sets = []
        for problem in problems:
            for runs in _distinctive_runs(problem):
                task_ids.append(problem.task_id)
                sets.append(runs)
        runs = np.concatenate([np.empty(0, np.uint64), *sets])
        sizes = np.array([*map(len, sets)], np.intp)
        order = np.argsort(runs)
        sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        sieve[top_bits(runs, _SIEVE_BITS)] = True
        return cls(
            runs[order], np.repeat(np.arange(len(sets)), sizes)[order], sizes, np.array(task_ids, np.str_), sieve
        )

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def found_in(self, tokens: Tokens, share: float) -> dict[int, str]:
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
            if shares.max() >= share:
                found[text] = str(self.task_ids[owners[shares.argmax()]])
        return found


def _distinctive_runs(problem: Problem) -> Iterator[Hashes]:
    statement = problem.docstring or problem.prompt
    texts = [statement, _FIRST_EXAMPLE.split(statement)[0], problem.canonical_solution]
    words, bounds = tokenize([text.encode(errors="replace") for text in texts]).words()
    for fewest, start, end in zip(_FEWEST_WORDS.values(), bounds, bounds[1:], strict=False):
        if end - start >= fewest:
            yield np.unique(run_hashes(words[start:end], _RUN_LENGTH))
