"""Mutable values that both processes hold a copy of, and that are kept alike for as long as both use them."""

import sys
from collections.abc import Callable
from operator import is_
from typing import Any

from .kinds import Kind, Parts

_ITEMS_A_VALUE_COSTS = 30  # to look at one, as against one of its items
_MOST_ITEMS_KEPT = 50_000
_UNUSED = 2  # references to a value: that of its entry, and that of the call which counts them


class Entry:
    """`parts` is what the value held when it last crossed; None while it is being filled."""

    __slots__ = ("handle", "kind", "parts", "value")

    def __init__(self, handle: int, value: Any, kind: Kind) -> None:
        self.handle = handle
        self.value = value
        self.kind = kind
        self.parts: Parts | None = None


class SharedValues:
    def __init__(self, kind_of: Callable[[type], Kind | None]) -> None:
        self.by_handle: dict[int, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self._kind_of = kind_of

    def add(self, handle: int, value: Any, kind: Kind) -> Entry:
        entry = self.by_handle[handle] = self.by_id[id(value)] = Entry(handle, value, kind)
        return entry

    def changed(self) -> list[Entry]:
        filled = [entry for entry in self.by_id.values() if entry.parts is not None]
        return [entry for entry in filled if not self._are_same(entry.kind.parts(entry.value), entry.parts or [])]

    def _are_same(self, now: Parts, before: Parts) -> bool:
        if len(now) != len(before):
            return False
        return all(map(is_, now, before)) or all(map(self._is_same, now, before))

    def _is_same(self, now: Any, before: Any) -> bool:
        """Some parts, such as an array's bytes, are made anew each time."""
        if now is before or type(now) is not type(before):
            return now is before
        if type(now) in (str, bytes, int):
            return bool(now == before)
        if type(now) is float:
            return bool(now.hex() == before.hex())
        kind = self._kind_of(type(now))
        return bool(kind and not kind.fill and self._are_same(kind.parts(now), kind.parts(before)))

    def drop_unused(self) -> list[int]:
        """Containers come before their items, so that dropping the first frees the second."""
        dropped = []
        for handle in list(self.by_handle):
            entry = self.by_handle[handle]
            if sys.getrefcount(entry.value) <= _UNUSED:
                self.drop(handle)
                dropped.append(handle)
        if not self.by_handle:  # a dictionary that was large stays slow to go through
            self.by_handle.clear()
            self.by_id.clear()
        return dropped

    def drop_all_if_large(self, is_pinned: Callable[[Any], bool]) -> list[int]:
        """Every message looks at all of them. Without this, data that both sides keep would slow each later call."""
        if not (entries := list(self.by_handle.values())):
            return []
        if sum(_ITEMS_A_VALUE_COSTS + len(entry.parts or ()) for entry in entries) <= _MOST_ITEMS_KEPT:
            return []
        dropped = [entry.handle for entry in entries if not is_pinned(entry.value)]
        for handle in dropped:
            self.drop(handle)
        return dropped

    def drop(self, handle: int) -> None:
        if entry := self.by_handle.pop(handle, None):
            self.by_id.pop(id(entry.value), None)
