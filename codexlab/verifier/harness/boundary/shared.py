"""Mutable values that both processes hold a copy of, and that are kept alike for as long as both use them."""

import sys
from collections.abc import Callable
from operator import is_
from typing import Any

from .kinds import Kind, Parts

_COST_OF_A_VALUE = 30  # checking a value for changes costs about as much as checking this many of its items
_MAX_TOTAL_COST = 50_000
_REFERENCES_IF_UNUSED = 2  # the entry's, and that of the call which counts the references


class Entry:
    """One shared value. `parts` is what the value held when it last crossed, or None while it is being filled."""

    __slots__ = ("handle", "kind", "parts", "value")

    def __init__(self, handle: int, value: Any, kind: Kind) -> None:
        self.handle = handle
        self.value = value
        self.kind = kind
        self.parts: Parts | None = None


class SharedValues:
    """This process's shared values, by the handle that messages use and by `id`."""

    def __init__(self, kind_of: Callable[[type], Kind | None]) -> None:
        self.by_handle: dict[int, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self._kind_of = kind_of

    def add(self, handle: int, value: Any, kind: Kind) -> Entry:
        entry = self.by_handle[handle] = self.by_id[id(value)] = Entry(handle, value, kind)
        return entry

    def changed(self) -> list[Entry]:
        """Return the entries whose values have changed since they last crossed."""
        filled = [entry for entry in self.by_id.values() if entry.parts is not None]
        return [entry for entry in filled if not self._are_same(entry.kind.parts(entry.value), entry.parts or [])]

    def _are_same(self, now: Parts, before: Parts) -> bool:
        if len(now) != len(before):
            return False
        # The first test settles most lists, with no loop in Python.
        return all(map(is_, now, before)) or all(map(self._is_same, now, before))

    def _is_same(self, now: Any, before: Any) -> bool:
        """Compare immutable parts by value, since some parts, such as an array's bytes, are made anew each time."""
        if now is before:
            return True
        if type(now) is not type(before):
            return False
        if type(now) in (str, bytes, int):
            return bool(now == before)
        if type(now) is float:  # so that NaN is the same as NaN, and 0.0 differs from -0.0
            return bool(now.hex() == before.hex())
        kind = self._kind_of(type(now))
        if kind is None or kind.fill:  # a proxy or a mutable value is the same only as itself
            return False
        return self._are_same(kind.parts(now), kind.parts(before))

    def drop_unused(self) -> list[int]:
        """Drop the values that this process no longer refers to, and return their handles.

        Containers come before their items, so that dropping a container frees its items in the same pass.
        """
        dropped = []
        for handle in list(self.by_handle):
            entry = self.by_handle[handle]
            if sys.getrefcount(entry.value) <= _REFERENCES_IF_UNUSED:
                self.drop(handle)
                dropped.append(handle)
        if not self.by_handle:  # a dictionary that was large stays slow to go through
            self.by_handle.clear()
            self.by_id.clear()
        return dropped

    def drop_all_if_large(self, is_pinned: Callable[[Any], bool]) -> list[int]:
        """Drop every value that is not pinned, if together they are large. Return the dropped handles.

        Every message checks all the values for changes, so large data that both sides keep would slow each later call.
        """
        entries = list(self.by_handle.values())
        total_cost = 0
        for entry in entries:
            total_cost += _COST_OF_A_VALUE + len(entry.parts or ())
        if total_cost <= _MAX_TOTAL_COST:
            return []
        dropped = [entry.handle for entry in entries if not is_pinned(entry.value)]
        for handle in dropped:
            self.drop(handle)
        return dropped

    def drop(self, handle: int) -> None:
        if entry := self.by_handle.pop(handle, None):
            self.by_id.pop(id(entry.value), None)
