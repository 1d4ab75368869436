"""The sample's own process. It is told only its code, and whatever the tests call it with."""

import contextlib
import functools
import json
import types
from collections.abc import Callable
from typing import Any

from ...sandbox.inside.confinement import JOB_FD
from ...sandbox.inside.scripts import new_module, seed_generators
from . import SOLUTION, originals
from .boundary.classes import look_up, twin_kind
from .boundary.peer import Peer
from .project.scope import ProjectScope


def run_solution(code: str, original: tuple[Any, ...] | None) -> dict[str, Any]:
    """Run the sample's program as the module `solution`, and return its globals."""
    compiled = compile(code + "\n", f"<{SOLUTION}>", "exec", dont_inherit=True)
    if original:
        originals.remove(originals.Original(*original))
    namespace = new_module(SOLUTION)
    exec(compiled, namespace)
    return namespace


class _Sample:
    """The commands that the tests' process can give. `solutions.InAnotherProcess` calls each public method by name."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._namespace: dict[str, Any] = {}

    def load(
        self, code: str, seed: int, original: Any, names: tuple[str, ...], classes: tuple[str, ...]
    ) -> tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]:
        """Run the sample.

        Return the names among `classes` that are now twins, and a pair of a name and its value for each of `names` that
        the sample defines. The first of `names` is the entry point. Tuples are used, since they cross most cheaply.
        """
        seed_generators(seed)
        self._namespace = run_solution(code, original)
        self._entry_point = names[0]
        entry = self.read(self._entry_point)
        if isinstance(entry, type) and entry.__module__ == "builtins":  # it would cross as the tests' own class
            entry = functools.partial(entry)
        others = [(name, self._namespace[name]) for name in names[1:] if name in self._namespace]
        return self._add_twins(classes), ((self._entry_point, entry), *others)

    def load_in_project(self, request: str) -> None:
        """Put the sample in its project, and import its module. The request is JSON, which crosses most cheaply."""
        self._scope = ProjectScope(**json.loads(request))

    def run_in_project(self, statement: str) -> None:
        self._scope.run(statement)

    def evaluate_in_project(self, expression: str) -> str:
        return self._scope.evaluate(expression)

    def _add_twins(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Make a twin of each named class that the sample has and that can cross by value. Return their names."""
        twins = {}
        for name in names:
            cls = look_up(self._namespace, name)
            if isinstance(cls, type) and twin_kind(cls):
                twins[name] = cls
        for name, cls in twins.items():
            self._peer.wire.classes.add_twin(name, cls)
        return tuple(twins)

    def share(self, source: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Run an import or a class of the tests among the sample's globals. Return the names that are now twins."""
        entry = self._namespace[self._entry_point]
        try:
            exec(source, self._namespace)
        except Exception:  # the statement needs something else of the tests
            return ()
        finally:
            self._namespace[self._entry_point] = entry
        return self._add_twins(classes)

    def read(self, name: str) -> Any:
        if name not in self._namespace:
            raise NameError(f"name '{name}' is not defined")
        return self._namespace[name]

    def bind(self, name: str, value: Any) -> None:
        self._namespace[name] = value

    def unbind(self, name: str) -> None:
        with contextlib.suppress(KeyError):
            del self._namespace[name]

    def method(self, name: str, style: str) -> Callable[..., Any]:
        """Return a method as a plain function, whose first argument is the instance or the class unless it is static.

        `style` is static, class, instance or getter.
        """
        owner = self._namespace[self._entry_point]
        members: dict[str, Any] = {}
        for cls in reversed(owner.__mro__):
            members.update(vars(cls))
        if name not in members:
            raise AttributeError(f"{self._entry_point} has no method '{name}'")
        bind = members[name].__get__
        if style == "static":
            return functools.partial(bind(None, owner))

        def call(first: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if style == "class":
                return bind(None, first)(*arguments, **keywords)
            bound = bind(first, type(first))
            if style == "getter":  # binding a property has already run it
                return bound
            return bound(*arguments, **keywords)

        return call


def _make_warm_peer() -> Peer:
    """Make the peer in the worker, with the classes that nearly every sample needs. In a fork, first uses are slow."""
    peer = Peer(JOB_FD)
    for cls in (types.FunctionType, tuple, list, dict):
        peer.wire.classes.crossing(cls)
        peer.wire.classes.reference(cls)
    return peer


_PEER = _make_warm_peer()


def serve() -> None:
    """Answer the tests' requests until the process is killed. This is the function of a job's guest."""
    _PEER.serve_forever(_Sample(_PEER))
