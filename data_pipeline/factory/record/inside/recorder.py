"""The `sys.setprofile` hook. It reports calls' arguments; the function gives the answers once it stands alone."""

import contextlib
import dis
import inspect
import sys
import threading
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

from .....pysource.literals import NotSerializable
from ...records import STATE, Arguments
from .objects import Objects

# Any hook slows a hot loop several times, so it leaves a test that has shown nothing new for this many events.
PATIENCE = 30_000
# Limits for one function:
_MOST_CALLS_SEEN = 20_000  # after which a call of it costs only a dictionary look-up
_FIRST_CALLS = 16  # these are all reported
_MOST_CALL_SITES = 48
_MOST_VALUES = 8  # of one parameter
_MOST_CREATIONS_A_TEST = 100
_RESUME = dis.opmap["RESUME"]
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ATOMS = (type(None), bool, int, float, str)


class Scope(Protocol):
    """What is being recorded, and where the calls go."""

    def watches(self, frame: FrameType) -> bool: ...
    def name_of(self, definition: Any) -> str | None: ...
    def is_test(self, frame: FrameType) -> bool: ...
    def report(self, frame: FrameType, arguments: Arguments) -> None: ...


class Watched:
    """A function or a method, and what has been seen of it. `values` is always a call's `frame.f_locals`."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        # A code object lists the named parameters, then *args, then **kwargs, and then its other variables.
        self._named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        following = iter(code.co_varnames[len(self._named) :])
        self._star_args = next(following) if code.co_flags & inspect.CO_VARARGS else ""
        self._star_kwargs = next(following) if code.co_flags & inspect.CO_VARKEYWORDS else ""
        self._parameters = [*self._named, *filter(None, [self._star_args, self._star_kwargs])]
        self._positional_count = code.co_argcount
        self._defaults = _defaults_of(frame)
        self._call_sites: set[tuple[int, int]] = set()
        self._values_seen: dict[str, set[Any]] = {name: set() for name in self._parameters}
        self.has_self = "." in code.co_qualname and self._named[:1] == ("self",)
        self.calls_seen = 0
        self.reported: set[str] = set()
        self.last_test = 0
        self.creations_in_last_test = 0

    def is_novel(self, frame: FrameType, values: dict[str, Any]) -> bool:
        """Count a call, and return whether it is worth reporting.

        Each kind of novelty has its own allowance, so that a long run of like calls crowds out no later one.
        """
        self.calls_seen += 1
        is_novel = self.calls_seen <= _FIRST_CALLS or self.calls_seen.bit_count() == 1  # then at powers of two

        if frame.f_back and len(self._call_sites) < _MOST_CALL_SITES:
            call_site = id(frame.f_back.f_code), frame.f_back.f_lasti
            is_novel |= call_site not in self._call_sites
            self._call_sites.add(call_site)

        # A parameter's first few values are novel, and after that only a new type.
        for name, seen in self._values_seen.items():
            value = values[name]
            kind = type(value)
            key = (kind, value) if kind in _ATOMS and len(seen) < _MOST_VALUES else kind
            is_novel |= key not in seen
            seen.add(key)
        return is_novel

    def explicit_arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments that a person would write out: no defaults, and no empty *args or **kwargs."""
        arguments = {}
        for name in self._parameters:
            value = values[name]
            is_default = name in self._defaults and value is self._defaults[name]
            is_empty = name in (self._star_args, self._star_kwargs) and not value
            if not (is_default or is_empty):
                arguments[name] = value
        return arguments

    def method_arguments(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments after `self`."""
        explicit = self.explicit_arguments(values)
        positional = []
        keywords = {}
        for index, name in enumerate(self._named[1:], start=1):
            # What has a default goes by keyword, unless *args must follow it.
            if index < self._positional_count and (self._star_args in explicit or name not in self._defaults):
                positional.append(values[name])
            elif name in explicit:
                keywords[name] = explicit[name]
        return [*positional, *explicit.get(self._star_args, ())], keywords | explicit.get(self._star_kwargs, {})


def _defaults_of(frame: FrameType) -> dict[str, Any]:
    """A frame does not lead to its function, which holds the defaults, so the function is looked up by name."""
    class_name, _, name = frame.f_code.co_qualname.rpartition(".")
    owner = frame.f_globals.get(class_name)
    namespace = vars(owner) if isinstance(owner, type) else frame.f_globals
    named: Any = namespace.get(name)
    function = inspect.unwrap(named)
    if getattr(function, "__code__", None) is not frame.f_code:
        return {}
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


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
        """Record one test. Tests can be nested."""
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
        callers = traceback.walk_stack(frame)
        if any("importlib._bootstrap" in caller.f_code.co_filename for caller, _ in callers):
            self._events_left = self._patience  # the test has yet to use what it is importing
        else:
            sys.setprofile(None)

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._watched:
            self._on_first_call(frame)
        watched = self._watched[id(code)]
        if not watched:
            return
        if code.co_flags & _RESUMABLE and code.co_code[frame.f_lasti :][:2] != bytes([_RESUME, 0]):
            return  # the hook is also shown a call whenever a generator or a coroutine resumes

        values = frame.f_locals
        is_constructor = code.co_name == "__init__"
        if watched.has_self and is_constructor:
            self._on_creation(watched, values)
        if watched.is_novel(frame, values):
            self._report(watched, frame, values)
        # A method that a test itself calls may be a step in building the object for a later call.
        if watched.has_self and not is_constructor and frame.f_back and self._scope.is_test(frame.f_back):
            self._objects.note_step(values["self"], code.co_name, *watched.method_arguments(values))
        if watched.calls_seen >= _MOST_CALLS_SEEN:
            self._watched[id(code)] = None

    def _on_first_call(self, frame: FrameType) -> None:
        code = frame.f_code
        self._kept_alive.append(code)  # or its id could be used again
        self._watched[id(code)] = None
        is_top_level_or_method = code.co_qualname.count(".") < 2 and "<" not in code.co_qualname
        is_function = code.co_flags & inspect.CO_NEWLOCALS  # and not the body of a module or a class
        if is_top_level_or_method and is_function and self._scope.watches(frame):
            self._watched[id(code)] = Watched(frame)

    def _on_creation(self, watched: Watched, values: dict[str, Any]) -> None:
        if watched.last_test != self._test:
            watched.last_test = self._test
            watched.creations_in_last_test = 0
        watched.creations_in_last_test += 1
        if watched.creations_in_last_test <= _MOST_CREATIONS_A_TEST:
            self._objects.note_creation(values["self"], *watched.method_arguments(values))

    def _report(self, watched: Watched, frame: FrameType, values: dict[str, Any]) -> None:
        """An argument that cannot be written is left out: the fuzzer can generate one in its place."""
        arguments = {}
        for name, value in watched.explicit_arguments(values).items():
            with contextlib.suppress(NotSerializable):
                arguments[name] = self._objects.write(value)
            # With its attributes, an instance can be rebuilt even if its real constructor cannot go in a prompt.
            if watched.has_self and type(value) is type(values["self"]) and frame.f_code.co_name != "__init__":
                arguments[name + STATE] = self._objects.write_attributes(value)

        key = repr(arguments)
        if arguments and key not in watched.reported:
            watched.reported.add(key)
            self._events_left = self._patience
            self._scope.report(frame, arguments)
