"""Takes the function that a problem was made from out of the sample's process.

The sandbox has covered the function's files. They are imported from copies in which the function only ends the process.
Where a module is already loaded, the function's code is replaced. The rest of the module goes on working.
"""

import _imp
import ast
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from ...sandbox.inside import ROOT
from . import USED_THE_ORIGINAL

_STARTS_A_PROGRAM = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"})
# These packages make calls on behalf of other code, so a call from one of them is put down to its own caller.
_CALLS_FOR_OTHERS = ("_thread", "threading", "concurrent", "multiprocessing", "functools", "contextlib", "unittest")
_HARNESS_FOLDER = os.path.dirname(__file__)
_exit = os._exit  # taken now, since the sample may replace it


class Original(NamedTuple):
    """The function, and where it is installed.

    Attributes:
        name: The function's name, or `Class.method`.
        sources: For each file that holds the function, the file's path and the text to import in its place.
        is_needed: The reference uses a library that calls the function. So the function stays, and only the sample's
            own calls fail.
    """

    module: str
    name: str
    sources: list[tuple[str, str]]
    is_needed: bool


def remove(original: Original) -> None:
    """Make every later use of the function end this process, with the status USED_THE_ORIGINAL."""
    sources = dict(original.sources)
    import_from(sources)
    if original.is_needed:
        _disable_when_loaded(sources, original)

    # Python holds a frozen module, and a module's counterpart in C, without any file that could be covered.
    top_name = original.name.partition(".")[0]
    inside_python = []
    for name in (original.module, f"_{original.module}"):
        if _is_inside_python(name) and hasattr(importlib.import_module(name), top_name):
            inside_python.append(name)

    for name in inside_python:
        _disable(sys.modules[name], original)
    for module in _loaded_modules():
        if vars(module).get("__file__") in sources:
            _disable(module, original)
    if inside_python:
        _forbid_reloading(inside_python, original)


def _loaded_modules() -> list[types.ModuleType]:
    """Return the loaded modules apart from the harness's, which must go on working."""
    modules = []
    for name, module in sys.modules.items():
        if isinstance(module, types.ModuleType) and not name.startswith(ROOT):
            modules.append(module)
    return modules


def _is_inside_python(name: str) -> bool:
    """Return whether a module is frozen, built in, or one of the standard library's C extensions."""
    if _imp.is_frozen(name) or name in sys.builtin_module_names:
        return True
    if not (name in sys.stdlib_module_names and name.startswith("_")):
        return False
    spec = importlib.util.find_spec(name)
    return spec is not None and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)


def import_from(sources: Mapping[str, str | ast.Module]) -> None:
    """Make Python import each file in `sources` from the text or tree given there, and not from the covered file."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code
    by_real_path = {os.path.realpath(path): source for path, source in sources.items()}
    file_names = set(map(os.path.basename, [*sources, *by_real_path]))

    def get_replaced_code(self: Any, name: str) -> Any:
        source = None
        if os.path.basename(self.path) in file_names:  # resolving every module's path would slow imports
            source = by_real_path.get(os.path.realpath(self.path))
        if source is None:
            return get_code(self, name)
        return compile(source, self.path, "exec", dont_inherit=True)

    loader.get_code = get_replaced_code


def _disable_when_loaded(sources: dict[str, str], original: Original) -> None:
    def exec_module(self: Any, module: types.ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))
        if self.path in sources:
            _disable(module, original)

    loader: Any = importlib.machinery.SourceFileLoader
    loader.exec_module = exec_module


def _disable(module: types.ModuleType, original: Original) -> None:
    """Disable the function in a module that is already loaded."""
    name, _, method = original.name.partition(".")
    function = _find_function(module, name, method)
    if isinstance(function, types.FunctionType):
        if function.__code__.co_name == _entry.__name__:  # it is already disabled
            return
        target = _allow_only_libraries(_copy_function(function)) if original.is_needed else _exit_for_using_original
        _replace_code(function, target)
    elif isinstance(function, types.BuiltinFunctionType) and not method:
        # A function in C has no code to replace, so every global that is bound to it is bound anew.
        replacement = _copy_function(_entry)
        target = _allow_only_libraries(function) if original.is_needed else _exit_for_using_original
        _replace_code(replacement, target)
        for namespace in map(vars, _loaded_modules()):
            namespace.update({key: replacement for key, value in namespace.items() if value is function})


def _find_function(module: types.ModuleType, name: str, method: str) -> Any:
    """Return the bare function, from inside any property, cached property or decorator."""
    function: Any = vars(module).get(name)
    if method:
        function = getattr(function, "__dict__", {}).get(method)
        function = getattr(function, "fget", None) or getattr(function, "func", function)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return getattr(function, "__func__", function)


def _exit_for_using_original(*arguments: Any, **keywords: Any) -> NoReturn:
    _exit(USED_THE_ORIGINAL)


def _allow_only_libraries(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the function so that an installed library can call it, and a call by the sample ends the process."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(2)  # past this frame and the trampoline's
        while caller.f_back and str(caller.f_globals.get("__name__")).partition(".")[0] in _CALLS_FOR_OTHERS:
            caller = caller.f_back
        file = caller.f_code.co_filename
        if file.startswith(_HARNESS_FOLDER):
            # The boundary has uses of its own for some libraries, but `Peer._perform` calls for the tests.
            is_allowed = caller.f_code.co_name != "_perform"
        else:
            is_allowed = file.startswith((*sys.path, "<frozen ")) and caller.f_back is not None
        if not is_allowed:
            _exit_for_using_original()
        return function(*arguments, **keywords)

    return call


def _forbid_reloading(modules: list[str], original: Original) -> None:
    """End the process if one of these modules is loaded afresh, and refuse to start programs, which could load it."""
    frozen_files = {f"<frozen {name}>" for name in modules}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        is_frozen_copy = event == "exec" and getattr(arguments[0], "co_filename", "") in frozen_files
        if is_frozen_copy or (event == "import" and arguments[0] in modules):
            _exit_for_using_original()
        if event in _STARTS_A_PROGRAM:
            raise PermissionError(f"another program could import {original.module}.{original.name}")

    sys.addaudithook(audit)


def _entry(*arguments: Any, **keywords: Any) -> Any:
    # A trampoline, of which only the code is used. `_replace_code` puts a function in place of the constant.
    target: Any = "the target"
    return target(*arguments, **keywords)


def _copy_function(function: Any) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _replace_code(function: types.FunctionType, target: Callable[..., Any]) -> None:
    """Make the function call `target`. It is changed in place, so that every name bound to it leads to the target."""
    code = _entry.__code__
    constants = tuple(target if constant == "the target" else constant for constant in code.co_consts)
    function.__code__ = code.replace(co_consts=constants, co_freevars=function.__code__.co_freevars)
