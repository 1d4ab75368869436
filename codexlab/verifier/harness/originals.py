"""Takes the function that a problem was made from out of the sample's process.

The sandbox has covered its files. They are imported from copies in which it only ends the process, and where one is
already loaded, its code is replaced. The rest of its module goes on working.
"""

import _imp
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ...sandbox.inside import ROOT
from . import USED_THE_ORIGINAL

_STARTS_A_PROGRAM = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"})
_CALLS_FOR_OTHERS = ("_thread", "threading", "concurrent", "multiprocessing", "functools", "contextlib", "unittest")
_OURS = os.path.dirname(__file__)
_leave = os._exit


class Original(NamedTuple):
    """The function, and where it is installed.

    Attributes:
        name: Of the function, or of the method after its class's and a dot.
        sources: For each file that holds it, its path and the text to import in its place.
        is_needed: The reference uses a library that calls it. So it stays, and only the sample's own calls fail.
    """

    module: str
    name: str
    sources: list[tuple[str, str]]
    is_needed: bool


def remove(original: Original) -> None:
    sources = dict(original.sources)
    _import_from(sources, original)
    # Python holds a frozen module, and a module's twin in C, without any file that could be covered.
    candidates = filter(_is_inside_python, (original.module, f"_{original.module}"))
    top_name = original.name.partition(".")[0]
    inside_python = [name for name in candidates if hasattr(importlib.import_module(name), top_name)]
    for name in inside_python:
        _disable(sys.modules[name], original)
    for module in _loaded_modules():
        if vars(module).get("__file__") in sources:
            _disable(module, original)
    if inside_python:
        _watch_for_copies(inside_python, original)


def _loaded_modules() -> list[types.ModuleType]:
    """Apart from the harness's, which must go on working."""
    modules = {name: module for name, module in sys.modules.items() if isinstance(module, types.ModuleType)}
    return [module for name, module in modules.items() if not name.startswith(ROOT)]


def _is_inside_python(name: str) -> bool:
    if _imp.is_frozen(name) or name in sys.builtin_module_names:
        return True
    spec = importlib.util.find_spec(name) if name in sys.stdlib_module_names and name.startswith("_") else None
    return bool(spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader))


def _import_from(sources: dict[str, str], original: Original) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def exec_module(self: Any, module: types.ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))
        if original.is_needed and self.path in sources:
            _disable(module, original)

    def get_replaced_code(self: Any, name: str) -> Any:
        source = sources.get(self.path)
        return get_code(self, name) if source is None else compile(source, self.path, "exec", dont_inherit=True)

    loader.get_code = get_replaced_code
    loader.exec_module = exec_module


def _disable(module: types.ModuleType, original: Original) -> None:
    name, _, method = original.name.partition(".")
    function: Any = vars(module).get(name)
    if method:
        function = getattr(function, "__dict__", {}).get(method)
        function = getattr(function, "fget", None) or getattr(function, "func", function)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    function = getattr(function, "__func__", function)
    if isinstance(function, types.FunctionType) and function.__code__.co_name != _entry.__name__:
        _replace_code(function, _for_libraries(_copy(function)) if original.is_needed else _used)
    elif isinstance(function, types.BuiltinFunctionType) and not method:
        replacement = _copy(_entry)
        _replace_code(replacement, _for_libraries(function) if original.is_needed else _used)
        for namespace in map(vars, _loaded_modules()):
            namespace.update({key: replacement for key, value in namespace.items() if value is function})


def _used(*arguments: Any, **keywords: Any) -> NoReturn:
    _leave(USED_THE_ORIGINAL)


def _for_libraries(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(2)
        while caller.f_back and str(caller.f_globals.get("__name__")).partition(".")[0] in _CALLS_FOR_OTHERS:
            caller = caller.f_back
        file = caller.f_code.co_filename
        if file.startswith(_OURS):
            # The boundary has uses of its own for some libraries, but `_perform` calls for the tests.
            is_allowed = caller.f_code.co_name != "_perform"
        else:
            is_allowed = file.startswith((*sys.path, "<frozen ")) and caller.f_back is not None
        if not is_allowed:
            _used()
        return function(*arguments, **keywords)

    return call


def _watch_for_copies(modules: list[str], original: Original) -> None:
    """What cannot be made absent can be loaded afresh, here or in another program."""
    frozen_files = {f"<frozen {name}>" for name in modules}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        is_frozen_copy = event == "exec" and getattr(arguments[0], "co_filename", "") in frozen_files
        if is_frozen_copy or (event == "import" and arguments[0] in modules):
            _used()
        if event in _STARTS_A_PROGRAM:
            raise PermissionError(f"another program could import {original.module}.{original.name}")

    sys.addaudithook(audit)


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
