"""The function or method under test: loading it, calling it with an input, and writing down what comes of the call."""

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
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

from .....pysource.branches import statement_lines
from .....pysource.literals import NotSerializable, literal
from .....pysource.objects import ResultWriter, attributes_of
from .....pysource.syntax import last_function
from ...records import Arguments
from .guards import Guards

MODULE = "solution"  # the program is loaded under this name
FILE = f"<{MODULE}>"
RECEIVER = "self"  # the key of a method's instance among its arguments
_LONGEST_RESULT = 400  # in characters
_ENDLESS_FROM = 60  # an iterator with so many items is taken to have no end
_ITEMS_OF_ENDLESS = 8  # and a test checks only so many
# What the text of an input may name, besides the program's own globals.
STANDARD_NAMES = {
    "collections": collections,
    "datetime": datetime,
    "ipaddress": ipaddress,
    "itertools": itertools,
    "pathlib": pathlib,
    "re": re,
    "uuid": uuid,
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
}
_LAZY_TYPES: Any = (Iterator, collections.abc.MappingView, range)
_IMMUTABLE_TYPES = (type(None), bool, int, float, str, bytes, enum.Enum)


def load(code: types.CodeType, extra_globals: dict[str, object] | None = None) -> dict[str, Any]:
    """Run the code as a new module, and return that module's globals."""
    sys.modules[MODULE] = types.ModuleType(MODULE)
    vars(sys.modules[MODULE]).update(extra_globals or {})
    exec(code, vars(sys.modules[MODULE]))
    return vars(sys.modules[MODULE])


@dataclasses.dataclass
class Outcome:
    """What came of one call. The values are source text.

    Attributes:
        template: Wraps the call in the expression that gives `result`, such as "list({})" for a generator.
        state: The mutable arguments after the call, by expressions such as `items` and `self.count`.
    """

    error: BaseException | None = None
    result: str = ""
    template: str = "{}"
    state: dict[str, str] = dataclasses.field(default_factory=dict)


class Subject:
    """The last function or method of a program, loaded with guards in place of its side effects.

    Attributes:
        node: The function's syntax tree.
        body_lines: The lines on which its statements start.
        namespace: The program's globals.
        scope: The names with which the text of an input is evaluated.
        classes: The program's own classes, by name.
        imports: Inside a project, the module of each of its names that `scope` has and `namespace` lacks.
        owner: The class of a method, or None for a function.
        has_receiver: Whether it is called on an instance.
        parameters: Its parameters, without `self` or `cls`.
    """

    def __init__(self, program: str, allowed_names: tuple[str, ...] = ()) -> None:
        self.program = program
        self.tree = ast.parse(program)
        self.guards = Guards(self.tree, allowed_names)
        self.guards.visit(self.tree)
        node = last_function(self.tree)
        assert node
        self.node = node
        self.name = node.name
        self.body_lines = statement_lines(node)

        self.imports: dict[str, str] = {}
        self._load()

        last = self.tree.body[-1]
        self.owner = self.classes[last.name] if isinstance(last, ast.ClassDef) else None
        if self.owner:
            descriptor = inspect.getattr_static(self.owner, self.name)
            self._function = getattr(self.owner, self.name)
        else:
            descriptor = None
            self._function = self.namespace[self.name]
        self._is_coroutine = isinstance(node, ast.AsyncFunctionDef)
        self.has_receiver = bool(self.owner) and not isinstance(descriptor, staticmethod | classmethod)
        self.is_property = isinstance(descriptor, functools.cached_property) or inspect.isdatadescriptor(descriptor)
        self.parameters = self._find_parameters(is_classmethod=isinstance(descriptor, classmethod))

    def _load(self) -> None:
        self.namespace = load(compile(self.tree, FILE, "exec", dont_inherit=True), self.guards.functions)
        class_names = [statement.name for statement in self.tree.body if isinstance(statement, ast.ClassDef)]
        self.classes = {name: self.namespace[name] for name in class_names}
        self.scope: dict[str, Any] = self.namespace | STANDARD_NAMES | self.classes
        if "numpy" in sys.modules:
            self.scope["numpy"] = sys.modules["numpy"]

    def _find_parameters(self, is_classmethod: bool) -> list[inspect.Parameter]:
        if self.is_property:
            return []
        parameters = list(inspect.signature(self._function).parameters.values())
        # With nothing but *args and **kwargs, this may be the signature of a decorator's wrapper.
        if parameters and all(map(is_variadic, parameters)):
            parameters = list(inspect.signature(self.undecorated).parameters.values())
            if is_classmethod:
                return parameters[1:]
        return parameters[1:] if self.has_receiver else parameters

    @functools.cached_property
    def undecorated(self) -> Any:
        """The function that the `def` made. It is sought among all objects, as a decorator may hide what it wraps."""
        qualified_name = f"{self.owner.__name__}.{self.name}" if self.owner else self.name

        def is_subject(code: types.CodeType) -> bool:
            return code.co_filename == FILE and code.co_qualname == qualified_name

        return next(item for item in gc.get_objects() if type(item) is types.FunctionType and is_subject(item.__code__))

    @functools.cached_property
    def abstract_members(self) -> set[str]:
        """The methods that some base leaves abstract. Even if they never run, no instance can be made without them."""
        members = set()
        for class_name, own_class in self.classes.items():
            for base in getattr(own_class, "__mro__", ()):
                for method in getattr(base, "__abstractmethods__", ()):
                    members.add(f"{class_name}.{method}")
        return members

    def name_of(self, definition: Any) -> str | None:
        """Return the name of one of the program's own classes or functions, or None for anything else."""
        name = getattr(definition, "__name__", "")
        if self.namespace.get(name) is definition and definition.__module__ == MODULE:
            return name
        return None

    def evaluate(self, arguments: Arguments) -> dict[str, Any]:
        """Return the arguments' values. They are made anew for each call, since a call may change them."""
        values = {}
        for name, text in arguments.items():
            creation, *method_calls = _compile_steps(text)
            values[name] = eval(creation, self.scope)
            for method_call in method_calls:
                eval(method_call, self.scope, {"_": values[name]})
        return values

    def call(self, values: dict[str, Any]) -> Outcome:
        """Call the function as a test would. The outcome's `state` is left for the caller to fill."""
        expression = f"self.{self.name}" if self.has_receiver else "__function"
        if not self.is_property:
            variables = {name: name for name in values}
            expression += f"({argument_list(self.parameters, variables)})"
        (code,) = _compile_steps(expression)
        template = "asyncio.run({})" if self._is_coroutine else "{}"
        try:
            result = eval(code, {"__function": self._function}, values)
            if self._is_coroutine:
                result = self.scope["asyncio"].run(result)
        except Exception as error:
            return Outcome(error, template=template)
        if not isinstance(result, _LAZY_TYPES):
            return Outcome(result=self._write(result), template=template)

        # A lazy result is tested by its items.
        call = template
        template = f"list({call})"
        try:
            result = list(itertools.islice(result, _ENDLESS_FROM))
        except Exception as error:
            return Outcome(error, template=template)
        if len(result) == _ENDLESS_FROM:
            template = f"list(itertools.islice({call}, {_ITEMS_OF_ENDLESS}))"
            del result[_ITEMS_OF_ENDLESS:]
        return Outcome(result=self._write(result), template=template)

    def state(self, values: dict[str, Any], only: list[str] | None = None) -> dict[str, str]:
        """Return the text of all that a call could change, by expression. What cannot be written is left out."""
        texts = {}
        for name, value in values.items():
            if isinstance(value, _IMMUTABLE_TYPES):
                continue
            parts = _parts_of_receiver(value) if name == RECEIVER else {name: value}
            for expression, part in parts.items():
                if only is None or expression in only:
                    with contextlib.suppress(NotSerializable):
                        texts[expression] = self._write(part)
        return texts

    def _write(self, value: Any) -> str:
        return ResultWriter(self.name_of).write(value, _LONGEST_RESULT)


def _parts_of_receiver(instance: Any) -> dict[str, Any]:
    parts = {f"{RECEIVER}.{name}": value for name, value in attributes_of(instance).items()}
    if isinstance(instance, list | dict | set):  # its items are not among its attributes
        parts[RECEIVER] = instance
    return parts


def is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def argument_list(parameters: list[inspect.Parameter], arguments: Arguments) -> str:
    """Return the text between a call's brackets. As a person would, pass by keyword whatever has a default."""
    has_star_args = any(
        parameter.kind is parameter.VAR_POSITIONAL and parameter.name in arguments for parameter in parameters
    )
    parts = []
    for parameter in parameters:
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            is_positional = has_star_args or parameter.default is parameter.empty
        else:
            is_positional = parameter.kind is parameter.POSITIONAL_ONLY

        if parameter.name not in arguments:
            if is_positional and has_star_args:  # its place before *args must be filled
                parts.append(literal(parameter.default))
            continue
        text = arguments[parameter.name]
        if is_positional:
            parts.append(text)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            parts.append(f"*{text}")
        elif parameter.kind is parameter.VAR_KEYWORD:
            parts.append(f"**{text}")
        else:
            parts.append(f"{parameter.name}={text}")
    return ", ".join(parts)


def building_steps(text: str) -> list[str]:
    """Split `built(Cart(), _.add(3))` into the expression that creates a value, and the calls that then change it."""
    if not text.startswith("built("):
        return [text]
    steps = ast.parse(text, mode="eval").body.args  # type: ignore[attr-defined]
    return [ast.unparse(step) for step in steps]


@functools.cache
def _compile_steps(text: str) -> list[types.CodeType]:
    return [compile(step, "<case>", "eval") for step in building_steps(text)]
