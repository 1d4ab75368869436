"""The function or method under test: how a case calls it, and what comes of the call."""

import ast
import collections.abc
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import gc
import inspect
import ipaddress
import itertools
import pathlib
import re
import signal
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

from .....pysource.literals import NotSerializable, literal
from .....pysource.syntax import last_function
from ...record.inside.objects import attributes_of, member_text
from ...records import Arguments
from .guards import Guards

MODULE = "solution"
FILE = f"<{MODULE}>"
RECEIVER = "self"
FIRST_ITEMS = 8  # of an iterator that may have no end
_MOST_ITEMS = 60
_STANDARD = {each.__name__: each for each in (collections, datetime, ipaddress, itertools, pathlib, re, uuid)}
_STANDARD |= {"Decimal": decimal.Decimal, "Fraction": fractions.Fraction}  # type: ignore[dict-item]
_LAZY: Any = (Iterator, collections.abc.MappingView, range)
_PLAIN: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}
_IMMUTABLE = (type(None), bool, int, float, str, bytes, enum.Enum)


class TooSlow(BaseException):
    pass


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """The alarm repeats, since a bare `except` swallows it."""

    def interrupt(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def load(code: types.CodeType, given: dict[str, object] | None = None) -> dict[str, Any]:
    sys.modules[MODULE] = types.ModuleType(MODULE)
    vars(sys.modules[MODULE]).update(given or {})
    exec(code, vars(sys.modules[MODULE]))
    return vars(sys.modules[MODULE])


@dataclasses.dataclass
class Outcome:
    error: BaseException | None = None
    result: str = ""
    form: str = "{}"  # how a test turns the call into the result
    state: dict[str, str] = dataclasses.field(default_factory=dict)  # after it, by `parameter` or `self.attribute`


class Subject:
    def __init__(self, program: str) -> None:
        self.program = program
        self.tree = ast.parse(program)
        self.guards = Guards(self.tree)
        self.guards.visit(self.tree)
        node = last_function(self.tree)
        assert node
        self.node = node
        self.name = self.node.name
        self.namespace = load(compile(self.tree, FILE, "exec", dont_inherit=True), self.guards.names)
        self.classes = {
            each.name: self.namespace[each.name] for each in self.tree.body if isinstance(each, ast.ClassDef)
        }
        self.scope = self.namespace | _STANDARD | self.classes
        self.scope |= {"numpy": sys.modules["numpy"]} if "numpy" in sys.modules else {}
        last = self.tree.body[-1]
        self.owner = self.classes[last.name] if isinstance(last, ast.ClassDef) else None
        member = inspect.getattr_static(self.owner, self.name) if self.owner else None
        self.has_receiver = bool(self.owner) and not isinstance(member, staticmethod | classmethod)
        self.is_property = isinstance(member, property | functools.cached_property) or inspect.isdatadescriptor(member)
        self.function = getattr(self.owner, self.name) if self.owner else self.namespace[self.name]
        listed = [] if self.is_property else list(inspect.signature(self.function).parameters.values())
        if listed and all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in listed):  # a wrapper's
            listed = list(inspect.signature(self.undecorated).parameters.values())[isinstance(member, classmethod) :]
        self.parameters = listed[self.has_receiver :]

    @functools.cached_property
    def undecorated(self) -> Any:
        """A decorator need not say what it has wrapped."""
        place = FILE, f"{self.owner.__name__}.{self.name}" if self.owner else self.name
        functions = (each for each in gc.get_objects() if type(each) is types.FunctionType)
        return next(each for each in functions if (each.__code__.co_filename, each.__code__.co_qualname) == place)

    @functools.cached_property
    def promised_members(self) -> set[str]:
        """A class cannot be made without the methods that its bases leave abstract."""
        pairs = ((name, base) for name, kind in self.classes.items() for base in getattr(kind, "__mro__", ()))
        return {f"{name}.{each}" for name, base in pairs for each in getattr(base, "__abstractmethods__", ())}

    def arguments(self, case: Arguments, variables: dict[str, str]) -> str:
        return argument_list(self.parameters, case | variables)

    def prepare(self, case: Arguments) -> dict[str, Any]:
        """New values each time, since a call may change them."""
        values = {}
        for name, text in case.items():
            first, *steps = _compiled(text)
            values[name] = eval(first, self.scope)
            for step in steps:
                eval(step, self.scope, {"_": values[name]})
        return values

    def call(self, values: dict[str, Any]) -> Outcome:
        callee = f"self.{self.name}" if self.has_receiver else "__function"
        arguments = self.arguments({name: name for name in values}, {})
        (code,) = _compiled(callee if self.is_property else f"{callee}({arguments})")
        try:
            result = eval(code, {"__function": self.function}, values)
        except Exception as error:
            return Outcome(error)
        form = "{}"
        if isinstance(result, _LAZY):
            form = "list({})"
            try:
                result = list(itertools.islice(result, _MOST_ITEMS))
            except Exception as error:
                return Outcome(error, form=form)
            if len(result) == _MOST_ITEMS:
                form = f"list(itertools.islice({{}}, {FIRST_ITEMS}))"
                del result[FIRST_ITEMS:]
        return Outcome(None, self.write(result), form)

    def state(self, values: dict[str, Any], only: list[str] | None = None) -> dict[str, str]:
        found = {}
        for name, value in values.items():
            slots = {name: value}
            if name == RECEIVER:
                slots = {f"{name}.{key}": each for key, each in attributes_of(value).items()}
                slots |= {name: value} if isinstance(value, list | dict | set) else {}
            for slot, each in slots.items() if not isinstance(value, _IMMUTABLE) else ():
                if only is None or slot in only:
                    with contextlib.suppress(NotSerializable):
                        found[slot] = self.write(each)
        return found

    def write(self, value: Any) -> str:
        return literal(value, 400, self._expected)

    def name_of(self, definition: Any) -> str | None:
        name = getattr(definition, "__name__", "")
        return name if self.namespace.get(name) is definition and definition.__module__ == MODULE else None

    def _expected(self, value: Any, room: int) -> str:
        """An object is compared by its class and its attributes: it may have no equality of its own."""
        kind = type(value)
        if isinstance(value, type) and (name := self.name_of(value)):
            return name
        name = self.name_of(kind)
        if name and isinstance(value, enum.Enum):
            return member_text(name, value)
        for base in (dict, list, tuple, set, frozenset):
            if isinstance(value, base):
                return literal(base(value), room, self._expected)
        for atom, plain in _PLAIN.items():
            if isinstance(value, atom):
                return literal(plain(value), room)
        if not name or kind.__mro__[-2].__module__ not in (MODULE, "abc", "typing", "collections.abc"):
            raise NotSerializable(kind.__name__)
        parts = [name]
        for key, each in attributes_of(value).items():
            if not key.startswith("__" if each is not None else "_"):  # or it is a cache that is still empty
                parts.append(f"{key}={literal(each, room - 30, self._expected)}")
                room -= len(parts[-1])
        return f"Having({', '.join(parts)})"


def argument_list(parameters: list[inspect.Parameter], texts: Arguments) -> str:
    """As a person would write it: what has a default goes by keyword."""
    has_extras = any(each.kind is each.VAR_POSITIONAL and each.name in texts for each in parameters)
    parts = []
    for each in parameters:
        is_by_place = each.kind is each.POSITIONAL_ONLY or (
            each.kind is each.POSITIONAL_OR_KEYWORD and (has_extras or each.default is each.empty)
        )
        if each.name in texts:
            stars = "*" * (each.kind is each.VAR_POSITIONAL) + "**" * (each.kind is each.VAR_KEYWORD)
            parts.append((stars or ("" if is_by_place else f"{each.name}=")) + texts[each.name])
        elif is_by_place and has_extras:
            parts.append(literal(each.default))
    return ", ".join(parts)


def steps_of(text: str) -> list[str]:
    """The expression that makes a value, and then the calls on `_` that change it."""
    if not text.startswith("built("):
        return [text]
    return [ast.unparse(each) for each in ast.parse(text, mode="eval").body.args]  # type: ignore[attr-defined]


@functools.cache
def _compiled(text: str) -> list[types.CodeType]:
    return [compile(each, "<case>", "eval") for each in steps_of(text)]
