"""Which of a test run's calls are recorded, and printing each as a JSON line, after the modules that it needs."""

import contextlib
import functools
import inspect
import json
import os
import sys
import threading
import tokenize
import traceback
import types
from types import FrameType
from typing import Any, TextIO

from .....pysource.literals import literal
from .....sandbox.inside import ROOT
from ...records import Arguments

_TEST_TOOLS = {"_pytest", "pytest", "pluggy", "hypothesis", "doctest", "unittest", "mock", "importlib", ROOT}
_CACHED_FUNCTION: type = type(functools.cache(len))
_MOST_CHARACTERS = 2**20  # of a module


def _is_tool(module: str) -> bool:
    return module.partition(".")[0] in _TEST_TOOLS or module.startswith(("pytest_", "_frozen_importlib"))


def _is_test(module: str) -> bool:
    for part in module.split("."):
        if part.lstrip("_").startswith(("test", "conftest")) or part.endswith(("_test", "_tests")):
            return True
    return module == "__main__"


class ProjectScope:
    """`root` is the project's folder or, for a single installed module, its file."""

    def __init__(self, channel: TextIO, root: str) -> None:
        self._channel = channel
        self._root = root
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._modules_sent: set[str] = set()

    def print_row(self, row: dict[str, Any]) -> None:
        if os.getpid() == self._pid:  # a test's child process shares the channel, but not the lock
            with self._lock:
                print(json.dumps(row), file=self._channel, flush=True)

    def watches(self, frame: FrameType) -> bool:
        """Watch all of the project's functions and methods, and a library's public, documented functions."""
        code = frame.f_code
        module = frame.f_globals.get("__name__", "")
        if _is_tool(module) or self.is_test(frame) or not frame.f_globals.get("__file__", "").endswith(".py"):
            return False
        if self._is_own(frame.f_globals):
            return True
        is_public = code.co_qualname == code.co_name and not code.co_name.startswith("_")
        is_documented = bool(code.co_consts) and isinstance(code.co_consts[0], str)
        return is_public and is_documented and module.partition(".")[0] != "numpy"

    def name_of(self, definition: Any) -> str | None:
        module = definition.__module__
        namespace = vars(sys.modules[module]) if module in sys.modules else {}
        name = definition.__qualname__
        if not self._is_own(namespace) or _is_test(module):
            return None
        named: Any = namespace.get(name)
        return f"own({module!r}, {name!r})" if inspect.unwrap(named) is definition else None

    def is_test(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith("<doctest") or _is_test(frame.f_globals.get("__name__", ""))

    def report(self, frame: FrameType, arguments: Arguments) -> None:
        module = frame.f_globals["__name__"]
        if self._is_own(frame.f_globals) or not self._is_runners_call(frame):
            if module not in self._modules_sent:
                self._send_package(module.partition(".")[0])
            code = frame.f_code
            self.print_row({"function": [module, code.co_qualname, code.co_firstlineno], "arguments": arguments})

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        return f"{namespace.get('__file__')}/".startswith(self._root + "/")

    def _is_runners_call(self, frame: FrameType) -> bool:
        """Return whether the test runner called this library function for itself, and not a test or the project."""
        for caller, _ in traceback.walk_stack(frame):
            if _is_tool(caller.f_globals.get("__name__", "")):
                break
            if self.is_test(caller) or self._is_own(caller.f_globals):
                return False
        return True

    def _send_package(self, package: str) -> None:
        """A function's helpers may be anywhere in its package."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == package and name not in self._modules_sent and not _is_test(name):
                self._modules_sent.add(name)
                with contextlib.suppress(OSError, ValueError, SyntaxError):
                    if description := _describe_module(module):
                        is_own = self._is_own(vars(module))
                        path = os.path.relpath(module.__file__ or "", self._root) if is_own else ""
                        self.print_row(description | {"in_project": is_own, "path": path})


def _describe_module(module: Any) -> dict[str, Any] | None:
    """Return the fields of a `SourceFile`. The host never opens a path that the sandbox names, so the text goes too."""
    if not isinstance(module, types.ModuleType):
        return None
    namespace = vars(module)
    file = namespace.get("__file__")
    if not (isinstance(file, str) and file.endswith(".py")):
        return None
    with tokenize.open(file) as source:
        text = source.read(_MOST_CHARACTERS)
    facts = {}
    for name, value in list(namespace.items()):
        with contextlib.suppress(Exception):
            if not name.startswith("__") and (fact := _fact_about(value)):
                facts[name] = fact
    return {
        "module": namespace["__name__"],
        "package": namespace.get("__package__") or "",
        "text": text if len(text) < _MOST_CHARACTERS else "",
        "facts": facts,
    }


def _fact_about(value: Any) -> dict[str, Any] | None:
    """Return the fields of a `Fact`, or None for a function or a class that its module does not have by name."""
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return {"module": vars(value)["__name__"]}
    if kind in (types.FunctionType, _CACHED_FUNCTION):
        function = inspect.unwrap(value)
        code = function.__code__
        place = {"module": function.__globals__["__name__"], "name": code.co_qualname, "line": code.co_firstlineno}
        return place if code.co_qualname.isidentifier() else None
    if kind is types.BuiltinFunctionType or issubclass(kind, type):
        home = sys.modules.get(value.__module__)
        is_named = getattr(home, value.__qualname__, None) is value
        return {"module": value.__module__, "name": value.__qualname__} if is_named else None
    return {"value": literal(value)}
