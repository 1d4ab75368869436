"""Which sequences each step takes. That depends only on the step's number, so resuming needs no other state."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codexlab.train.config import TrainConfig
from codexlab.train.data.splits import Split


@dataclasses.dataclass(frozen=True)
class Seen:
    """How far a model's training has got in one source, over all the runs that led to the model."""

    sequences: int = 0
    seeds: Sequence[Sequence[int]] = ()  # pairs of a position and the seed that shuffled the source from there on

    def with_seed(self, seed: int) -> "Seen":
        """Return this record with `seed` shuffling the sequences that are still to come."""
        if self.seeds and self.seeds[-1][1] == seed:
            return self
        return Seen(self.sequences, [*self.seeds, [self.sequences, seed]])


class Draw(NamedTuple):
    """One sequence of a batch."""

    source: int
    number: int  # in the source's training split
    position: int  # among all the sequences that have been drawn from the source


def source_shares(splits: Sequence[Split], weights: Sequence[float]) -> list[Fraction]:
    """Return each source's share of the sequences. Without weights, the shares follow the sources' sizes."""
    if not weights:
        weights = [split.size for split in splits]
    exact_weights = [Fraction(str(weight)) for weight in weights]
    total = sum(exact_weights)
    return [weight / total for weight in exact_weights]


class Order:
    """Shuffled passes over each source, interleaved by the sources' weights and cut into batches."""

    def __init__(self, splits: Sequence[Split], config: TrainConfig, seen: Sequence[Seen] = ()) -> None:
        """`seen` tells, for each source, how far the starting model has got. The order continues from there."""
        assert config.batch_size, "the plan works it out"
        self.batch_size = config.batch_size
        self.shares = source_shares(splits, config.weights)
        self.target_tokens: list[Fraction] = []  # what each source adds to an average sequence
        samples = config.rl.n if config.rl else 1  # in RL a sequence is a problem, whose samples are all targets
        self._seen: list[Seen] = []
        self._shuffles: list[_ShuffledPasses] = []
        for split, share, seen_before in zip(splits, self.shares, seen or [Seen()] * len(splits), strict=True):
            self.target_tokens.append(samples * share * Fraction(split.target_tokens, split.size))
            self._seen.append(seen_before.with_seed(config.seed))
            self._shuffles.append(_ShuffledPasses(split.size, self._seen[-1].seeds))

        # The run ends with the smaller budget, in sequences. An epoch is one pass over the first source.
        sequences_per_epoch = float(splits[0].size / self.shares[0])
        budgets = []
        if config.epochs is not None:
            budgets.append(config.epochs * sequences_per_epoch)
        if config.tokens is not None:
            steps = max(1, round(config.tokens / sum(self.target_tokens) / config.batch_size))
            budgets.append(steps * config.batch_size)
        self.sequences = math.ceil(min(budgets, default=sequences_per_epoch))
        self.steps = math.ceil(self.sequences / config.batch_size)

    def batch(self, step: int) -> list[Draw]:
        """Return the sequences of a step, counted from 1, for all processes together."""
        counts = self.drawn_by(step - 1)
        draws = []
        while sum(counts) < self._total_by(step):
            source = self._next_source(counts)
            position = self._seen[source].sequences + counts[source]
            draws.append(Draw(source, self._shuffles[source].number_at(position), position))
            counts[source] += 1
        return draws

    def drawn_by(self, step: int) -> list[int]:
        """Return how many sequences this run has drawn from each source by the end of a step."""
        total = self._total_by(step)
        # Start a little below the true counts, so that only the last few draws have to be replayed.
        counts = [max(0, math.floor((total - len(self.shares)) * share)) for share in self.shares]
        while sum(counts) < total:
            counts[self._next_source(counts)] += 1
        return counts

    def seen_after(self, step: int) -> list[Seen]:
        by_source = zip(self._seen, self.drawn_by(step), strict=True)
        return [Seen(seen.sequences + drawn, seen.seeds) for seen, drawn in by_source]

    def _total_by(self, step: int) -> int:
        return min(step * self.batch_size, self.sequences)

    def _next_source(self, counts: Sequence[int]) -> int:
        """Choose by Sainte-Laguë's rule, which keeps every stretch of the run close to the shares."""
        if len(counts) == 1:
            return 0
        return min(range(len(counts)), key=lambda source: (2 * counts[source] + 1) / self.shares[source])


class _ShuffledPasses:
    """One source's sequence numbers, pass after pass, each pass in a new order."""

    def __init__(self, size: int, seeds: Sequence[Sequence[int]]) -> None:
        self._size = size
        self._seeds = seeds
        self._epoch = -1
        self._permutation = np.arange(0)

    def number_at(self, position: int) -> int:
        epoch, offset = divmod(position, self._size)
        if epoch != self._epoch:
            self._epoch = epoch
            self._permutation = self._shuffle(epoch)
        return int(self._permutation[offset])

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        epoch_start = epoch * self._size
        seeds_so_far = [seed for start, seed in self._seeds if start <= epoch_start]
        permutation = np.random.default_rng([seeds_so_far[-1], epoch]).permutation(self._size)

        # A run that began within this pass, with another seed, shuffles only what was left of the pass.
        for start, seed in self._seeds:
            if epoch_start < start < epoch_start + self._size:
                np.random.default_rng([seed, epoch, start]).shuffle(permutation[start - epoch_start :])
        return permutation
