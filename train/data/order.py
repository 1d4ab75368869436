"""Which sequences a step takes. It is a function of the step, so resuming needs nothing else."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from codexlab.train.config import TrainConfig
from codexlab.train.data.splits import Split


@dataclasses.dataclass(frozen=True)
class Seen:
    """How far a model's training has got in one source, and from which sequence on each seed shuffled it."""

    sequences: int = 0
    seeds: Sequence[Sequence[int]] = ()

    def going_on_with(self, seed: int) -> "Seen":
        is_same = self.seeds and self.seeds[-1][1] == seed
        return self if is_same else Seen(self.sequences, [*self.seeds, [self.sequences, seed]])


class Draw(NamedTuple):
    source: int
    number: int  # in the source's training split
    position: int  # among all that have been drawn from the source


def source_shares(splits: Sequence[Split], weights: Sequence[float]) -> list[Fraction]:
    """Each source's share of the sequences."""
    exact = [Fraction(str(weight)) for weight in weights or [split.size for split in splits]]
    return [weight / sum(exact) for weight in exact]


class Order:
    """Shuffled passes over each source, interleaved by their weights and cut into batches."""

    def __init__(self, splits: Sequence[Split], config: TrainConfig, seen: Sequence[Seen] = ()) -> None:
        assert config.batch_size, "the plan works it out"
        self.batch_size = config.batch_size
        self._seen = [each.going_on_with(config.seed) for each in seen or [Seen()] * len(splits)]
        self._passes = [_Passes(split.size, each) for split, each in zip(splits, self._seen, strict=True)]
        self.shares = source_shares(splits, config.weights)
        self.target_tokens = [  # that each source adds to an average sequence
            share * Fraction(split.target_tokens, split.size) for share, split in zip(self.shares, splits, strict=True)
        ]
        epoch = float(splits[0].size / self.shares[0])
        budgets = [] if config.epochs is None else [config.epochs * epoch]
        if config.tokens is not None:
            steps = max(1, round(config.tokens / sum(self.target_tokens) / config.batch_size))
            budgets.append(steps * config.batch_size)
        self.examples = math.ceil(min(budgets, default=epoch))
        self.steps = math.ceil(self.examples / config.batch_size)

    def batch(self, step: int) -> list[Draw]:
        counts = self.drawn_by(step - 1)
        draws = []
        while sum(counts) < min(step * self.batch_size, self.examples):
            source = self._next_source(counts)
            position = self._seen[source].sequences + counts[source]
            draws.append(Draw(source, self._passes[source].number_at(position), position))
            counts[source] += 1
        return draws

    def drawn_by(self, step: int) -> list[int]:
        """From each source, by the end of that step."""
        total = min(step * self.batch_size, self.examples)
        counts = [max(0, math.floor((total - len(self.shares)) * share)) for share in self.shares]
        while sum(counts) < total:
            counts[self._next_source(counts)] += 1
        return counts

    def seen_after(self, step: int) -> list[Seen]:
        drawn = zip(self._seen, self.drawn_by(step), strict=True)
        return [Seen(seen.sequences + count, seen.seeds) for seen, count in drawn]

    def _next_source(self, counts: Sequence[int]) -> int:
        """Sainte-Laguë's rule, which keeps every stretch of the run close to the shares."""
        if len(counts) == 1:
            return 0
        return min(range(len(counts)), key=lambda source: (2 * counts[source] + 1) / self.shares[source])


class _Passes:
    def __init__(self, size: int, seen: Seen) -> None:
        self._size = size
        self._seeds = seen.seeds
        self._epoch = -1
        self._permutation = np.arange(0)

    def number_at(self, position: int) -> int:
        epoch, offset = divmod(position, self._size)
        if epoch != self._epoch:
            self._epoch = epoch
            begin = epoch * self._size
            seed = [seed for start, seed in self._seeds if start <= begin][-1]
            self._permutation = np.random.default_rng([seed, epoch]).permutation(self._size)
            for start, seed in self._seeds:
                if begin < start < begin + self._size:  # another seed shuffles only what is left of the pass
                    np.random.default_rng([seed, epoch, start]).shuffle(self._permutation[start - begin :])
        return int(self._permutation[offset])
