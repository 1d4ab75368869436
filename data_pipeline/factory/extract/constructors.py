"""A constructor that only stores the attributes that a method uses, for a class whose own cannot go in a prompt."""

import ast
import builtins
import dataclasses
import keyword
from collections.abc import Iterable

from codexlab.data_pipeline.factory.records import STATE, Arguments
from codexlab.problems.candidate import Unsuitable

_MOST_ATTRIBUTES = 6


@dataclasses.dataclass(frozen=True)
class Stored:
    attribute: str
    parameter: str
    hint: str  # its type, as the class's own code gives it
    is_given: bool  # whether any value of that type will do: the class's own constructor just stores it


class PlainConstructor:
    """`owners` are the class and those of its bases that are known."""

    def __init__(self, name: str, owners: list[ast.ClassDef], attributes: Iterable[str]) -> None:
        self._name = name
        self.stored = [_stored(each, owners) for each in sorted(attributes)]
        parameters = [each.parameter for each in self.stored]
        if len(parameters) > _MOST_ATTRIBUTES or len(set(parameters)) < len(parameters):
            raise Unsuitable("too_long", f"it uses {len(parameters)} attributes")

    @property
    def can_be_drawn(self) -> bool:
        """Attributes that are worked out must agree with the others, which drawn values would not."""
        return len(self.stored) < 2 or all(each.is_given for each in self.stored)

    def text(self, indent: str) -> str:
        lines = [f"{indent}def __init__({', '.join(['self', *(each.parameter for each in self.stored)])}):"]
        return "\n".join([*lines, *(f"{indent * 2}self.{each.attribute} = {each.parameter}" for each in self.stored)])

    def hints(self) -> dict[str, str]:
        return {each.parameter: each.hint for each in self.stored if each.hint}

    def calls(self, arguments: Arguments) -> Arguments:
        """Each object of the class is made from its recorded attributes, and is left out if one is missing."""
        plain = {name: text for name, text in arguments.items() if not name.endswith(STATE)}
        for name in [each for each in plain.keys() | {"self"} if each + STATE in arguments]:
            state = ast.parse(arguments[name + STATE], mode="eval").body
            pairs = zip(getattr(state, "keys", []), getattr(state, "values", []), strict=True)
            values = {str(getattr(key, "value", "")).removeprefix(f"_{self._name}"): value for key, value in pairs}
            found = [values.get(each.attribute, values.get(f"_{each.attribute}")) for each in self.stored]
            plain.pop(name, None)
            if all(found):
                plain[name] = f"{self._name}({', '.join(ast.unparse(each) for each in found if each)})"
        return plain


def _stored(attribute: str, owners: list[ast.ClassDef]) -> Stored:
    parameter = attribute.strip("_")
    parameter += "_" * (keyword.iskeyword(parameter) or parameter == "self" or not parameter.isidentifier())
    for owner in owners:
        for field in owner.body:
            if isinstance(field, ast.AnnAssign) and getattr(field.target, "id", "") == attribute:
                return Stored(attribute, parameter, ast.unparse(field.annotation), bool(owner.decorator_list))
        makers = [each for each in owner.body if isinstance(each, ast.FunctionDef) and each.name == "__init__"]
        for maker, node in ((each, node) for each in makers for node in ast.walk(each)):
            targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
            if any(ast.unparse(each) == f"self.{attribute}" for each in targets):
                return Stored(attribute, parameter, *_hint(node, maker))
    return Stored(attribute, parameter, "", is_given=False)


def _hint(assignment: ast.AST, maker: ast.FunctionDef) -> tuple[str, bool]:
    value = getattr(assignment, "value", None)
    called = getattr(getattr(value, "func", None), "id", "")
    is_converted = isinstance(getattr(builtins, called, None), type)
    source = getattr(value.args[0] if isinstance(value, ast.Call) and is_converted and value.args else value, "id", "")
    given = next((each for each in [*maker.args.args, *maker.args.kwonlyargs] if each.arg == source), None)
    annotation = getattr(assignment, "annotation", None) or (given and not is_converted and given.annotation)
    if annotation or is_converted:
        return ast.unparse(annotation) if annotation else called, bool(given)
    if isinstance(value, ast.Constant) and value.value is not None:
        return type(value.value).__name__, False
    return type(value).__name__.lower() if isinstance(value, ast.List | ast.Dict | ast.Set) else "", bool(given)
