"""A constructor that only stores the attributes that a method uses, for a class whose own cannot go in a prompt.

A class may open a file in its constructor, while its method `area` reads only `self.width` and `self._height`. The
method's program then gets this constructor instead:

    def __init__(self, height, width):
        self._height = height
        self.width = width
"""

import ast
import builtins
import dataclasses
import keyword
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codexlab.data_pipeline.factory.extract.classes import is_abstract, is_attribute_of_self
from codexlab.data_pipeline.factory.extract.modules import bound_names
from codexlab.data_pipeline.factory.records import STATE, Arguments
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.syntax import is_special

_MOST_ATTRIBUTES = 6


class _Declaration(NamedTuple):
    """What a class's own code tells of an attribute."""

    type: str = ""
    is_free: bool = False  # any value of that type will do, since the class's own constructor just stores it


@dataclasses.dataclass(frozen=True)
class StoredAttribute:
    name: str
    parameter: str
    declaration: _Declaration


class PlainConstructor:
    """Stores these attributes of a class. `family` is the class, and those of its ancestors that the program has."""

    def __init__(self, class_name: str, family: list[ast.ClassDef], attributes: Iterable[str]) -> None:
        self._class_name = class_name
        self.attributes = []
        for name in _in_order(attributes, family):
            self.attributes.append(StoredAttribute(name, _parameter_for(name), _find_declaration(name, family)))

        self._parameters = [attribute.parameter for attribute in self.attributes]
        has_duplicates = len(set(self._parameters)) < len(self._parameters)
        if len(self._parameters) > _MOST_ATTRIBUTES or has_duplicates:
            raise Unsuitable("too_long", f"it uses {len(self._parameters)} attributes")

    @property
    def accepts_random_values(self) -> bool:
        """An attribute that the class works out must agree with the others, which a random value would not."""
        return len(self.attributes) < 2 or all(attribute.declaration.is_free for attribute in self.attributes)

    def text(self, indent: str) -> str:
        parameters = ", ".join(["self", *self._parameters])
        lines = [f"{indent}def __init__({parameters}):"]
        for attribute in self.attributes:
            lines.append(f"{indent}{indent}self.{attribute.name} = {attribute.parameter}")
        return "\n".join(lines)

    def parameter_types(self) -> dict[str, str]:
        """Return the types that are known."""
        types = {}
        for attribute in self.attributes:
            if attribute.declaration.type:
                types[attribute.parameter] = attribute.declaration.type
        return types

    def rebuild_objects(self, recorded: Arguments) -> Arguments:
        """Return the arguments with each object of the class made by this constructor, from its recorded attributes.

        An object is left out if one of the attributes was not recorded.
        """
        arguments = {parameter: text for parameter, text in recorded.items() if not parameter.endswith(STATE)}
        for parameter in dict.fromkeys(["self", *arguments]):
            if parameter + STATE in recorded:
                arguments.pop(parameter, None)
                if call := self._call_for(recorded[parameter + STATE]):
                    arguments[parameter] = call
        return arguments

    def _call_for(self, state: str) -> str | None:
        """Return the call that makes an object with this recorded state, such as `{'width': 2, '_height': 3}`."""
        dictionary = ast.parse(state, mode="eval").body
        values = {}
        if isinstance(dictionary, ast.Dict):
            for key, value in zip(dictionary.keys, dictionary.values, strict=True):
                name = str(getattr(key, "value", ""))
                values[name.removeprefix(f"_{self._class_name}")] = value  # Python stores `__size` as `_Box__size`

        arguments = []
        for attribute in self.attributes:
            recorded = values.get(attribute.name) or values.get(f"_{attribute.name}")
            if recorded is None:
                return None
            arguments.append(ast.unparse(recorded))
        return f"{self._class_name}({', '.join(arguments)})"


def missing_attributes(members: list[ast.stmt], has_bases: bool) -> set[str]:
    """Return the attributes of `self` that these members of a class use and do not define.

    Raises:
        Unsuitable: They need something that a constructor cannot store, such as an inherited method.
    """
    defined = {"__class__"}
    nodes: list[ast.AST] = []
    for member in members:
        defined.update(bound_names(member))
        if not is_abstract(member):
            nodes += ast.walk(member)

    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    missing = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_attribute_of_self(node) and node.attr not in defined:
            if node in callees or is_special(node.attr):
                raise Unsuitable("needs_other_modules", f"self.{node.attr}")
            missing.add(node.attr)
    if not has_bases and any(isinstance(node, ast.Name) and node.id == "super" for node in nodes):
        raise Unsuitable("needs_other_modules", "super()")
    return missing


def _in_order(attributes: Iterable[str], family: list[ast.ClassDef]) -> list[str]:
    """Sort them by name or, if a docstring shows a call of the real constructor, in that constructor's order."""
    methods = []
    for owner in family:
        methods += [member for member in owner.body if isinstance(member, ast.FunctionDef)]
    parameters = []
    if any(f"{family[0].name}(" in (ast.get_docstring(method) or "") for method in methods):
        for method in methods:
            if method.name in ("__init__", "__new__"):
                parameters += [parameter.arg for parameter in method.args.args]

    def position(attribute: str) -> int:
        parameter = _parameter_for(attribute)
        return parameters.index(parameter) if parameter in parameters else len(parameters)

    return sorted(sorted(attributes), key=position)


def _parameter_for(attribute: str) -> str:
    parameter = attribute.strip("_")
    if keyword.iskeyword(parameter) or parameter == "self" or not parameter.isidentifier():
        return parameter + "_"
    return parameter


def _find_declaration(attribute: str, family: list[ast.ClassDef]) -> _Declaration:
    """Read the attribute's annotation in the nearest class's body, or else what that class's `__init__` assigns."""
    for owner in family:
        for member in owner.body:
            match member:
                case ast.AnnAssign(target=ast.Name(id=name)) if name == attribute:
                    may_be_dataclass = bool(owner.decorator_list)
                    return _Declaration(ast.unparse(member.annotation), is_free=may_be_dataclass)
        for member in owner.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                for statement in _statements_that_set(attribute, member):
                    return _read_assignment(statement, member)
    return _Declaration()


def _statements_that_set(attribute: str, init: ast.FunctionDef) -> Iterator[ast.Assign | ast.AnnAssign | ast.Delete]:
    for node in ast.walk(init):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Delete):
            targets = [node.target] if isinstance(node, ast.AnnAssign) else node.targets
            if any(ast.unparse(target) == f"self.{attribute}" for target in targets):
                yield node


def _read_assignment(statement: ast.Assign | ast.AnnAssign | ast.Delete, init: ast.FunctionDef) -> _Declaration:
    if isinstance(statement, ast.Delete):
        return _Declaration()

    # The value may be a parameter as it is, or converted to a built-in type: `self.size = int(size)`.
    value = statement.value
    conversion = ""
    match value:
        case ast.Call(func=ast.Name(id=name), args=arguments) if isinstance(getattr(builtins, name, None), type):
            conversion = name
            value = arguments[0] if arguments else None
    parameter = _parameter_named_by(value, init)
    is_free = parameter is not None

    if isinstance(statement, ast.AnnAssign):
        return _Declaration(ast.unparse(statement.annotation), is_free)
    if conversion:
        return _Declaration(conversion, is_free)
    if parameter and parameter.annotation:
        return _Declaration(ast.unparse(parameter.annotation), is_free)
    if isinstance(value, ast.Constant) and value.value is not None:
        return _Declaration(type(value.value).__name__)
    if isinstance(value, ast.List | ast.Dict | ast.Set):
        return _Declaration(type(value).__name__.lower())
    return _Declaration("", is_free)


def _parameter_named_by(value: ast.expr | None, function: ast.FunctionDef) -> ast.arg | None:
    if isinstance(value, ast.Name):
        for parameter in [*function.args.args, *function.args.kwonlyargs]:
            if parameter.arg == value.id:
                return parameter
    return None
