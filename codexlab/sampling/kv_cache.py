"""A paged KV cache whose blocks hold one token each, and so are called slots.

Forks share the slots of their common history. There are no reference counts: when slots run out, those that no block
table mentions are freed, and the pool grows if that is not enough.
"""

import weakref
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from codexlab.models.kernels.tiles import KeysAndValues
from codexlab.sampling.decoder import Branch, Prefix

IntArray = NDArray[np.int64]


class KVCache:
    """A prefix's `state` is the array of its slots, and a branch's `state` is its row in `block_table`.

    Slot 0 and row 0 are padding.

    Args:
        budget: The most slots that generated tokens may take, unless a single branch needs more.
        max_new_tokens: The most tokens in a branch.
    """

    def __init__(self, budget: int, max_new_tokens: int) -> None:
        self.block_table: IntArray = np.zeros((1, 0), np.int64)  # [branch, generated token]: its slot
        self.size = 1  # slots in the pool
        self.prefixes = weakref.WeakSet[Prefix]()  # a prompt keeps its slots for as long as its Prefix lives
        self.layers: dict[int, KeysAndValues] = {}  # each is [key head, slot, feature]
        self._budget = max(budget, max_new_tokens)
        self._max_new_tokens = max_new_tokens
        self._free_slots: IntArray = np.zeros(0, np.int64)
        self._budget_used = 0  # exact just after unused slots are freed; until then, an upper bound

    def write(self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> KeysAndValues:
        """Store a layer's new keys and values, which are [key head, token, feature], and return its whole pool."""
        if layer not in self.layers:
            padding_slot = (torch.zeros_like(key[:, :1]), torch.zeros_like(value[:, :1]))
            self.layers[layer] = self._resize(padding_slot)
        keys, values = self.layers[layer]
        return keys.index_copy_(1, slots, key), values.index_copy_(1, slots, value)

    def append_slots(
        self, branches: Sequence[Branch], max_branches: int, in_flight: Sequence[Branch] = ()
    ) -> list[Branch]:
        """Give a slot to the last token of as many branches as there is room for, and return those branches.

        The last tokens of `in_flight` have their slots already. The cache forgets every other branch.
        """
        # Build a new block table, in which each branch starts with a copy of its parent's row.
        kept = [*branches, *in_flight]
        lengths = np.array([len(branch.tokens) for branch in kept])
        width = lengths.max()
        parent_rows = [branch.state or 0 for branch in kept]
        inherited = self.block_table[[0, *parent_rows], :width]
        self.block_table = np.pad(inherited, [(0, 0), (0, width - inherited.shape[1])])
        for row, branch in enumerate(kept, start=1):
            branch.state = row

        chosen = self._choose_branches(lengths, len(branches), min(max_branches, len(branches)))
        self.block_table[chosen + 1, lengths[chosen] - 1] = self.allocate(len(chosen))
        self._budget_used += len(chosen)
        return [branches[index] for index in chosen.tolist()]

    def allocate(self, count: int) -> IntArray:
        if len(self._free_slots) < count:
            self._free_unused_slots()
            needed = self.size - len(self._free_slots) + count
            if 1.25 * needed > self.size:  # a pool this full would run out again too soon
                size_at_full_budget = self._budget + needed - self._budget_used
                doubled = min(2 * needed, size_at_full_budget)
                self._grow(max(doubled, needed + needed // 16))
        slots = self._free_slots[:count]
        self._free_slots = self._free_slots[count:]
        return slots

    def _choose_branches(self, lengths: IntArray, waiting: int, max_branches: int) -> IntArray:
        """Return the indices of the branches to decode in this step, chosen so that none need ever be preempted.

        While half the budget is free, these are the first branches. After that they are the longest, as many as are
        sure of room to finish. The longest always is: what a branch frees on finishing is what the next one lacks.
        The branches after the first `waiting` are in flight. They are not chosen, but their room to finish is kept.
        """
        watermark = self._budget - max(self._budget // 2, self._max_new_tokens)
        if self._budget_used + max_branches > watermark:
            self._free_unused_slots()
        if self._budget_used + max_branches <= watermark:
            return np.arange(max_branches)

        is_waiting = np.arange(len(lengths)) < waiting
        slots_to_finish = self._max_new_tokens - lengths + is_waiting
        longest_first = np.argsort(slots_to_finish, kind="stable")
        can_finish = np.cumsum(slots_to_finish[longest_first]) <= self._budget - self._budget_used
        sure_of_room = longest_first[: max(1, int(can_finish.sum()))]
        chosen: IntArray = sure_of_room[is_waiting[sure_of_room]][:max_branches]
        return chosen

    def _free_unused_slots(self) -> None:
        is_free = np.ones(self.size, bool)
        is_free[0] = False
        is_free[self.block_table] = False
        self._budget_used = self.size - 1 - int(is_free.sum())
        for prefix in self.prefixes:
            is_free[prefix.state] = False
        self._free_slots = np.flatnonzero(is_free)

    def _grow(self, size: int) -> None:
        if size <= self.size:
            return
        self._free_slots = np.concatenate([self._free_slots, np.arange(self.size, size)])
        self.size = size
        for layer, pool in self.layers.items():
            self.layers[layer] = self._resize(pool)

    def _resize(self, pool: KeysAndValues) -> KeysAndValues:
        keys, values = pool
        return _copy_with_slots(keys, self.size), _copy_with_slots(values, self.size)


def _copy_with_slots(tensor: torch.Tensor, slots: int) -> torch.Tensor:
    heads, old_slots, features = tensor.shape
    larger = tensor.new_empty(heads, slots, features)
    larger[:, :old_slots] = tensor
    return larger
