"""Changing an input so that a step matters: new values for the parameters that it depends on, and twists."""

import ast
import collections.abc
import contextlib
import inspect
import random
import typing
from typing import Any

from .....pysource.literals import NotSerializable, literal
from .....pysource.steps import StepMutant
from ...records import Arguments
from .hints import Unknown, type_from_name
from .inputs import Inputs
from .parameters import Parameter
from .twists import Clues

_CHANGES_AT_ONCE = (
    1,
    1,
    1,
    2,
    2,
    3,
)  # some steps matter only when several things hold, and fewer make the input invalid
_GUESSES = (int, int, str, str, bool, float, dict, list[int], list[str], *[collections.abc.Callable] * 2)
_PARAMETER_CHANCE = 0.35  # that a change gives a parameter a new value, and is no twist
_OTHER_OPTION_CHANCE = 0.3
# The chances of what a new value is.
_OMIT_CHANCE = 0.1
_CHECKED_TYPE_CHANCE = 0.5
_CLUE_CHANCE = 0.25
_GENERATE_CHANCE = 0.6


class Aim:
    """Makes inputs for one step mutant."""

    def __init__(self, mutant: StepMutant, clues: Clues, inputs: Inputs, rng: random.Random) -> None:
        self._clues = clues
        self._inputs = inputs
        self._rng = rng
        self._ignored = mutant.step.arg if isinstance(mutant.step, ast.arg) else ""
        # A parameter that the step names is the likelier to matter, but any option may decide whether it is reached.
        named = [name for name in inputs.parameters if name in clues.names]
        self._options = [name for name, parameter in inputs.parameters.items() if parameter.is_optional]
        self._names = named * 2 + self._options

    def changed(self, parent: Arguments) -> tuple[Arguments, bool]:
        """Return the input with up to three changes, and whether the prompt gives no reason to expect one of them."""
        arguments = parent
        oddities = []
        for _ in range(self._rng.choice(_CHANGES_AT_ONCE)):
            if self._names and self._rng.random() < _PARAMETER_CHANCE:
                arguments, oddity = self._with_new_value(arguments, self._rng.choice(self._names))
            else:
                arguments, _twist, oddity = self._inputs.twisted(arguments, self._clues)
            oddities.append(oddity)
        # An option that the mutant ignores must be given, and may matter only together with another.
        for name in self._options if self._ignored else []:
            if name not in arguments and (name == self._ignored or self._rng.random() < _OTHER_OPTION_CHANCE):
                arguments, oddity = self._with_new_value(arguments, name)
                oddities.append(oddity)
        return arguments, not all(map(self._inputs.is_foreseen, oddities))

    def _with_new_value(self, parent: Arguments, name: str) -> tuple[Arguments, str]:
        """Return the new input, and its oddity as `Twisted` has it."""
        parameter = self._inputs.parameters[name]
        if name in parent and parameter.is_optional and self._rng.random() < _OMIT_CHANCE:
            return {other: text for other, text in parent.items() if other != name}, ""
        with contextlib.suppress(NotSerializable):
            text, oddity = self._new_value(parameter)
            return self._inputs.without_defaults(parent | {name: text}), oddity
        return parent, ""

    def _guess(self, name: str) -> Any:
        if name.endswith("key") and self._rng.random() < 0.5:  # as for `sorted`
            return collections.abc.Callable
        return type_from_name(name) or self._rng.choice(_GUESSES)

    def _new_value(self, parameter: Parameter) -> tuple[str, str]:
        rng = self._rng
        generator = self._inputs.generator
        name = parameter.declared.name
        hint = parameter.likely_type
        if parameter.declared.kind is inspect.Parameter.VAR_KEYWORD:
            keys = parameter.usage.keys or rng.sample(["size", "name", "color"], rng.choice([1, 2]))
            chosen = dict.fromkeys(rng.choices(keys, k=2))
            items = [f"{key!r}: {generator.generate(self._guess(key), key)}" for key in chosen]
            return f"{{{', '.join(items)}}}", ""

        is_single = parameter.declared.kind is not inspect.Parameter.VAR_POSITIONAL
        if is_single and self._clues.types and name in self._clues.names and rng.random() < _CHECKED_TYPE_CHANCE:
            checked_type = rng.choice(self._clues.types)
            return generator.generate(checked_type, name, parameter.usage), rf"\b{checked_type.__name__.lower()}"
        if is_single and hint in (None, Unknown) and rng.random() < _GENERATE_CHANCE:
            return generator.generate(self._guess(name), name, parameter.usage), r"\bany (type|value|object)"
        if self._clues.strings and str in (hint, *typing.get_args(hint)) and rng.random() < _CLUE_CHANCE:
            return literal(rng.choice(self._clues.strings)), ""
        if hint not in (None, Unknown) and rng.random() < _GENERATE_CHANCE:
            return self._inputs.generate_value(parameter), ""
        return self._inputs.choose_value(parameter), ""
