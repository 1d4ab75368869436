"""Keys and values, in a slot for each token. Forks share their history's slots, and the pool grows as it fills."""

import weakref
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from codexlab.models.kernels.attention import Pair
from codexlab.sampling.decoder import Branch, Prefix

Slots = NDArray[np.int64]


class Cache:
    """A prefix's state is its slots, and a branch's is its row in `table`. Slot 0 and row 0 stand for none.

    Args:
        budget: The most slots that branches may hold, unless a single branch needs more.
        longest: The most tokens in a branch.
    """

    def __init__(self, budget: int, longest: int) -> None:
        self.table: Slots = np.zeros((1, 0), np.int64)
        self.size = 1
        self.prefixes = weakref.WeakSet[Prefix]()
        self._budget = max(budget, longest)
        self._longest = longest
        self.layers: dict[int, Pair] = {}
        self._free: Slots = np.zeros(0, np.int64)
        self._held = 0  # by branches; between sweeps, an upper bound

    def write(self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Pair:
        """Store these, given as [key head, token, feature], and return the layer's pool."""
        if layer not in self.layers:
            self.layers[layer] = self._grown((torch.zeros_like(key[:, :1]), torch.zeros_like(value[:, :1])))
        keys, values = self.layers[layer]
        return keys.index_copy_(1, slots, key), values.index_copy_(1, slots, value)

    def extend(self, branches: Sequence[Branch], most: int) -> list[Branch]:
        """Give a slot to the last token of as many as there is room for, and return those. All others are dropped."""
        lengths = np.array([len(branch.tokens) for branch in branches])
        inherited = self.table[[0, *(branch.state or 0 for branch in branches)], : lengths.max()]
        self.table = np.pad(inherited, [(0, 0), (0, lengths.max() - inherited.shape[1])])
        for row, branch in enumerate(branches, start=1):
            branch.state = row
        chosen = self._choose(lengths, min(most, len(branches)))
        self.table[chosen + 1, lengths[chosen] - 1] = self.allocate(len(chosen))
        self._held += len(chosen)
        return [branches[index] for index in chosen.tolist()]

    def allocate(self, count: int) -> Slots:
        if len(self._free) < count:
            self._sweep()
            used = self.size - len(self._free) + count
            if 1.25 * used > self.size:  # or the next sweep would come too soon
                self._grow(max(min(2 * used, self._budget + used - self._held), used + used // 16))
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def _choose(self, lengths: NDArray[np.int64], most: int) -> NDArray[np.int64]:
        """The first ones while half the budget is free. Then the longest, as many as are sure of room to finish.

        The longest always is, since what it frees on finishing is what the next lacks. So nothing is ever evicted.
        """
        loose = self._budget - max(self._budget // 2, self._longest)
        if self._held + most > loose:
            self._sweep()
        if self._held + most <= loose:
            return np.arange(most)
        longest_first = np.argsort(-lengths, kind="stable")[:most]
        needs = np.cumsum(self._longest + 1 - lengths[longest_first])
        return longest_first[: max(1, int((needs <= self._budget - self._held).sum()))]

    def _sweep(self) -> None:
        is_free = np.ones(self.size, bool)
        is_free[0] = is_free[self.table] = False
        self._held = self.size - 1 - int(is_free.sum())
        for prefix in self.prefixes:
            is_free[prefix.state] = False
        self._free = np.flatnonzero(is_free)

    def _grow(self, size: int) -> None:
        if size > self.size:
            self._free = np.concatenate([self._free, np.arange(self.size, size)])
            self.size = size
            for layer, pair in self.layers.items():
                self.layers[layer] = self._grown(pair)

    def _grown(self, pair: Pair) -> Pair:
        keys, values = (old.new_empty(len(old), self.size, old.shape[2]) for old in pair)
        keys[:, : pair[0].shape[1]], values[:, : pair[1].shape[1]] = pair
        return keys, values
