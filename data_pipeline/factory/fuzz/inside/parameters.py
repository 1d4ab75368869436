"""All that is known of a function's parameters: their types, their rules, and the values that they were given."""

import ast
import contextlib
import dataclasses
import enum
import inspect
import typing
from typing import Any

from .....pysource.syntax import FUNCTIONS, body_without_docstring
from ...records import Arguments, Draft
from .docstrings import Rule, rules_for
from .hints import Unknown, likely_type
from .subject import RECEIVER, Subject, is_variadic
from .usage import Usage, UsageFinder

CONSTRUCTOR = "__init__"


@dataclasses.dataclass
class Parameter:
    """One parameter of the function under test, or of a constructor or a method that builds an object for it.

    Attributes:
        declared: The parameter as it stands in the signature.
        likely_type: None if nothing tells the type, and `Unknown` if it is a class that the program lacks.
        usage: What the code does with the parameter.
        rules: What the docstring demands of its values.
        recorded_values: What it was given in the known calls.
        borrowed_values: If it was given nothing, what other functions were given under the same name.
    """

    declared: inspect.Parameter
    likely_type: Any
    usage: Usage
    rules: list[Rule]
    recorded_values: list[str]
    borrowed_values: list[str]

    @property
    def is_optional(self) -> bool:
        return self.declared.default is not inspect.Parameter.empty or is_variadic(self.declared)

    @property
    def is_annotated(self) -> bool:
        return self.declared.annotation is not inspect.Parameter.empty


Parameters = dict[str, Parameter]  # by name, in the order of the signature


class ParameterFinder:
    """`known_calls` holds the calls of the program's functions and methods, by their qualified names."""

    def __init__(self, subject: Subject, draft: Draft, known_calls: dict[str, list[Arguments]]) -> None:
        self._subject = subject
        self._draft = draft
        self._known_calls = known_calls
        self._usage_finder = UsageFinder(subject.tree, subject.namespace)
        self._cache: dict[tuple[Any, str], Parameters] = {}

    def of(self, owner: Any, function_name: str) -> Parameters:
        """Return the parameters of a method of the class `owner` or, if that is None, of the function under test."""
        if (owner, function_name) not in self._cache:
            self._cache[owner, function_name] = self._find(owner, function_name)
        return self._cache[owner, function_name]

    def _find(self, owner: Any, function_name: str) -> Parameters:
        subject = self._subject
        is_constructor = function_name == CONSTRUCTOR
        # A method may be inherited, and is then known under a base class's name.
        class_names = [base.__name__ for base in owner.__mro__] if owner else []
        qualified_names = [f"{class_name}.{function_name}" for class_name in class_names] or [function_name]

        if owner is subject.owner and function_name == subject.name:
            signature = subject.parameters
            docstring = self._draft.description
            definition: ast.stmt = subject.node
        else:
            signature = _signature_of(owner if is_constructor else getattr(owner, function_name))
            # A constructor's parameters are often described in the docstring of its class.
            documented_names = [*qualified_names, *class_names] if is_constructor else qualified_names
            docstring = "\n\n".join(self._draft.other_docstrings.get(name, "") for name in documented_names)
            definition = _method_definition(subject.tree, class_names, function_name)
        signature = [declared for declared in signature if declared.name != RECEIVER]
        is_only_parameter = len(signature) == 1 and not is_constructor

        # A constructor that the extract step replaced has no annotations, so the draft carries its types.
        stored_types: dict[str, str] = {}
        if is_constructor and owner is subject.owner:
            stored_types = self._draft.constructor_types or {}

        body = body_without_docstring(definition) if isinstance(definition, FUNCTIONS) else []
        code = "\n".join(map(ast.unparse, body))
        parameters = {}
        for declared in signature:
            name = declared.name
            if name in stored_types:
                declared = declared.replace(annotation=stored_types[name])
            usage = self._usage_finder.of(definition, name)
            hint = likely_type(declared, docstring, usage, subject)
            recorded = self._recorded_values(qualified_names, name)
            borrowed = [text for text in self._draft.borrowed_values.get(name, []) if self._has_type(text, hint)]
            rules = rules_for(name, docstring, is_only_parameter, code)
            parameters[name] = Parameter(declared, hint, usage, rules, recorded, [] if recorded else borrowed)
        return parameters

    def _recorded_values(self, qualified_names: list[str], parameter_name: str) -> list[str]:
        values = []
        for qualified_name in qualified_names:
            calls = self._known_calls.get(qualified_name, [])
            values += [call[parameter_name] for call in calls if parameter_name in call]
        return values

    def _has_type(self, text: str, hint: Any) -> bool:
        """Return whether the text can be evaluated here, and gives a value that suits the type hint."""
        with contextlib.suppress(Exception):
            value = self._subject.evaluate({"value": text})["value"]
            if hint in (None, Unknown) or isinstance(value, enum.Enum):
                return True
            expected = typing.get_origin(hint) or hint
            return type(value) is expected or (expected is float and type(value) is int)
        return False


def _signature_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in has no signature
        return []


def _method_definition(tree: ast.Module, class_names: list[str], method_name: str) -> ast.stmt:
    """Return the last definition of the method in any of these classes, or an empty statement if there is none."""
    definition: ast.stmt = ast.Pass()
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef) and statement.name in class_names:
            for member in statement.body:
                if getattr(member, "name", "") == method_name:
                    definition = member
    return definition
