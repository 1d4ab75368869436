"""Generating and mutating whole inputs: a value for each parameter and, for a method, an object to call it on."""

import ast
import contextlib
import inspect
import random
import re
import typing
from collections.abc import Iterator
from typing import Any

from .....pysource.doctests import prose
from .....pysource.literals import NotSerializable, literal
from ...records import Arguments, Draft
from .edges import is_edge_case
from .generator import InputGenerator
from .hints import Unknown
from .mutating import mutate_value
from .parameters import CONSTRUCTOR, Parameter, ParameterFinder, Parameters
from .subject import RECEIVER, Subject, argument_list, building_steps
from .twisting import Twisted, twist
from .twists import Clues

_TYPE_GUESSES = (int, str, list[int], list[str], float, dict, list[list[int]], bytes)  # where nothing tells the type
_TRIES_A_VALUE = 8  # to generate one that the docstring allows
_INVALID_VALUES = ["-1", "0", "''", "[]", "None", "'bad'", "1.5", "-2.5", "1000000", "[1]", "{}"]
_PLAIN_NUMBER = re.compile(r"(?<![^\s(\[=])\d+(\.\d+)?(e[-+]\d+)?(?![^,)\]}])")  # a whole argument or item, unsigned
_ADDRESS = re.compile(r"(?<![\w.+%-])[\w.+%-]+@(?:[a-z\d-]+\.)+[a-z]{2,}")
_NOBODYS_ADDRESS = re.compile(r"([a-z]{1,8}\d?|first\.last|user\+\w+)@(.*\.)?example\.(com|org|net)")
_MOST_PIECES = 20
_ENOUGH_BUILDING_STEPS = 5

# The chance that an optional parameter is given a value, by what is being called.
_OPTIONAL_CHANCE_IN_CALL = 0.4
_OPTIONAL_CHANCE_IN_CONSTRUCTOR = 0.5
_OPTIONAL_CHANCE_IN_NESTED_CONSTRUCTOR = 0.15
_OPTIONAL_CHANCE_IN_BUILDER = 0.2
_SHARED_PIECE_CHANCE = 0.2
_STAR_ARGS_CHANCE = 0.9
_RECORDED_OBJECT_CHANCE = 0.9
# One random number decides how an argument is mutated: in the first way that applies, and whose bound it is below.
_REPLACE_BELOW = 0.25
_CALL_BUILDERS_BELOW = 0.3
_OMIT_BELOW = 0.35
_COPY_PIECE_BELOW = 0.45


class Inputs:
    """Makes inputs for the function under test, and judges them by its docstring.

    Attributes:
        parameters: The parameters of the function under test.
        generator: Makes a single value of a given type.
        has_guessed_types: Whether a value has been generated for a parameter whose type nothing tells.
        type_guess: The number of the type to try for such a parameter. The search raises it until an input works.
    """

    def __init__(
        self, subject: Subject, draft: Draft, known_calls: dict[str, list[Arguments]], rng: random.Random
    ) -> None:
        self._subject = subject
        self._builders = draft.builders
        self._rng = rng
        self._prose = prose(draft.description).lower()
        self._prompt = f"{ast.unparse(subject.node.args)} {draft.description}".lower()
        self._parameter_finder = ParameterFinder(subject, draft, known_calls)
        self.generator = InputGenerator(subject, draft.description, rng, self._generate_object)
        self._recorded_values = _distinct_values(known_calls, draft.objects)
        self._known_text = " ".join([*self._recorded_values, draft.description]).lower()
        self._is_building_object = False
        self.parameters = self._parameter_finder.of(subject.owner, subject.name)
        self.has_guessed_types = False
        self.type_guess = 0

    # Making an input

    def complete(self, seed: Arguments) -> Arguments:
        """Return a recorded call without what the function does not take, and with what could not be recorded."""
        arguments = self.without_defaults({name: text for name, text in seed.items() if name in self.parameters})
        if self._subject.has_receiver:
            arguments[RECEIVER] = seed.get(RECEIVER) or self.generator.generate(self._subject.owner)
        for name, parameter in self.parameters.items():
            if name not in arguments and not parameter.is_optional:
                arguments[name] = self.choose_value(parameter)
        return arguments

    def generate(self) -> Arguments:
        self.generator.choose_sizes()
        arguments = {}
        if self._subject.has_receiver:
            arguments[RECEIVER] = self.generator.generate(self._subject.owner)
        arguments |= self._choose_values(self.parameters, _OPTIONAL_CHANCE_IN_CALL)

        # A function such as `remove` works on no input at all until one argument holds another.
        names = [name for name in arguments if name != RECEIVER]
        if names and len(arguments) > 1 and self._rng.random() < _SHARED_PIECE_CHANCE:
            name = self._rng.choice(names)
            arguments[name] = self._rng.choice(_pieces_of_other_arguments(arguments, name) or [arguments[name]])
        return self.without_defaults(arguments)

    def mutate(self, parent: Arguments, is_bold: bool) -> Arguments:
        """Return the input with one argument added, left out or changed."""
        arguments = dict(parent)
        # The arguments that are present are the likelier to be chosen.
        name = self._rng.choice([*self.parameters, *arguments, *arguments] or [RECEIVER])
        parameter = self.parameters.get(name)
        chance = self._rng.random()
        if parameter and (name not in arguments or chance < _REPLACE_BELOW):
            arguments[name] = self.choose_value(parameter)
        elif name == RECEIVER and chance < _CALL_BUILDERS_BELOW:
            arguments[name] = self._with_builder_calls(self._subject.owner, arguments[name])
        elif parameter and parameter.is_optional and chance < _OMIT_BELOW:
            del arguments[name]
        elif chance < _COPY_PIECE_BELOW and (pieces := _pieces_of_other_arguments(arguments, name)):
            arguments[name] = self._rng.choice(pieces)
        elif name in arguments:
            numbers = [float(text) for text in arguments.values() if re.fullmatch(r"-?\d+(\.\d+)?", text)]
            arguments[name] = mutate_value(arguments[name], self.generator, self._rng, is_bold, numbers)
        return self.without_defaults(arguments)

    def at_boundary(self, parent: Arguments, boundaries: list[float]) -> Arguments:
        """Return the input with one of its numbers replaced by a boundary, or by another of its numbers."""
        places: list[tuple[str, re.Match[str]]] = []
        for name, text in parent.items():
            places += [(name, match) for match in _PLAIN_NUMBER.finditer(text)]
        if not places:
            return parent
        name, old = self._rng.choice(places)
        own_numbers = [float(match[0]) for _, match in places]
        # Each boundary is as likely as all of the input's own numbers together.
        number = self._rng.choice(boundaries * len(own_numbers) + own_numbers)

        if not old[0].isdigit():
            new = repr(float(number))
        elif number % 1 == 0:
            new = repr(int(number) + self._rng.choice([0, 0, 1]))
        else:  # an integer must stay an integer
            return parent
        text = parent[name]
        return parent | {name: text[: old.start()] + new + text[old.end() :]}

    def with_invalid_value(self, parent: Arguments) -> Arguments:
        """Return the input with one value that may well be invalid, to provoke an exception that is promised."""
        public_names = [name for name in self.parameters if not name.startswith("_")]
        if not public_names:
            return self.mutate(parent, is_bold=True)
        name = self._rng.choice(public_names)
        values = _INVALID_VALUES
        # `if not items` also refuses 0 in place of a list, which a right solution with `len(items)` would not.
        if name in parent and not self._checks_type_of(name):
            values = [value for value in values if _kind_of_value(value) == _kind_of_value(parent[name])]
        if not values:
            return self.mutate(parent, is_bold=True)
        return parent | {name: self._rng.choice(values)}

    def _checks_type_of(self, name: str) -> bool:
        """Return whether the function or its docstring foresees a value of another type for this parameter."""
        code = ast.unparse(self._subject.node)
        return bool(re.search(rf"TypeError|(isinstance|type|callable)\({name}\b|\b{name} is (not )?None", code))

    def twisted(self, parent: Arguments, clues: Clues, only: str = "") -> Twisted:
        twisted = twist(parent, clues, self._rng, only)
        return twisted._replace(arguments=self.without_defaults(twisted.arguments))

    # Judging an input, once it is evaluated

    def has_made_up_address(self, arguments: Arguments) -> bool:
        """Return whether a change has made an email address that could be a person's. Its case is screened out."""
        addresses = _ADDRESS.findall(" ".join(arguments.values()).lower())
        return any(not _NOBODYS_ADDRESS.fullmatch(found) and found not in self._known_text for found in addresses)

    def is_foreseen(self, oddity: str) -> bool:
        """Return whether the signature or the docstring has these words, which are a pattern."""
        return bool(re.search(oddity, self._prompt))

    def is_ruled_out(self, values: dict[str, Any]) -> bool:
        """Return whether a value breaks one of the docstring's rules."""
        with contextlib.suppress(TypeError, ValueError):  # the rule was not meant for such a value
            for name in values.keys() & self.parameters:
                if not all(rule(values[name]) for rule in self.parameters[name].rules):
                    return True
        return False

    def is_edge(self, values: dict[str, Any]) -> bool:
        return is_edge_case(values, self.parameters, self._prose, self._subject.program)

    # Single values

    def without_defaults(self, arguments: Arguments) -> Arguments:
        return {name: text for name, text in arguments.items() if not self._is_default(name, text)}

    def _is_default(self, name: str, text: str) -> bool:
        if name not in self.parameters:
            return False
        try:
            return literal(self.parameters[name].declared.default) == text
        except NotSerializable:
            return False

    def _choose_values(self, parameters: Parameters, optional_chance: float) -> Arguments:
        """Return a value for each required parameter, and for some of the optional ones."""
        is_under_test = parameters is self.parameters
        arguments = {}
        for name, parameter in parameters.items():
            # Or else most instances of a class such as `Point(x=0, y=0)` would be alike.
            is_coordinate = not is_under_test and repr(parameter.declared.default) in ("0", "0.0")
            if not parameter.is_optional or is_coordinate:
                arguments[name] = self.choose_value(parameter)
                continue
            is_star_args = parameter.declared.kind is inspect.Parameter.VAR_POSITIONAL
            if self._rng.random() < (_STAR_ARGS_CHANCE if is_star_args else optional_chance):
                with contextlib.suppress(NotSerializable):
                    arguments[name] = self.choose_value(parameter)
        return self.without_defaults(arguments) if is_under_test else arguments

    def choose_value(self, parameter: Parameter) -> str:
        """Return a recorded value, or else a borrowed one, or else a new one."""
        rng = self._rng
        if parameter.recorded_values and rng.random() < _recorded_value_chance(parameter):
            return rng.choice(parameter.recorded_values)
        if parameter.borrowed_values and rng.random() < _borrowed_value_chance(parameter):
            return rng.choice(parameter.borrowed_values)
        return self.generate_value(parameter)

    def generate_value(self, parameter: Parameter) -> str:
        name = parameter.declared.name
        is_better_left_out = parameter.is_optional and (name.startswith("_") or parameter.likely_type is Unknown)
        if is_better_left_out or parameter.declared.kind is inspect.Parameter.VAR_KEYWORD:
            raise NotSerializable(name)

        hint = parameter.likely_type
        if not hint:
            self.has_guessed_types = True
            hint = _TYPE_GUESSES[self.type_guess % len(_TYPE_GUESSES)]

        if parameter.declared.kind is inspect.Parameter.VAR_POSITIONAL:
            # An annotation is the type of one item of *args. A type from elsewhere may be that of the whole tuple.
            if parameter.is_annotated or hint in (int, float, str):
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            return self.generator.generate(hint, name, parameter.usage)

        for _ in range(_TRIES_A_VALUE):
            text = self.generator.generate(hint, name, parameter.usage)
            if _may_obey_rules(text, parameter):
                break
        return text

    # Instances of the program's classes

    def _generate_object(self, own_class: type) -> str:
        """An object that is an argument of another object is kept simple, with no calls of its builders."""
        is_nested = self._is_building_object
        opening = f"{own_class.__name__}("
        recorded = [text for text in self._recorded_values if text.removeprefix("built(").startswith(opening)]
        if recorded and self._rng.random() < _RECORDED_OBJECT_CHANCE:
            text = self._rng.choice(recorded)
            return building_steps(text)[0] if is_nested else text

        optional_chance = _OPTIONAL_CHANCE_IN_NESTED_CONSTRUCTOR if is_nested else _OPTIONAL_CHANCE_IN_CONSTRUCTOR
        with self._building_object():
            parameters = self._parameter_finder.of(own_class, CONSTRUCTOR)
            text = self._generate_call(own_class.__name__, parameters, optional_chance)
        if own_class is self._subject.owner and not is_nested:
            return self._with_builder_calls(own_class, text)
        return text

    def _with_builder_calls(self, own_class: Any, text: str) -> str:
        """Return the object with up to three more calls of its builders, the methods that change it."""
        steps = building_steps(text)
        builders = [name for name in self._builders if hasattr(own_class, name)]
        if builders and len(steps) < _ENOUGH_BUILDING_STEPS and not self._is_building_object:
            for _ in range(self._rng.randint(0, 3)):
                builder = self._rng.choice(builders)
                parameters = self._parameter_finder.of(own_class, builder)
                with contextlib.suppress(NotSerializable), self._building_object():
                    steps.append(self._generate_call(f"_.{builder}", parameters, _OPTIONAL_CHANCE_IN_BUILDER))
        if len(steps) == 1:
            return steps[0]
        return f"built({', '.join(steps)})"

    @contextlib.contextmanager
    def _building_object(self) -> Iterator[None]:
        was_building = self._is_building_object
        self._is_building_object = True
        try:
            yield
        finally:
            self._is_building_object = was_building

    def _generate_call(self, callee: str, parameters: Parameters, optional_chance: float) -> str:
        signature = [parameter.declared for parameter in parameters.values()]
        arguments = self._choose_values(parameters, optional_chance)
        return f"{callee}({argument_list(signature, arguments)})"


def _kind_of_value(text: str) -> str:
    """Return "number" or "text", or else the value's first character, which tells a list from a dictionary."""
    if re.match(r"-?\d", text):
        return "number"
    return "text" if text.startswith(("'", '"')) else text[0]


def _distinct_values(known_calls: dict[str, list[Arguments]], objects: list[str]) -> list[str]:
    values: list[str] = []
    for calls in known_calls.values():
        for call in calls:
            values += call.values()
    return list(dict.fromkeys([*values, *objects]))


def _recorded_value_chance(parameter: Parameter) -> float:
    """The more that is known of a parameter, the more often a generated value is tried in place of a recorded one."""
    hint = parameter.likely_type
    if hint is bool or parameter.usage.choices or typing.get_origin(hint) is typing.Literal:
        return 0.5
    return 0.9 if parameter.is_annotated else 1.0


def _borrowed_value_chance(parameter: Parameter) -> float:
    return 0.8 if parameter.likely_type in (None, Unknown) else 0.5


def _may_obey_rules(text: str, parameter: Parameter) -> bool:
    try:
        return all(rule(ast.literal_eval(text)) for rule in parameter.rules)
    except (ValueError, TypeError):  # it is no plain literal, or the rule was not meant for such a value
        return True


def _pieces_of_other_arguments(arguments: Arguments, name: str) -> list[str]:
    """Return the pieces of the other arguments that are of this argument's type.

    Chance alone would seldom give a key that is in the dictionary, or two equal arguments.
    """

    def type_of(node: ast.AST) -> tuple[type, type]:
        return type(node), type(getattr(node, "value", None))  # constants differ by their values' types

    others = [ast.parse(text, mode="eval").body for other_name, text in arguments.items() if other_name != name]
    own_type = type_of(ast.parse(arguments.get(name, "None"), mode="eval").body)
    pieces = []
    for other in others:
        pieces += [node for node in ast.walk(other) if type_of(node) == own_type]
    # A call inside another argument may be a building step, which cannot stand alone.
    return [ast.unparse(node) for node in pieces[:_MOST_PIECES] if not isinstance(node, ast.Call) or node in others]
