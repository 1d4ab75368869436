"""What a recording's calls tell of one function's inputs: its own calls, and those of its neighbours."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from codexlab.data_pipeline.factory.extract.header import Header
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.records import PROJECT_NAME, STATE, Arguments, Recording
from codexlab.problems.candidate import Unsuitable

T = TypeVar("T")
MOST_CALLS = 100
_MOST_RECEIVERS_TRIED = 64
_MOST_OBJECTS = 32
_MOST_BORROWED_VALUES = 16
_LONGEST_BORROWED_VALUE = 100
_GENERAL_NAMES = ("value", "data", "obj", "other", "item", "key", "name")


class ProjectInputs(NamedTuple):
    calls: list[Arguments]
    objects: list[str]
    imports: dict[str, str]  # the module of each of the project's names in them


class KnownCalls:
    def __init__(self, recording: Recording, names: Names) -> None:
        self._names = names
        self._receivers: dict[tuple[str, str], list[Arguments]] = {}  # each call's `self`, by module and class
        self._values: dict[tuple[str, str], dict[str, None]] = {}  # ordered sets, by module or package and parameter
        for key, calls in recording.calls.items():
            class_name = key.name.partition(".")[0]
            for call in calls:
                self._note_receiver(key.module, class_name, call)
                self._note_values(key.module, call)

    def adapt_calls(self, header: Header, calls: list[Arguments]) -> list[Arguments]:
        """Return the distinct calls, with the program's own names for the project's classes and functions.

        Those are added to the header. An argument is left out if it needs one that cannot be copied.
        """
        name_in_program = functools.cache(functools.partial(self._add_to_header, header))
        distinct = {}
        for call in _evenly_spaced(calls, MOST_CALLS):
            adapted = _adapt_call(call, header, name_in_program)
            distinct[tuple(adapted.items())] = adapted
        return list(distinct.values())

    def objects(self, header: Header, own_calls: list[Arguments]) -> list[str]:
        """Return the objects that the target was called on, and those that any other method of its class was."""
        owner = header.target.top
        receivers = self._receivers.get((owner.module.file.module, owner.name), [])
        other_calls = self.adapt_calls(header, _evenly_spaced(receivers, _MOST_RECEIVERS_TRIED))
        objects = [call["self"] for call in [*own_calls, *other_calls] if "self" in call]
        return _evenly_spaced(list(dict.fromkeys(objects)), _MOST_OBJECTS)

    def in_project(self, module: str, class_name: str, calls: list[Arguments]) -> ProjectInputs:
        """Return a function's known inputs for a draft that stays in its project, where any class can be imported."""
        modules: dict[str, str] = {}

        def adapt(call: Arguments) -> Arguments:
            adapted = {}
            for parameter, text in call.items():
                names = PROJECT_NAME.findall(text)
                has_no_clash = all(modules.setdefault(name, home) == home for home, name in names)
                if has_no_clash and not parameter.endswith(STATE):
                    adapted[parameter] = PROJECT_NAME.sub(r"\2", text)
            return adapted

        own_calls = list(map(adapt, _evenly_spaced(calls, MOST_CALLS)))
        receivers = _evenly_spaced(self._receivers.get((module, class_name), []), _MOST_RECEIVERS_TRIED)
        objects = [call["self"] for call in [*own_calls, *map(adapt, receivers)] if "self" in call]
        return ProjectInputs(own_calls, _evenly_spaced(list(dict.fromkeys(objects)), _MOST_OBJECTS), modules)

    def borrowed_values(self, module: str, parameter: str) -> list[str]:
        """Return values that were passed under this parameter's name, in the module or else in its package."""
        values = self._values.get((module, parameter), {})
        # A name such as `x` or `value` means something else in each module.
        is_specific = len(parameter) > 2 and parameter not in _GENERAL_NAMES
        if not values and is_specific:
            values = self._values.get((_package_key(module), parameter), {})
        return _evenly_spaced(list(values), _MOST_BORROWED_VALUES)

    def _note_receiver(self, module: str, class_name: str, call: Arguments) -> None:
        receiver = {parameter: text for parameter, text in call.items() if parameter in ("self", "self" + STATE)}
        if receiver:
            self._receivers.setdefault((module, class_name), []).append(receiver)

    def _note_values(self, module: str, call: Arguments) -> None:
        for parameter, text in call.items():
            if len(text) < _LONGEST_BORROWED_VALUE and not PROJECT_NAME.search(text):
                for place in (module, _package_key(module)):
                    self._values.setdefault((place, parameter), {})[text] = None

    def _add_to_header(self, header: Header, module: str, name: str) -> str | None:
        """Add a class or a function of the project, and return its name in the program, or None if that fails."""
        try:
            meaning = self._names.resolve(self._names.module(module), name)
        except Unsuitable:
            return None
        if not isinstance(meaning, Definition):
            return None
        if header.constructor and meaning == header.target.top:
            return None  # the value was recorded as a call of the constructor that has been replaced
        return header.try_add(meaning)


def _adapt_call(call: Arguments, header: Header, name_in_program: Callable[[str, str], str | None]) -> Arguments:
    if header.constructor:
        call = header.constructor.rebuild_objects(call)
    adapted = {}
    for parameter, text in call.items():
        if parameter.endswith(STATE):
            continue
        if parameter == "self" and not header.constructor:
            # The class comes last in the program, so no subclass can follow it. It stands in for its subclasses.
            text = PROJECT_NAME.sub(header.target.top.name, text, count=1)
        if all(name_in_program(module, name) for module, name in PROJECT_NAME.findall(text)):
            adapted[parameter] = PROJECT_NAME.sub(lambda match: str(name_in_program(match[1], match[2])), text)
    return adapted


def _package_key(module: str) -> str:
    """The dot tells a whole package from its own `__init__` module."""
    return module.partition(".")[0] + "."


def _evenly_spaced(items: list[T], most: int) -> list[T]:
    if len(items) <= most:
        return items
    return [items[number * len(items) // most] for number in range(most)]
