"""What a codebase's recorded calls tell of one function's inputs: its own calls, and those of its neighbours."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TypeVar

from codexlab.data_pipeline.factory.extract.header import Header
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.records import PROJECT_NAME, STATE, Arguments, Recording
from codexlab.problems.candidate import Unsuitable

T = TypeVar("T")
MOST_CALLS = 100
_MOST_VALUES = 16
_LONGEST_BORROWED = 100
_GENERAL_NAMES = ("value", "data", "obj", "other", "item", "key", "name")


class KnownCalls:
    def __init__(self, recording: Recording, names: Names) -> None:
        self._names = names
        self.by_function = recording.calls
        self._receivers: dict[tuple[str, str], list[Arguments]] = {}  # by module and class
        self._values: dict[tuple[str, str], dict[str, None]] = {}  # by module or package, and parameter
        for (module, name, _), calls in recording.calls.items():
            for call in calls:
                self._note(module, name.partition(".")[0], call)

    def _note(self, module: str, owner: str, call: Arguments) -> None:
        if receiver := {key: text for key, text in call.items() if key in ("self", "self" + STATE)}:
            self._receivers.setdefault((module, owner), []).append(receiver)
        for parameter, text in call.items():
            if len(text) < _LONGEST_BORROWED and not PROJECT_NAME.search(text):
                for place in (module, _package(module)):
                    self._values.setdefault((place, parameter), {})[text] = None

    def objects(self, header: Header, top: Definition, calls: list[Arguments]) -> list[str]:
        """Those that any method of the class was called on."""
        others = _spread(self._receivers.get((top.module.file.module, top.name), []), 4 * _MOST_VALUES)
        texts = (each["self"] for each in [*calls, *self.in_header(header, top, others)] if "self" in each)
        return _spread(list(dict.fromkeys(texts)), 2 * _MOST_VALUES)

    def borrowed(self, module: str, parameter: str) -> list[str]:
        """A name such as `x` or `value` means something else in each module."""
        values = self._values.get((module, parameter), {})
        if not values and len(parameter) > 2 and parameter not in _GENERAL_NAMES:
            values = self._values.get((_package(module), parameter), {})
        return _spread(list(values), _MOST_VALUES)

    def in_header(self, header: Header, top: Definition, calls: list[Arguments]) -> list[Arguments]:
        """With the header's names for the project's classes. A value of a class that cannot be lifted is left out."""

        @functools.cache
        def name_of(module: str, name: str) -> str | None:
            with contextlib.suppress(Unsuitable):
                meaning = self._names.resolve(self._names.module(module), name)
                if isinstance(meaning, Definition) and not (header.constructor and meaning == top):
                    return header.offer(meaning)
            return None

        def renamed(arguments: Arguments) -> Iterator[tuple[str, str]]:
            for parameter, text in (header.constructor.calls(arguments) if header.constructor else arguments).items():
                if parameter == "self" and not header.constructor:
                    text = PROJECT_NAME.sub(
                        top.name, text, count=1
                    )  # the class comes last, so it stands in for its subclasses
                if not parameter.endswith(STATE) and all(name_of(*each) for each in PROJECT_NAME.findall(text)):
                    yield parameter, PROJECT_NAME.sub(lambda found: str(name_of(*found.groups())), text)

        return [dict(each) for each in dict.fromkeys(tuple(renamed(call)) for call in _spread(calls, MOST_CALLS))]


def _package(module: str) -> str:
    return module.partition(".")[0] + "."


def _spread(items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else [items[number * len(items) // most] for number in range(most)]
