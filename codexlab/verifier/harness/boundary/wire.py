"""Turns values into messages that JSON can hold, and back.

A message is `[classes, shells, kept, contents, dropped, values]`. A value is one of JSON's own, or a list:

| list | stands for |
|---|---|
| `[CLASS, *parts]` | an immutable value |
| `["class", CLASS]` | a class |
| `["@", HANDLE]` | anything that has an identity: a mutable value, or something in `kept` |

Mutable values are listed flat, as empty `shells` and then `contents`, so neither a cycle nor a long chain recurses.
`contents` also brings the changes to values that crossed earlier, and `dropped` those that the sender no longer uses.
`kept` says once what each further handle stands for:

| list | stands for |
|---|---|
| `[HANDLE, "proxy", CLASS]`, `[HANDLE, "coroutine"]` | an object that stays where it is |
| `[HANDLE, "copy", CLASS, *parts]` | an immutable value, whose original is kept for the sake of its methods |
| `[HANDLE, "named", MODULE, NAME]` | a library's function or module, which only the sample's side accepts |
"""

import itertools
import types
from typing import Any, Protocol

from .classes import Classes, Reference
from .kinds import EXCEPTION, Kind, Parts
from .mirrors import Owner, is_mirror
from .shared import Entry, SharedValues

_ALWAYS_JSON = frozenset({type(None), bool, float, str})
_JSON = _ALWAYS_JSON | {int}
_JSON_INT_BOUND = 10**100  # a larger integer crosses in hexadecimal
# Through any of these, the other process could reach everything in this one.
_NEVER_SENT = (types.FrameType, types.TracebackType, types.CellType)


class Side(Owner, Protocol):
    """What differs between the two processes."""

    is_tests: bool

    def find_class(self, module: str, qualified_name: str) -> type | None: ...

    def library_name(self, value: Any) -> tuple[str, str] | None: ...

    def find_named(self, module: str, qualified_name: str) -> Any: ...

    def check_attributes(self, value: Any) -> None: ...


class Wire:
    """One process's encoder and decoder, with all that it remembers of earlier messages."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self.classes = Classes(side, side.find_class, trusts_other_side=not side.is_tests)
        self._shared = SharedValues(self.classes.kind_of)
        # The tests' handles are positive and the sample's negative, so the two never collide.
        self._new_handles = itertools.count(1) if side.is_tests else itertools.count(-1, -1)

        # What keeps its handle for good: objects that are lent, their proxies, and copies that have an original.
        self._kept: dict[int, Any] = {}
        self._kept_handles: dict[int, int] = {}  # by the `id` of each kept value
        self._lent_ids: set[int] = set()

        # The pieces of the next message to be sent.
        self._unfilled: list[Entry] = []
        self._shells: list[list[Any]] = []
        self._unsent_kept: list[list[Any]] = []
        self._dropped: list[int] = []

        # The pieces of messages that are being received.
        self._unread_kept: dict[int, list[Any]] = {}
        self._arriving: dict[int, Any] = {}  # held while any message is being decoded
        self._decode_depth = 0

        self.has_changed_ours = False  # whether the other side has ever changed a value that began on this one

    @property
    def has_lent(self) -> bool:
        return bool(self._lent_ids)

    def is_lent(self, value: Any) -> bool:
        """Return whether the value is an object of this process that the other process has a proxy for."""
        return id(value) in self._lent_ids

    def forget_large_values(self) -> None:
        self._dropped += self._shared.drop_all_if_large(lambda value: id(value) in self._kept_handles)

    def _keep(self, value: Any, handle: int) -> int:
        self._kept[handle] = value
        self._kept_handles[id(value)] = handle
        return handle

    def _lend(self, value: Any) -> int:
        self._lent_ids.add(id(value))
        return self._keep(value, next(self._new_handles))

    # Sending.

    def encode(self, values: Parts) -> list[Any]:
        self._unfilled = self._shared.changed()
        root = [self._encode(value) for value in values]
        contents = []
        for entry in self._unfilled:  # which grows as new values are met
            entry.parts = entry.kind.parts(entry.value)
            contents.append([entry.handle, self._encode_parts(entry.parts)])
        self._unfilled = []
        dropped = self._dropped + self._shared.drop_unused()
        message = [self.classes.unsent, self._shells, self._unsent_kept, contents, dropped, root]
        self.classes.unsent = []
        self._shells = []
        self._unsent_kept = []
        self._dropped = []
        return message

    def _encode_parts(self, parts: Parts) -> Parts:
        # Most lists hold only numbers or texts, and need no loop in Python.
        classes = set(map(type, parts))
        if classes <= _ALWAYS_JSON:
            return parts
        if classes == {int} and min(parts) > -_JSON_INT_BOUND and max(parts) < _JSON_INT_BOUND:
            return parts
        return [self._encode(part) for part in parts]

    def _encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _ALWAYS_JSON or (cls is int and -_JSON_INT_BOUND < value < _JSON_INT_BOUND):
            return value
        if cls is tuple:  # the commonest by far
            return ["builtins.tuple", *self._encode_parts(value)]

        # A value that has crossed before is only named.
        if entry := self._shared.by_id.get(id(value)):
            return ["@", entry.handle]
        if handle := self._kept_handles.get(id(value)):
            return ["@", handle]

        cls, kind = self.classes.crossing(cls)
        if kind is None:
            return self._encode_object(value)
        reference = self.classes.reference(cls)
        # The other side has only a mirror of a class that it was told of, and asks the original for the rest.
        has_original = isinstance(reference, int) or kind is EXCEPTION
        if kind.fill:  # a mutable value: its shell is queued now, and `encode` adds its contents
            handle = self._lend(value) if has_original else next(self._new_handles)
            self._unfilled.append(self._shared.add(handle, value, kind))
            self._shells.append([handle, reference, *kind.shape(value)])
            return ["@", handle]
        parts = self._encode_parts(kind.parts(value))
        if has_original:
            return self._define(self._lend(value), "copy", reference, *parts)
        return [reference, *parts]

    def _encode_object(self, value: Any) -> Any:
        """Encode something that does not cross by value."""
        cls = type(value)
        if cls in _NEVER_SENT:
            return None
        if issubclass(cls, type):
            return ["class", self.classes.reference(value)]
        if name := self._side.library_name(value):
            return self._define(self._keep(value, next(self._new_handles)), "named", *name)
        if cls is types.CoroutineType:
            return self._define(self._lend(value), "coroutine")
        return self._define(self._lend(value), "proxy", self.classes.reference(cls))

    def _define(self, handle: int, *definition: Any) -> list[Any]:
        self._unsent_kept.append([handle, *definition])
        return ["@", handle]

    # Receiving.

    def decode(self, message: list[Any]) -> Parts:
        descriptions, shells, kept, contents, dropped, values = message
        for description in descriptions:
            self.classes.learn(*description)
        for handle, reference, *shape in shells:
            self._make_shell(handle, reference, shape)
        for handle, *definition in kept:
            self._unread_kept[handle] = definition

        # Hashing a proxy starts another exchange in the middle of this one. That exchange must not send values that
        # are unfinished or have been dropped, nor take away a value that this message still names.
        by_handle = self._shared.by_handle
        to_fill = [(by_handle[handle], parts) for handle, parts in reversed(contents)]
        for entry, _ in to_fill:
            entry.parts = None
            self._arriving[entry.handle] = entry.value
        for handle in dropped:
            if handle in by_handle:
                self._arriving[handle] = by_handle[handle].value
                self._shared.drop(handle)

        # Items are filled before their containers, and sets and dictionaries last, since they hash their keys.
        self._decode_depth += 1
        for entry, parts in sorted(to_fill, key=lambda filling: filling[0].kind.hashes_parts):
            self._fill(entry, parts)
        decoded = self._decode_parts(values)
        self._decode_depth -= 1
        if not self._decode_depth:
            self._arriving.clear()
        return decoded

    def _make_shell(self, handle: int, reference: Reference, shape: Parts) -> None:
        cls, kind = self._class_and_kind(reference, is_mutable=True)
        if not set(map(type, shape)) <= _JSON:
            raise ValueError("a shape holds only numbers and texts")
        value = kind.build(cls, *shape)
        self._shared.add(self._check_new_handle(handle), value, kind)
        if is_mirror(cls):
            self._keep(value, handle)

    def _fill(self, entry: Entry, parts: Parts) -> None:
        assert entry.kind.fill
        entry.kind.fill(entry.value, self._decode_parts(parts))
        entry.parts = entry.kind.parts(entry.value)
        if entry.kind.has_attributes:
            self._side.check_attributes(entry.value)
        self.has_changed_ours |= self._is_ours(entry.handle)

    def _decode_parts(self, parts: Parts) -> Parts:
        if type(parts) is list and set(map(type, parts)) <= _JSON:
            return parts
        return [self._decode(part) for part in parts]

    def _decode(self, node: Any) -> Any:
        if type(node) in _JSON:
            return node
        match node:
            case ["builtins.tuple", *parts]:
                return tuple(self._decode_parts(parts))
            case ["@", handle]:
                if entry := self._shared.by_handle.get(handle):
                    return entry.value
                if handle in self._arriving:
                    return self._arriving[handle]
                if handle in self._unread_kept:
                    self._keep(self._read_kept(handle), self._check_new_handle(handle))
                return self._kept[handle]
            case ["class", reference]:
                return self.classes.resolve(reference).as_value
            case [reference, *parts]:
                return self._build(reference, parts)
        raise ValueError("a value has no known form")

    def _read_kept(self, handle: int) -> Any:
        match self._unread_kept.pop(handle):
            case ["proxy", reference]:
                return self._new_proxy(self.classes.resolve(reference).of_instances)
            case ["coroutine"]:
                return self._awaiting(handle)
            case ["copy", reference, *parts]:
                return self._build(reference, parts)
            case ["named", module, name]:
                return self._side.find_named(module, name)
        raise ValueError("a handle has no known form")

    def _build(self, reference: Reference, parts: Parts) -> Any:
        cls, kind = self._class_and_kind(reference, is_mutable=False)
        value = kind.build(cls, *self._decode_parts(parts))
        if kind.has_attributes:
            self._side.check_attributes(value)
        return value

    def _class_and_kind(self, reference: Reference, is_mutable: bool) -> tuple[type, Kind]:
        cls = self.classes.resolve(reference).of_instances
        kind = self.classes.kind_of(cls)
        if kind is None or bool(kind.fill) != is_mutable:
            raise ValueError(f"{cls.__name__} does not cross in this form")
        return cls, kind

    def _new_proxy(self, cls: type) -> Any:
        is_proxy_class = cls is object or (is_mirror(cls) and self.classes.kind_of(cls) is None)
        if not is_proxy_class:
            raise ValueError(f"{cls.__name__} does not cross as a proxy")
        return object.__new__(cls)

    def _awaiting(self, handle: int) -> Any:
        """Return a coroutine that awaits the other process's, since an event loop takes only a real coroutine."""

        async def result() -> Any:
            return self._side.ask("__await__", self._kept[handle])

        return result()

    def _is_ours(self, handle: int) -> bool:
        return (handle > 0) == self._side.is_tests

    def _check_new_handle(self, handle: int) -> int:
        """Return the handle, if the other side may give it to a new value."""
        is_taken = handle in self._kept or handle in self._shared.by_handle
        if type(handle) is not int or not handle or is_taken or self._is_ours(handle):
            raise ValueError("a new handle is not the sender's to give")
        return handle
