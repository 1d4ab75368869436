"""Whole cases: a value for each parameter, and for a method an object with a past."""

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import math
import random
import re
import typing
from collections.abc import Iterator
from typing import Any

from .....pysource.doctests import prose
from .....pysource.literals import NotSerializable, literal
from ...records import Arguments, Draft
from .docstrings import Rule, rules_for
from .generator import InputGenerator
from .hints import Unknown, likely_type
from .mutating import varied
from .subject import RECEIVER, Subject, argument_list, steps_of
from .usage import Usage, Usages

_GUESSES = (int, str, list[int], list[str], float, dict, list[list[int]], bytes)  # where nothing tells the type
_DRAWS = 8  # for a value that the docstring allows
_WILD = ["-1", "0", "''", "[]", "None", "'bad'", "1.5", "-2.5", "1000000", "[1]", "{}"]
_PLAIN_NUMBER = re.compile(r"(?<![^\s(\[=])\d+(\.\d+)?(e[-+]\d+)?(?![^,)\]}])")
_ORDERED = r"(.*)(low|lower|min|start|begin|left|first)(.*)"
_UPPER = {"low": "high", "lower": "upper", "min": "max", "begin": "end", "left": "right", "first": "last"}


@dataclasses.dataclass
class Slot:
    """A parameter, with all that is known of it."""

    parameter: inspect.Parameter
    kind: Any
    usage: Usage
    rules: list[Rule]
    seen: list[str]  # in calls of this function
    borrowed: list[str]  # in calls of others, under the same name

    @property
    def is_optional(self) -> bool:
        each = self.parameter
        return each.default is not each.empty or each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)


class Inputs:
    def __init__(self, subject: Subject, draft: Draft, calls: dict[str, list[Arguments]], draws: random.Random):
        self._subject = subject
        self._draft = draft
        self._calls = calls
        self._draws = draws
        self._docstring = draft.description
        self._words = prose(self._docstring).lower()
        self._usages = Usages(subject.tree, subject.namespace)
        self._drawer = InputGenerator(subject, self._docstring, draws, self._object)
        self._slots = functools.cache(self._find_slots)
        given = [text for cases in calls.values() for case in cases for text in case.values()]
        self._objects = [*dict.fromkeys([*given, *draft.objects])]
        self._is_building = False
        self.guess = 0
        self.has_guesses = False
        self.slots = self._slots(subject.owner, subject.name)

    def completed(self, seed: Arguments) -> Arguments:
        """A recorded call, without what the function does not take, and with what could not be recorded."""
        case = {name: text for name, text in seed.items() if name in self.slots and not self._is_default(name, text)}
        if self._subject.has_receiver:
            case[RECEIVER] = seed.get(RECEIVER) or self._drawer.draw(self._subject.owner)
        missing = (slot for name, slot in self.slots.items() if name not in case and not slot.is_optional)
        return case | {slot.parameter.name: self._value(slot) for slot in missing}

    def fresh(self) -> Arguments:
        self._drawer.renew()
        case = {RECEIVER: self._drawer.draw(self._subject.owner)} if self._subject.has_receiver else {}
        return case | self._values(self.slots, 0.4)

    def varied(self, parent: Arguments, is_bold: bool) -> Arguments:
        draws = self._draws
        case = dict(parent)
        name = draws.choice([*self.slots, *case, *case] or [RECEIVER])
        chance = draws.random()
        if name in self.slots and (name not in case or chance < 0.25):
            case[name] = self._value(self.slots[name])
        elif name in self.slots and self.slots[name].is_optional and chance < 0.35:
            del case[name]
        elif name == RECEIVER and chance < 0.3:
            case[name] = self._with_steps(self._subject.owner, case[name])
        elif chance < 0.45 and (parts := self._parts_of_others(case, name)):
            case[name] = draws.choice(parts)  # a key that is there, or an equal argument
        elif name in case:
            near = [float(text) for text in case.values() if re.fullmatch(r"-?\d+(\.\d+)?", text)]
            case[name] = varied(case[name], self._drawer, draws, is_bold, near)
        return {name: text for name, text in case.items() if not self._is_default(name, text)}

    def at_boundary(self, parent: Arguments, marks: list[float]) -> Arguments:
        """One number becomes a constant of the line that is being probed, or another number of the case."""
        places = [(name, found) for name, text in parent.items() for found in _PLAIN_NUMBER.finditer(text)]
        if not places:
            return parent
        name, old = self._draws.choice(places)
        others = [float(found[0]) for _, found in places]
        new = self._draws.choice(marks * len(others) + others)
        is_whole = old[0].isdigit() and new % 1 == 0
        text = repr(int(new) + self._draws.choice([0, 0, 1]) if is_whole else float(new))
        if old[0].isdigit() and not is_whole:
            return parent
        return parent | {name: parent[name][: old.start()] + text + parent[name][old.end() :]}

    def wild(self, parent: Arguments) -> Arguments:
        """For an exception that the docstring promises."""
        names = [name for name, slot in self.slots.items() if not slot.parameter.name.startswith("_")]
        return parent | {self._draws.choice(names): self._draws.choice(_WILD)} if names else self.varied(parent, True)

    def is_ruled_out(self, values: dict[str, Any]) -> bool:
        try:
            return not all(rule(values[name]) for name in values.keys() & self.slots for rule in self.slots[name].rules)
        except (TypeError, ValueError):
            return False

    def is_edge(self, values: dict[str, Any]) -> bool:
        """Whether it is of a kind that the docstring does not speak of, so that the answer may be an accident."""
        whole = {name: slot.parameter.default for name, slot in self.slots.items()} | values
        traits = [trait for name in values.keys() & self.slots for trait in self._traits(self.slots[name], whole)]
        return any(not re.search(trait, self._words) for trait in traits)

    def _traits(self, slot: Slot, values: dict[str, Any]) -> Iterator[str]:
        """Each as the words that would cover it."""
        value = values[slot.parameter.name]
        is_number = type(value) in (int, float)
        choices = [each for each in slot.usage.choices if isinstance(each, str) and len(each) > 1]
        if value is None:
            yield r"\bnone\b|null"
        elif isinstance(value, str | bytes | list | tuple | dict | set) and not value:
            yield r"empty|blank|\bno \w+s\b"
        elif is_number and not math.isfinite(value):
            yield "inf"
        elif is_number and value < 0 and sum(each.startswith("-") for each in slot.seen) < 2:
            yield r"(?<!non-)negative|absolute|\bsign|< ?0|less than (0|zero)|below (0|zero)|(?<![\w-])-\d"
        elif isinstance(value, str) and len(choices) > 1 and value.lower() not in map(str.lower, choices):
            yield r"otherwise|\belse\b|other|unknown|invalid|whether|true|" + re.escape(value.lower())
        elif slot.parameter.annotation in (str, "str", list, "list") and not isinstance(value, str | list):
            yield type(value).__name__
        if (low := re.fullmatch(_ORDERED, slot.parameter.name)) and is_number:
            others = [values.get(low[1] + each + low[3]) for each in (_UPPER.get(low[2], "end"), "stop")]
            if any(type(other) in (int, float) and other < value for other in others):
                yield r"swap|revers|greater than"
        lengths = {len(each) for each in values.values() if isinstance(each, list | tuple) and each}
        if len(lengths) > 1 and "zip(" in self._subject.program:
            yield r"shorte|longe|different length|unequal"

    def _is_default(self, name: str, text: str) -> bool:
        with contextlib.suppress(NotSerializable, KeyError):
            return literal(self.slots[name].parameter.default) == text
        return False

    def _parts_of_others(self, case: Arguments, name: str) -> list[str]:
        trees = [ast.parse(text, mode="eval").body for key, text in case.items() if key != name]
        own = ast.parse(case.get(name, "None"), mode="eval").body
        like = (node for tree in trees for node in ast.walk(tree) if type(node) is type(own))
        kind = type(getattr(own, "value", None))
        alike = [node for node in like if type(getattr(node, "value", None)) is kind]
        return [ast.unparse(node) for node in alike[:20] if not isinstance(node, ast.Call) or node in trees]

    def _values(self, slots: dict[str, Slot], optional_share: float) -> Arguments:
        case = {}
        for name, slot in slots.items():
            is_coordinate = slots is not self.slots and repr(slot.parameter.default) in ("0", "0.0")
            if not slot.is_optional or is_coordinate:
                case[name] = self._value(slot)
            elif self._draws.random() < (
                0.9 if slot.parameter.kind is slot.parameter.VAR_POSITIONAL else optional_share
            ):
                with contextlib.suppress(NotSerializable):
                    case[name] = self._value(slot)
        return {
            name: text for name, text in case.items() if slots is not self.slots or not self._is_default(name, text)
        }

    def _value(self, slot: Slot) -> str:
        draws = self._draws
        each = slot.parameter
        is_vague = slot.kind in (None, Unknown)
        has_choices = slot.kind is bool or slot.usage.choices or typing.get_origin(slot.kind) is typing.Literal
        if slot.seen and draws.random() < (0.5 if has_choices else 0.9 if each.annotation is not each.empty else 1):
            return draws.choice(slot.seen)
        if slot.borrowed and draws.random() < (0.8 if is_vague else 0.5):
            return draws.choice(slot.borrowed)
        if each.kind is each.VAR_KEYWORD or (slot.is_optional and (each.name.startswith("_") or slot.kind is Unknown)):
            raise NotSerializable(each.name)
        self.has_guesses |= not slot.kind
        kind = slot.kind or _GUESSES[self.guess % len(_GUESSES)]
        if each.kind is each.VAR_POSITIONAL:
            is_of_items = each.annotation is not each.empty or kind in (int, float, str)
            return self._drawer.draw(tuple[kind, ...] if is_of_items else kind, each.name, slot.usage)  # type: ignore[valid-type]
        for _ in range(_DRAWS):
            text = self._drawer.draw(kind, each.name, slot.usage)
            with contextlib.suppress(ValueError, TypeError):
                if not all(rule(ast.literal_eval(text)) for rule in slot.rules):
                    continue
            break
        return text

    def _object(self, kind: type) -> str:
        known = [text for text in self._objects if text.removeprefix("built(").startswith(f"{kind.__name__}(")]
        is_nested = self._is_building
        if known and self._draws.random() < 0.9:
            text = self._draws.choice(known)
            return steps_of(text)[0] if is_nested else text
        self._is_building = True
        try:
            slots = self._slots(kind, "__init__")
            parameters = [slot.parameter for slot in slots.values()]
            text = f"{kind.__name__}({argument_list(parameters, self._values(slots, 0.15 if is_nested else 0.5))})"
        finally:
            self._is_building = is_nested
        return self._with_steps(kind, text) if kind is self._subject.owner and not is_nested else text

    def _with_steps(self, kind: Any, text: str) -> str:
        steps = steps_of(text)
        builders = [name for name in self._draft.builders if hasattr(kind, name)]
        for _ in range(self._draws.randint(0, 3) if builders and len(steps) < 5 and not self._is_building else 0):
            slots = self._slots(kind, name := self._draws.choice(builders))
            self._is_building = True
            with contextlib.suppress(NotSerializable):
                arguments = argument_list([slot.parameter for slot in slots.values()], self._values(slots, 0.2))
                steps.append(f"_.{name}({arguments})")
            self._is_building = False
        return f"built({', '.join(steps)})" if steps[1:] else steps[0]

    def _find_slots(self, owner: Any, name: str) -> dict[str, Slot]:
        subject = self._subject
        is_target = owner is subject.owner and name == subject.name
        function = None if is_target else owner if name == "__init__" else getattr(owner, name)
        parameters = subject.parameters if is_target else _parameters_of(function)
        parameters = [each for each in parameters if each.name != RECEIVER]
        bases = [each.__name__ for each in owner.__mro__] if owner else []
        names = [f"{base}.{name}" for base in bases] or [name]
        docstrings = self._draft.other_docstrings
        docstring = "\n\n".join(docstrings.get(key, "") for key in [*names, *(bases if name == "__init__" else [])])
        docstring = self._docstring if is_target else docstring
        classes = [each for each in subject.tree.body if isinstance(each, ast.ClassDef) and each.name in bases]
        nodes = [each for parent in classes for each in parent.body if getattr(each, "name", "") == name]
        node = subject.node if is_target else nodes[-1] if nodes else ast.Pass()
        slots = {}
        stored = self._draft.constructor_types or {}
        for each in parameters:
            usage = self._usages.of(node, each.name)
            if owner is subject.owner and name == "__init__" and each.name in stored:
                each = each.replace(annotation=stored[each.name])
            kind = likely_type(each, docstring, usage, subject.namespace)
            seen = [case[each.name] for key in names for case in self._calls.get(key, []) if each.name in case]
            borrowed = [text for text in self._draft.borrowed_values.get(each.name, []) if self._fits(text, kind)]
            rules = rules_for(each.name, docstring, len(parameters) == 1 and name != "__init__")
            slots[each.name] = Slot(each, kind, usage, rules, seen, [] if seen else borrowed)
        return slots

    def _fits(self, text: str, kind: Any) -> bool:
        with contextlib.suppress(Exception):
            value = self._subject.prepare({"value": text})["value"]
            wanted = typing.get_origin(kind) or kind
            is_number = wanted is float and type(value) is int
            return kind in (None, Unknown) or is_number or type(value) is wanted or isinstance(value, enum.Enum)
        return False


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # it is a built-in's
        return []
