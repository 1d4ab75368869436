"""Which of a test run's calls are recorded. They are printed, a JSON line each, after the modules that they need."""

import contextlib
import inspect
import json
import os
import sys
import threading
import traceback
from types import FrameType
from typing import Any, TextIO

from .modules import describe

_TEST_TOOLS = {"_pytest", "pytest", "pluggy", "hypothesis", "doctest", "unittest", "mock", "importlib", __package__}


def _is_tool(module: str) -> bool:
    return module.partition(".")[0] in _TEST_TOOLS or module.startswith(("pytest_", "_frozen_importlib"))


def _is_test(module: str) -> bool:
    return module == "__main__" or any(
        part.lstrip("_").startswith(("test", "conftest")) or part.endswith(("_test", "_tests"))
        for part in module.split(".")
    )


class ProjectScope:
    """`root` is the project's folder or, for a single installed module, its file."""

    def __init__(self, channel: TextIO, root: str) -> None:
        self._channel = channel
        self._root = root
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._modules_sent: set[str] = set()

    def say(self, row: dict[str, Any]) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                print(json.dumps(row), file=self._channel, flush=True)

    def watches(self, frame: FrameType) -> bool:
        """All of the project's functions and methods, and a library's public, documented functions."""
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
        is_own = self._is_own(namespace) and not _is_test(module)
        return f"own({module!r}, {name!r})" if is_own and inspect.unwrap(namespace.get(name)) is definition else None  # type: ignore[arg-type]

    def is_test(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith("<doctest") or _is_test(frame.f_globals.get("__name__", ""))

    def report(self, frame: FrameType, arguments: dict[str, str]) -> None:
        module = frame.f_globals["__name__"]
        if self._is_own(frame.f_globals) or not self._is_runners_call(frame):
            if module not in self._modules_sent:
                self._send_package(module.partition(".")[0])
            code = frame.f_code
            self.say({"function": [module, code.co_qualname, code.co_firstlineno], "arguments": arguments})

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        return f"{namespace.get('__file__')}/".startswith(self._root + "/")

    def _is_runners_call(self, frame: FrameType) -> bool:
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
                    if description := describe(module):
                        self.say(description | {"in_project": self._is_own(vars(module))})
