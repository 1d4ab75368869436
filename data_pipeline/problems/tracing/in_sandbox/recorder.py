"""The `sys.setprofile` hook. It prints, a JSON line each, the calls that can be written down."""

import contextlib
import dis
import inspect
import json
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, TextIO

from .modules import describe
from .values import Unwritable, literal

_LOOKS, _CALLS, _CALLS_A_TEST = 300, 48, 12  # of one function, which then costs only a dictionary look-up
# Any hook slows a hot loop several times, so it leaves a test that has shown nothing new for this many events.
PATIENCE = 30_000
_RETURNS = {dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TEST_TOOLS = {"_pytest", "pytest", "pluggy", "hypothesis", "doctest", "unittest", "mock", "__main__", __package__}


class Watched:
    """A module-level function, and what has been seen of it."""

    def __init__(self, function: Any) -> None:
        code = function.__code__
        self.place = {"function": [function.__globals__["__name__"], code.co_name, code.co_firstlineno]}
        self.parameters = list(inspect.signature(function, follow_wrapped=False).parameters.values())
        self.looks = self.test = self.before_test = 0
        self.reported: set[str] = set()

    def arguments(self, frame: FrameType) -> tuple[list[Any], dict[str, Any]]:
        """The call as a person would write it: defaults left out, and what follows them by keyword."""
        values = frame.f_locals
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        has_extras = any(each.kind is each.VAR_POSITIONAL and values[each.name] for each in self.parameters)
        for parameter in self.parameters:
            value = values[parameter.name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= value
            elif parameter.kind is parameter.POSITIONAL_ONLY or (
                parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                and (has_extras or parameter.default is parameter.empty)
            ):
                positional.append(value)
            elif value is not parameter.default:
                keywords[parameter.name] = value
        return positional, keywords


def _written(positional: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        "positional": [literal(value) for value in positional],
        "keywords": [[name, literal(value)] for name, value in keywords.items()],
    }


class Recorder:
    def __init__(self, channel: TextIO, project_root: str | None) -> None:
        self._channel = channel
        self._project_root = project_root
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._watched: dict[int, Watched | None] = {}  # by id: hashing a code object is slow
        self._kept_alive: list[CodeType] = []
        self._open_calls: dict[int, tuple[Watched, Any, dict[str, Any]]] = {}
        self._modules_sent: set[str] = set()
        self._test = self._patience = self._events_left = 0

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
            self._open_calls.clear()  # their returns may go unseen, and their frames' ids be used again

    def say(self, row: dict[str, Any]) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                print(json.dumps(row), file=self._channel, flush=True)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        try:
            self._events_left -= 1
            if self._events_left < 0:
                self._lose_patience(frame)
            elif event == "call":
                if self._watched.get(id(frame.f_code), True):
                    self._on_call(frame)
            elif event == "return" and id(frame) in self._open_calls:
                self._on_return(frame, result)
        except Exception:
            # Say, a container that another thread is changing. Raising would fail the test and remove the hook.
            self._open_calls.pop(id(frame), None)

    def _lose_patience(self, frame: FrameType) -> None:
        self._open_calls.clear()
        if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
            self._events_left = self._patience  # the test has yet to use what it is importing
        else:
            sys.setprofile(None)

    def _on_call(self, frame: FrameType) -> None:
        key = id(frame.f_code)
        if key not in self._watched:
            self._kept_alive.append(frame.f_code)
            self._watched[key] = None
            self._watched[key] = _watch(frame)
        if not (watched := self._watched[key]):
            return
        if watched.test != self._test:
            watched.test = self._test
            watched.before_test = len(watched.reported)
        if len(watched.reported) - watched.before_test >= _CALLS_A_TEST:
            return
        watched.looks += 1
        if watched.looks >= _LOOKS or len(watched.reported) >= _CALLS:
            self._watched[key] = None
        arguments = watched.arguments(frame)
        try:
            # Written now: by the time of the return they may have been changed.
            self._open_calls[id(frame)] = (watched, arguments, _written(*arguments))
        except Unwritable:
            self._report(watched, {"fault": "unwritable_values"})

    def _on_return(self, frame: FrameType, result: Any) -> None:
        watched, arguments, call = self._open_calls.pop(id(frame))
        if frame.f_code.co_code[frame.f_lasti] not in _RETURNS:
            return  # an exception, which the hook is shown as a return of None
        after = None
        with contextlib.suppress(Unwritable):
            after = _written(*arguments)
        try:
            finding = call | {"result": literal(result)} if after == call else {"fault": "mutates_arguments"}
        except Unwritable:
            finding = {"fault": "unwritable_values"}
        self._report(watched, finding)

    def _report(self, watched: Watched, finding: dict[str, Any]) -> None:
        if (key := repr(finding)) in watched.reported:
            return
        watched.reported.add(key)
        self._events_left = self._patience
        module = watched.place["function"][0]
        if "result" in finding and module not in self._modules_sent:
            self._send_package(module.partition(".")[0])
        self.say(watched.place | finding)

    def _send_package(self, package: str) -> None:
        """A function's helpers may be anywhere in its package."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == package and name not in self._modules_sent and not _is_test(name):
                self._modules_sent.add(name)
                with contextlib.suppress(OSError, ValueError, SyntaxError):
                    if description := describe(module, self._project_root):
                        self.say(description)


def _is_test(module: str) -> bool:
    parts = module.split(".")
    return parts[0] in _TEST_TOOLS or any(
        part.lstrip("_").startswith(("test", "conftest")) or part.endswith(("_test", "_tests")) for part in parts
    )


def _watch(frame: FrameType) -> Watched | None:
    """Only plain module-level functions that take arguments; to the hook a yield would look like a return."""
    code = frame.f_code
    module = frame.f_globals.get("__name__", "")
    file = frame.f_globals.get("__file__", "")
    if code.co_qualname != code.co_name or code.co_flags & _SUSPENDS or _is_test(module) or not file.endswith(".py"):
        return None
    if code.co_filename.startswith(("<doctest", "<frozen importlib")) or module.startswith("pytest_"):
        return None
    function = inspect.unwrap(frame.f_globals[code.co_name]) if code.co_name in frame.f_globals else None
    if getattr(function, "__code__", None) is not code:
        return None
    watched = Watched(function)
    return watched if watched.parameters else None
