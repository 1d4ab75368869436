"""The sample's own process. It is told only its code, and whatever the tests call it with."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from ...sandbox.inside.confinement import JOB_FD
from ...sandbox.inside.scripts import new_module, seed_generators
from . import SOLUTION, originals
from .boundary.classes import look_up, twin_kind
from .boundary.peer import Peer


def run_solution(code: str, original: originals.Original | None) -> dict[str, Any]:
    """Its globals."""
    compiled = compile(code + "\n", f"<{SOLUTION}>", "exec", dont_inherit=True)
    if original:
        originals.remove(originals.Original(*original))
    namespace = new_module(SOLUTION)
    exec(compiled, namespace)
    return namespace


class _Sample:
    """Each public method is a command of `solutions.InAnotherProcess`."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._namespace: dict[str, Any] = {}

    def load(
        self, code: str, seed: int, original: Any, names: tuple[str, ...], classes: tuple[str, ...]
    ) -> tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]:
        """Those of the classes that are now twins, and those of the names that it defines, with their values."""
        seed_generators(seed)
        self._namespace = run_solution(code, original)
        self._entry_point = names[0]
        entry = self.read(self._entry_point)
        if isinstance(entry, type) and entry.__module__ == "builtins":  # it would cross as the tests' own class
            entry = functools.partial(entry)
        others = [(name, self._namespace[name]) for name in names[1:] if name in self._namespace]
        return self._add_twins(classes), ((self._entry_point, entry), *others)

    def _add_twins(self, names: tuple[str, ...]) -> tuple[str, ...]:
        classes = {name: look_up(self._namespace, name) for name in names}
        twins = {name: cls for name, cls in classes.items() if isinstance(cls, type) and twin_kind(cls)}
        for name, cls in twins.items():
            self._peer.wire.classes.add_twin(name, cls)
        return tuple(twins)

    def share(self, source: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        entry = self._namespace[self._entry_point]
        try:
            exec(source, self._namespace)
        except Exception:  # it needs something else of the tests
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
        """As a plain function, whose first argument is the instance or the class unless it is static."""
        owner = self._namespace[self._entry_point]
        members = {key: member for cls in reversed(owner.__mro__) for key, member in vars(cls).items()}
        if name not in members:
            raise AttributeError(f"{self._entry_point} has no method '{name}'")
        bind = members[name].__get__
        if style == "static":
            return functools.partial(bind(None, owner))

        def call(first: Any, /, *arguments: Any, **keywords: Any) -> Any:
            bound = bind(None, first) if style == "class" else bind(first, type(first))
            return bound if style == "getter" else bound(*arguments, **keywords)

        return call


def _prepared_peer() -> Peer:
    """It is made in the worker, with what nearly every sample needs. In a fork, first uses are slow."""
    peer = Peer(JOB_FD)
    for cls in (types.FunctionType, tuple, list, dict):
        peer.wire.classes.crossing(cls)
        peer.wire.classes.reference(cls)
    return peer


_PEER = _prepared_peer()


def serve() -> None:
    _PEER.serve_forever(_Sample(_PEER))
