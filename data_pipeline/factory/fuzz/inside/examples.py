"""The calls that docstrings' examples make of a function that now stands alone."""

import contextlib
import re
import types
from typing import Any

from .....pysource.doctests import examples_in, without_example_code
from ...record.inside.recorder import Recorder
from .guards import SideEffectError
from .subject import FILE, Subject, TooSlow, cpu_limit

_MOST_EXAMPLES = 80


class _Names(dict[str, Any]):
    """The examples may name the function through its package, under any alias."""

    def __missing__(self, name: str) -> Any:
        if name in __builtins__:  # type: ignore[operator]
            raise KeyError(name)
        return self.get("numpy") if name == "np" else types.SimpleNamespace(**self)


class _Scope:
    def __init__(self, subject: Subject) -> None:
        self.name_of = subject.name_of
        self.calls: list[tuple[str, dict[str, str]]] = []

    def watches(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_filename == FILE

    def is_test(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_filename != FILE

    def report(self, frame: types.FrameType, arguments: dict[str, str]) -> None:
        self.calls.append((frame.f_code.co_qualname, arguments))


def example_calls(subject: Subject, docstrings: list[str]) -> list[tuple[str, dict[str, str]]]:
    """Each with the qualified name of the function that was called."""
    scope = _Scope(subject)
    recorder = Recorder(scope)
    for docstring in docstrings:
        names = _Names(subject.scope | subject.namespace)
        sources = [example.source for example in examples_in(docstring)]
        sources += re.findall(rf"\b{subject.name}\((?:[^()\n]|\([^()\n]*\))+\)", without_example_code(docstring))
        for source in sources[:_MOST_EXAMPLES]:
            # The package is gone, and an installed copy of it is another function.
            if not re.search(r"\bimport\b", source):
                with (
                    contextlib.suppress(Exception, TooSlow, SystemExit, SideEffectError),
                    cpu_limit(0.1),
                    recorder.recording(),
                ):
                    exec(source, subject.namespace, names)
    return scope.calls
