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

from .....pysource.swapping import compile_last_function
from ...records import Draft
from .guards import SideEffectError
from .subject import FILE, STANDARD_NAMES, Subject

_LIBRARIES_OF_VALUES = ("numpy", "pandas")
# Applications await, lock and time their work. If an answer depends on such a time, it is not repeatable.
_ALLOWED_NAMES = ("asyncio.", "threading.", "time.monotonic", "time.perf_counter")


class ProjectSubject(Subject):
    """The draft's program is only an outline. Its last function is compiled alone, and gives the real one its code."""

    def __init__(self, draft: Draft, module: types.ModuleType, function: types.FunctionType, root: str) -> None:
        """`function` is what the `def` made in `module`, and `root` is the project's folder."""
        self._draft = draft
        self._root = root
        self.namespace = vars(module)
        self.undecorated = function
        super().__init__(draft.program.text, _ALLOWED_NAMES)

    def _load(self) -> None:
        home = self._draft.home
        assert home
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
