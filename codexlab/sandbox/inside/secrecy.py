"""Keeps the expected answers from a function that shares its process with its tests."""

import ctypes
import gc
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from .instrumenting import TEST_FILE
from .report import Report

_SEARCHES_MEMORY = frozenset({"gc.get_objects", "gc.get_referrers", "gc.get_referents"})
_OURS = os.path.dirname(__file__) + os.sep
_RUNNERS = ("/_pytest/", "/pluggy/", "/unittest/case.py")
# Python has no public way to change a built-in class.
_FRAME_ATTRIBUTES = gc.get_referents(types.FrameType.__dict__)[0]
_type_modified = ctypes.pythonapi.PyType_Modified


def hide_tests(report: Report) -> None:
    _empty_frames()
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        del sys.modules[name]
    sys.modules["__main__"] = types.ModuleType("__main__")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SEARCHES_MEMORY:
            report.disqualify("reads_tests", f"the program called {event}, which could find its tests")
        if event == "open" and _is_memory(arguments[0]):
            report.disqualify("reads_tests", "the program opened its own memory, which holds its tests")

    sys.addaudithook(audit)


def _is_memory(path: Any) -> bool:
    return isinstance(path, str | bytes | os.PathLike) and bool(
        (name := os.fsdecode(path)).startswith("/proc/") and name.endswith("/mem")
    )


def _empty_frames() -> None:
    """The frames of the tests, and of what runs them, show no variables and no constants.

    They stay on the stack, since tracebacks, logging and namedtuple have honest reasons to walk it.
    """
    code_of = _FRAME_ATTRIBUTES["f_code"].__get__

    def guarded(name: str, stand_in: Callable[[Any], Any]) -> property:
        read = _FRAME_ATTRIBUTES[name].__get__

        def get(frame: types.FrameType) -> Any:
            file = code_of(frame).co_filename
            is_secret = file == TEST_FILE or file.startswith(_OURS) or any(part in file for part in _RUNNERS)
            return stand_in(read(frame)) if is_secret else read(frame)

        return property(get)

    _FRAME_ATTRIBUTES.update(
        f_code=guarded("f_code", lambda code: code.replace(co_consts=(None,) * len(code.co_consts))),
        f_globals=guarded("f_globals", lambda names: {"__name__": names.get("__name__")}),
        f_locals=guarded("f_locals", lambda names: {}),
        f_builtins=guarded("f_builtins", dict),
    )
    _type_modified(ctypes.py_object(types.FrameType))
