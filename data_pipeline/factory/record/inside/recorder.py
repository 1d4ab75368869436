"""The `sys.setprofile` hook. It reports calls' arguments; the function gives the answers once it stands alone."""

import contextlib
import dis
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

from .objects import STATE, Objects
from .values import Unwritable

# Any hook slows a hot loop several times, so it leaves a test that has shown nothing new for this many events.
PATIENCE = 30_000
_LOOKS = 20_000  # at one function, which then costs only a dictionary look-up
_FIRST_CALLS = 16
_PLACES = 48  # lines that call it
_VALUES = 8  # of one parameter
_CREATIONS_A_TEST = 100
_RESUME = dis.opmap["RESUME"]
_AWAITS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ATOMS = (type(None), bool, int, float, str)


class Scope(Protocol):
    """What is being recorded, and where the calls go."""

    def watches(self, frame: FrameType) -> bool: ...
    def name_of(self, definition: Any) -> str | None: ...
    def is_test(self, frame: FrameType) -> bool: ...
    def report(self, frame: FrameType, arguments: dict[str, str]) -> None: ...


class Watched:
    """A function or a method, and what has been seen of it."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        self.named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        rest = iter(code.co_varnames[len(self.named) :])
        self.extras = next(rest) if code.co_flags & inspect.CO_VARARGS else ""
        self.keywords = next(rest) if code.co_flags & inspect.CO_VARKEYWORDS else ""
        self.names = [*self.named, *filter(None, [self.extras, self.keywords])]
        self.positional = code.co_argcount
        self.has_self = "." in code.co_qualname and self.named[:1] == ("self",)
        self.defaults = _defaults(frame)
        self.looks = 0
        self.test = 0
        self.creations = 0
        self.reported: set[str] = set()
        self._places: set[tuple[int, int]] = set()
        self._seen: dict[str, set[Any]] = {name: set() for name in self.names}

    def is_news(self, frame: FrameType, values: dict[str, Any]) -> bool:
        """Each kind of news has its own allowance, so that a long run of like calls crowds out no later one."""
        self.looks += 1
        is_news = self.looks <= _FIRST_CALLS or self.looks.bit_count() == 1
        if frame.f_back and len(self._places) < _PLACES:
            place = id(frame.f_back.f_code), frame.f_back.f_lasti
            is_news |= place not in self._places
            self._places.add(place)
        for name, seen in self._seen.items():
            kind = type(value := values[name])
            key = (kind, value) if kind in _ATOMS and len(seen) < _VALUES else kind
            is_news |= key not in seen
            seen.add(key)
        return is_news

    def given(self, values: dict[str, Any]) -> dict[str, Any]:
        """As a person would write the call: without the defaults."""
        unset = self.defaults | dict.fromkeys([self.extras], ())
        given = {name: values[name] for name in self.names if values[name] is not unset.get(name, self)}
        return {name: value for name, value in given.items() if name != self.keywords or value}

    def after_self(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        given = self.given(values)
        by_place = [
            name for name in self.named[1 : self.positional] if self.extras in given or name not in self.defaults
        ]
        keywords = {name: given[name] for name in self.named[1:] if name in given and name not in by_place}
        return [*(values[name] for name in by_place), *given.get(self.extras, ())], keywords | given.get(
            self.keywords, {}
        )


def _defaults(frame: FrameType) -> dict[str, Any]:
    owner, _, name = frame.f_code.co_qualname.rpartition(".")
    found = (vars(frame.f_globals[owner]) if isinstance(frame.f_globals.get(owner), type) else frame.f_globals).get(
        name
    )
    function = inspect.unwrap(found)  # type: ignore[arg-type]
    if getattr(function, "__code__", None) is not frame.f_code:
        return {}
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class Recorder:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._objects = Objects(scope.name_of)
        self._watched: dict[int, Watched | None] = {}  # by id: hashing a code object is slow
        self._kept_alive: list[CodeType] = []
        self._test = 0
        self._patience = 0
        self._events_left = 0

    @contextlib.contextmanager
    def recording(self, patience: int = PATIENCE) -> Iterator[None]:
        """One test. Tests can be nested."""
        outer = sys.getprofile()
        self._test += 1
        self._patience = self._events_left = patience
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(outer)
            threading.setprofile(outer)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        self._events_left -= 1
        if self._events_left < 0:
            self._lose_patience(frame)
        elif event == "call" and self._watched.get(id(frame.f_code), True):
            # Say, a container that another thread is changing. Raising would fail the test and remove the hook.
            with contextlib.suppress(Exception):
                self._on_call(frame)

    def _lose_patience(self, frame: FrameType) -> None:
        if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
            self._events_left = self._patience  # the test has yet to use what it is importing
        else:
            sys.setprofile(None)

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._watched:
            self._kept_alive.append(code)
            self._watched[id(code)] = None
            is_plain = code.co_qualname.count(".") < 2 and "<" not in code.co_qualname and not code.co_flags & _AWAITS
            if is_plain and code.co_flags & inspect.CO_NEWLOCALS and self._scope.watches(frame):
                self._watched[id(code)] = Watched(frame)
        if not (watched := self._watched[id(code)]):
            return
        if code.co_flags & inspect.CO_GENERATOR and code.co_code[frame.f_lasti :][:2] != bytes([_RESUME, 0]):
            return  # the hook is shown a call whenever a generator goes on
        values = frame.f_locals
        if watched.has_self and code.co_name == "__init__":
            self._on_creation(watched, values)
        if watched.is_news(frame, values):
            self._report(watched, frame, values)
        if watched.has_self and code.co_name != "__init__" and frame.f_back and self._scope.is_test(frame.f_back):
            self._objects.note_step(values["self"], code.co_name, *watched.after_self(values))
        if watched.looks >= _LOOKS:
            self._watched[id(code)] = None

    def _on_creation(self, watched: Watched, values: dict[str, Any]) -> None:
        watched.creations = watched.creations + 1 if watched.test == self._test else 1
        watched.test = self._test
        if watched.creations <= _CREATIONS_A_TEST:
            self._objects.note_creation(values["self"], *watched.after_self(values))

    def _report(self, watched: Watched, frame: FrameType, values: dict[str, Any]) -> None:
        """What cannot be written is left out: a value can be drawn in its place."""
        arguments = {}
        for name, value in watched.given(values).items():
            with contextlib.suppress(Unwritable):
                arguments[name] = self._objects.write(value)
            if watched.has_self and type(value) is type(values["self"]) and frame.f_code.co_name != "__init__":
                arguments[name + STATE] = self._objects.write_attributes(value)
        if arguments and (key := repr(arguments)) not in watched.reported:
            watched.reported.add(key)
            self._events_left = self._patience
            self._scope.report(frame, arguments)


def recorded(function: Callable[..., Any], recording: Callable[[], Any]) -> Callable[..., Any]:
    def test(*arguments: Any) -> Any:
        with recording():
            return function(*arguments)

    return test
