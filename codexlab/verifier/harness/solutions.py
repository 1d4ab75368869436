"""The sample as the tests see it: in a process of its own or, where they cannot be split from it, in theirs."""

import re
import sys
import types
from collections.abc import Iterator
from typing import Any, Protocol

from ...pysource.syntax import is_special
from . import SOLUTION, FunctionRequest
from .boundary.classes import twin_kind
from .boundary.guard import Call, Guard
from .boundary.peer import COMMAND
from .helpers import Helpers
from .sample import run_solution


class Solution(Protocol):
    @property
    def last_call(self) -> Call | None:
        """The tests' latest call of the sample, if that is known."""

    @property
    def requests(self) -> int | None:
        """How often the sample has been asked for anything, if that is known."""

    def load(self, tests_name: str) -> types.ModuleType:
        """Run the sample, and return the module that the tests are to run in."""

    def share(self, source: str, names: list[str], tests: dict[str, Any]) -> None:
        """Give the sample an import or a class, which has just bound these names among the tests' globals."""

    def require_a_call(self) -> None:
        """Raise NeverCalled if the tests have not called the sample."""


class NeverCalled(AssertionError):
    """The tests never call the function, so any sample would pass them."""


class InThisProcess:
    """The sample and its tests share one module, as under human-eval."""

    last_call = None
    requests = None

    def __init__(self, request: FunctionRequest) -> None:
        self._request = request

    def load(self, tests_name: str) -> types.ModuleType:
        entry_point = self._request["entry_point"]
        namespace = run_solution(self._request["code"], self._request["original"])
        if entry_point not in namespace:
            raise NameError(f"name '{entry_point}' is not defined")
        return sys.modules[SOLUTION]

    def share(self, source: str, names: list[str], tests: dict[str, Any]) -> None:
        pass

    def require_a_call(self) -> None:
        pass  # tests that never call are found out in two processes, and so never come here


class InAnotherProcess:
    """The sample runs in the job's guest process, and the tests reach it through the guard."""

    def __init__(self, request: FunctionRequest, helpers: Helpers, guard: Guard) -> None:
        self._request = request
        self._helpers = helpers
        self._guard = guard

    @property
    def last_call(self) -> Call | None:
        return self._guard.last_call

    @property
    def requests(self) -> int:
        return self._guard.requests

    def tell(self, command: str, *arguments: Any) -> Any:
        """Call a method of `sample._Sample` in the sample's process, and return its result."""
        return self._guard.ask(COMMAND, command, *arguments)

    def load(self, tests_name: str) -> types.ModuleType:
        request = self._request
        entry_point = request["entry_point"]
        from_sample = self._helpers.from_sample

        # The tests get their own copy of the prompt's helpers, in a module that stands for the sample's.
        module = sys.modules[SOLUTION] = _SolutionModule(self)
        own = vars(module)
        exec(self._helpers.code, own)

        # Run the sample, and agree on the classes that both sides have. For a method, its class is one of them.
        has_own_class = bool(request["method"]) and isinstance(own.get(entry_point), type)
        replaced = set(from_sample)
        if has_own_class:
            replaced.discard(entry_point)
        twins = self._offer_twins({name: value for name, value in own.items() if name not in replaced}, SOLUTION)
        accepted, pairs = self.tell("load", request["code"], request["seed"], request["original"], from_sample, twins)
        self._keep_twins(twins, accepted)

        # Take only the names that were asked for, whatever the sample sends.
        sample_values = {name: value for name, value in pairs if name in from_sample}
        if has_own_class and entry_point in accepted:
            sample_values[entry_point] = self._with_samples_method(own[entry_point], request["method"])
        for name in from_sample:
            own.pop(name, None)
        # The helpers may call the sample's functions. For its variables, `solution.name` asks anew each time.
        own |= {name: value for name, value in sample_values.items() if callable(value)}

        tests = types.ModuleType(tests_name)
        visible = {name: value for name, value in (own | sample_values).items() if not is_special(name)}
        own["__all__"] = [name for name in visible if not name.startswith("_")]
        vars(tests).update(visible)
        return tests

    def share(self, source: str, names: list[str], tests: dict[str, Any]) -> None:
        request = self._request
        # A class may hold answers, so the sample gets only a class that the problem itself mentions.
        is_import = source.startswith(("import ", "from "))
        is_mentioned = re.search(rf"\b{re.escape(names[0])}\b", request["reference"] or request["prompt"])
        if not (is_import or is_mentioned):
            return
        if any(name == "*" or name in request["code"] for name in names):
            twins = self._offer_twins({name: tests.get(name) for name in names}, tests["__name__"])
            self._keep_twins(twins, self.tell("share", source, twins))

    def require_a_call(self) -> None:
        if not self.last_call:
            raise NeverCalled("the problem's test never calls the function")

    def _offer_twins(self, namespace: dict[str, Any], module: str) -> tuple[str, ...]:
        """Make twins of the module's classes, and return their names.

        They count as twins at once, since the sample's answer may already hold instances of them.
        """
        twins = dict(_classes_in(namespace, module))
        for name, cls in twins.items():
            self._guard.wire.classes.add_twin(name, cls)
        return tuple(twins)

    def _keep_twins(self, offered: tuple[str, ...], accepted: tuple[str, ...]) -> None:
        for name in offered:
            if name not in accepted:
                self._guard.wire.classes.remove_twin(name)

    def _with_samples_method(self, owner: type, name: str) -> type:
        """Put the sample's method into the tests' own class. Only that method runs in the sample's process."""
        member = vars(owner)[name]
        style = _method_style(member)
        remote = self.tell("method", name, style)

        def method(*arguments: Any, **keywords: Any) -> Any:
            return remote(*arguments, **keywords)

        replacement: Any
        if style == "static":
            replacement = staticmethod(method)
        elif style == "class":
            replacement = classmethod(method)
        elif style == "instance":
            replacement = method
        elif isinstance(member, property):
            replacement = member.getter(method)  # the setter stays
        else:
            replacement = property(method)
        setattr(owner, name, replacement)
        return owner


def _method_style(member: Any) -> str:
    if type(member) is staticmethod:
        return "static"
    if type(member) is classmethod:
        return "class"
    return "instance" if callable(member) else "getter"


def _classes_in(namespace: dict[str, Any], module: str, prefix: str = "") -> Iterator[tuple[str, type]]:
    """Yield each class that the module defines under its own name and that can be a twin, with those nested in it."""
    for name, value in namespace.items():
        is_own = issubclass(type(value), type) and value.__module__ == module
        if is_own and value.__qualname__ == prefix + name and twin_kind(value):
            yield prefix + name, value
            yield from _classes_in(dict(vars(value)), module, f"{prefix}{name}.")


class _SolutionModule(types.ModuleType):
    """What the tests import as `solution`. A change to it, as by `mock.patch`, is made in the sample's globals too."""

    __slots__ = ("_solution",)

    def __init__(self, solution: InAnotherProcess) -> None:
        super().__init__(SOLUTION)
        super().__setattr__("_solution", solution)

    def __getattr__(self, name: str) -> Any:
        try:
            if not is_special(name):
                return self._solution.tell("read", name)
        except NameError:
            pass
        raise AttributeError(f"module '{SOLUTION}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        self._solution.tell("bind", name, value)
        if name in vars(self):
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._solution.tell("unbind", name)
        vars(self).pop(name, None)
