"""A function under test that runs inside its project, among its module's real globals."""

import asyncio
import importlib
import inspect
import os
import re
import sys
import time
import types
from typing import Any, NoReturn

from .....environments.inside.project import enter_project, import_own_module
from .....pysource.literals import learn_host
from .....pysource.swapping import compile_last_function, loaded_functions
from ...records import BuiltProject, Draft, Home
from .guards import SideEffectError
from .subject import FILE, STANDARD_NAMES, Subject

_LIBRARIES_OF_VALUES = ("numpy", "pandas")
# Applications await, lock and time their work. If an answer depends on such a time, it is not repeatable.
_ALLOWED_NAMES = ("asyncio.", "threading.", "time.monotonic", "time.perf_counter")


class CannotImport(Exception):
    """The function's module cannot be imported. The host tells this failure by the class's name."""


class ProjectSubject(Subject):
    """The draft's program is only an outline. Its last function is compiled alone, and gives the real one its code."""

    def __init__(self, draft: Draft, home: Home, project: BuiltProject) -> None:
        self._draft = draft
        self._home = home
        self._pytest_options = project["pytest_options"]
        learn_host(project["source"], *project["installed"])
        enter_project(project["source"], project["own_path"], project["installed"])
        self._root = os.getcwd()
        learn_host(self._root)
        super().__init__(draft.program.text, _ALLOWED_NAMES)

    def _load(self) -> None:
        home = self._home
        try:
            self.namespace = vars(import_own_module(home.module, home.path, self._pytest_options))
        except BaseException as error:
            raise CannotImport(f"{type(error).__name__}: {error}") from None
        functions = loaded_functions(home.path, self._draft.name, home.line)
        if not functions or self._draft.entry_point not in self.namespace:
            raise CannotImport(f"{home.module} does not define it on this platform")
        self.undecorated = functions[0]
        self.undecorated.__code__ = compile_last_function(self.tree, FILE)
        self.namespace.update(self.guards.functions)
        time.sleep = asyncio.sleep = _refuse_to_sleep

        self.scope = self.namespace | STANDARD_NAMES | {"asyncio": asyncio}
        recorded_text = repr([self._draft.calls, self._draft.objects])
        for library in _LIBRARIES_OF_VALUES:
            if library in sys.modules or re.search(rf"\b{library}\.", recorded_text):
                self.scope[library] = importlib.import_module(library)

        self.classes = {name: value for name, value in self.namespace.items() if self._is_own_class(name, value)}
        self.scope |= self.classes
        if self._draft.program.is_method:  # a class's decorator may have put another in its place
            self.classes[self._draft.entry_point] = self.namespace[self._draft.entry_point]
        for name, module in home.imports.items():
            try:
                self.name_of(getattr(importlib.import_module(module), name))
            except Exception:  # only the inputs that need it are lost
                continue

    def _is_own_class(self, name: str, value: Any) -> bool:
        return issubclass(type(value), type) and value.__name__ == name and self._is_importable_from_project(value)

    def name_of(self, definition: Any) -> str | None:
        """Return the name of any of the project's classes or functions, unless the module uses it for another thing."""
        if not isinstance(definition, type | types.FunctionType) or not self._is_importable_from_project(definition):
            return None
        name = definition.__name__
        if name not in self.scope:
            self.scope[name] = definition
            self.imports[name] = definition.__module__
        return name if self.scope[name] is definition else None

    def _is_importable_from_project(self, definition: Any) -> bool:
        module = sys.modules.get(definition.__module__)
        file = inspect.getattr_static(module, "__file__", None) or ""
        return file.startswith(self._root + os.sep) and vars(module).get(definition.__name__) is definition


def _refuse_to_sleep(*arguments: Any, **keywords: Any) -> NoReturn:
    """A helper may wait, which no limit on CPU time would end."""
    raise SideEffectError("time.sleep")
