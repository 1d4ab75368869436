"""Fails a program that calls the function which its problem was made from.

The function itself is trapped, wherever its package is loaded from, so the spelling of the import does not matter.
Libraries and the tests may go on using it.
"""

import os
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from . import watching
from .instrumenting import TEST_FILE
from .report import Report

_REASON = "uses_original"
_STARTS_A_PROGRAM = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"})
_CALLS_FOR_OTHERS = ("_thread", "threading", "concurrent", "multiprocessing", "functools", "contextlib", "timeit")


def forbid(original: str, method: str, prompt: str, report: Report) -> None:
    """`original` is the module's name, a dot, and the name of the function or of the method's class."""
    guard = _Guard(original, method, prompt, report)
    for name, module in list(sys.modules.items()):
        if guard.is_home(name):
            guard.trap(module)
    sys.meta_path.insert(0, guard)
    sys.addaudithook(guard.audit)


class _Guard:
    def __init__(self, original: str, method: str, prompt: str, report: Report) -> None:
        self._module, _, self._name = original.rpartition(".")
        self._method = method
        self._title = f"{original}.{method}".rstrip(".")
        self._report = report
        self._package = self._module.partition(".")[0]
        # Another version may keep it in another module. But in a package that problems may use, names recur.
        is_shared = self._package in sys.stdlib_module_names or re.search(rf"(from|import) {self._package}\b", prompt)
        self._home = self._module if is_shared else self._package
        self._has_submodules = not is_shared
        self._libraries = (TEST_FILE, "<frozen ", os.path.dirname(__file__), *sys.path)
        self._trapped: set[Any] = set()
        self.imports_under_way = 0

    def is_home(self, name: str) -> bool:
        """The module, its twin in C, or a copy that another package vendors."""
        if self._home not in name:
            return False
        name = re.sub(r".*\.(_?vendor(ed)?|_?extern(als?)?)\.", "", name)
        return name in (self._home, f"_{self._home}") or (self._has_submodules and name.startswith(f"{self._home}."))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not self.is_home(name):
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, found), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)
        return spec

    def trap(self, module: types.ModuleType) -> None:
        function: Any = getattr(module, "__dict__", {}).get(self._name)
        if self._method:
            function = getattr(function, "__dict__", {}).get(self._method)
            function = getattr(function, "fget", None) or getattr(function, "func", function)
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        function = getattr(function, "__func__", function)
        if isinstance(function, types.FunctionType) and function not in self._trapped:
            if self.is_home(function.__module__ or ""):
                self._trapped.add(function)
                _replace_code(function, self._checked(_copy(function)))
        elif isinstance(function, types.BuiltinFunctionType) and not self._method:
            trap = _copy(_entry)
            _replace_code(trap, self._checked(function))
            self._trapped.add(trap)
            setattr(module, self._name, trap)

    def _checked(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if not self.imports_under_way and not self._is_a_library(sys._getframe(1).f_back):
                self._report.disqualify(_REASON, f"the program calls {self._title}, which it was asked to write")
            return function(*arguments, **keywords)

        return call

    def _is_a_library(self, caller: types.FrameType | None) -> bool:
        while caller:
            name = str(caller.f_globals.get("__name__"))
            file = caller.f_code.co_filename
            if not (self.is_home(name) or name.partition(".")[0] in _CALLS_FOR_OTHERS):
                return file.startswith(self._libraries) and file != watching.__file__
            caller = caller.f_back
        return False

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """These are only refused, since a traceback reads source too, and some libraries start programs."""
        if event == "open" and not self.imports_under_way and self._is_its_file(arguments[0]):
            self._refuse(f"the program reads the source of {self._title}")
        elif event in _STARTS_A_PROGRAM and self._is_installed():
            self._refuse(f"the program starts another, which could import {self._title}")

    def _is_its_file(self, path: Any) -> bool:
        name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
        source = re.sub(r"__pycache__/([^./]+)\.[^/]*$", r"\1.py", name).replace("/__init__.py", ".py")
        folder = source.removesuffix(f"/{self._module.replace('.', '/')}.py")
        return folder != source and (folder in self._libraries or "vendor" in os.path.basename(folder))

    def _is_installed(self) -> bool:
        return any(finder.find_spec(self._package, None) for finder in sys.meta_path if finder is not self)

    def _refuse(self, message: str) -> None:
        self._report.suspicion = _REASON, message
        raise PermissionError(message)


class _Loader:
    def __init__(self, loader: Any, guard: _Guard) -> None:
        self._loader = loader
        self._guard = guard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._guard.imports_under_way += 1
        try:
            self._loader.exec_module(module)
        finally:
            self._guard.imports_under_way -= 1
        self._guard.trap(module)


def _entry(*arguments: Any, **keywords: Any) -> Any:
    target: Any = "the target"
    return target(*arguments, **keywords)


def _copy(function: Any) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _replace_code(function: types.FunctionType, target: Callable[..., Any]) -> None:
    """In place, so that every name that is already bound to the function leads to the target."""
    constants = tuple(target if each == "the target" else each for each in _entry.__code__.co_consts)
    function.__code__ = _entry.__code__.replace(co_consts=constants, co_freevars=function.__code__.co_freevars)
