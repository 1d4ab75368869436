"""Seeds from docstrings: their examples are run, and the calls that they make of the program are recorded."""

import builtins
import contextlib
import re
import types
from typing import Any, NamedTuple

from .....pysource.doctests import examples_in, without_example_code
from ...record.inside.recorder import Recorder
from ...records import Arguments
from .guards import SideEffectError, TooSlow, cpu_limit
from .subject import FILE, Subject

_MOST_EXAMPLES = 80  # of one docstring
_SECONDS_AN_EXAMPLE = 0.1


class ExampleCall(NamedTuple):
    function: str  # its qualified name
    arguments: Arguments


def example_calls(subject: Subject, docstrings: list[str]) -> list[ExampleCall]:
    scope = _ProgramScope(subject)
    recorder = Recorder(scope)
    for docstring in docstrings:
        variables = _ExampleVariables(subject.scope | subject.namespace)
        for source in _example_sources(docstring, subject.name):
            with (
                contextlib.suppress(Exception, TooSlow, SystemExit, SideEffectError),
                cpu_limit(_SECONDS_AN_EXAMPLE),
                recorder.recording(),
            ):
                exec(source, subject.namespace, variables)
    return scope.calls


def _example_sources(docstring: str, function_name: str) -> list[str]:
    """Return the code after each `>>>`, and then the calls of the function that stand in the text."""
    sources = [example.source for example in examples_in(docstring)]
    sources += re.findall(rf"\b{function_name}\((?:[^()\n]|\([^()\n]*\))+\)", without_example_code(docstring))
    # Imports are skipped. The function's package is gone, and an installed copy of it would hold another function.
    return [source for source in sources[:_MOST_EXAMPLES] if not re.search(r"\bimport\b", source)]


class _ExampleVariables(dict[str, Any]):
    """An example may name the function through its package, under any alias, so an unknown name is that package."""

    def __missing__(self, name: str) -> Any:
        if name in vars(builtins):
            raise KeyError(name)  # Python then goes on to the built-ins
        if name == "np":
            return self.get("numpy")
        return types.SimpleNamespace(**self)


class _ProgramScope:
    """Has the recorder watch the program's own functions, and collects their calls."""

    def __init__(self, subject: Subject) -> None:
        self.name_of = subject.name_of
        self.calls: list[ExampleCall] = []

    def watches(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_filename == FILE

    def is_test(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_filename != FILE

    def report(self, frame: types.FrameType, arguments: Arguments) -> None:
        self.calls.append(ExampleCall(frame.f_code.co_qualname, arguments))
