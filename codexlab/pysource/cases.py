"""A call with its known outcome, which can be written as a doctest or as the statements of a test."""

import ast
import dataclasses
import functools
from typing import Any, Self

CANDIDATE = "candidate"  # what a test in HumanEval's form calls the function under test


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CallCase:
    """Every field is source text.

    Attributes:
        setup: The statements that make the call's arguments.
        call: The expression that is tested.
        result: Its value.
        raises: The name of the exception that it raises instead, if any.
        after: What the call changes, as pairs of an expression and its new value.
    """

    setup: tuple[str, ...] = ()
    call: str
    result: str
    raises: str = ""
    after: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "setup": tuple(fields["setup"]), "after": tuple(map(tuple, fields["after"]))})

    def plain(self) -> "CallCase":
        """Return it without the fields that a subclass adds."""
        return CallCase(setup=self.setup, call=self.call, result=self.result, raises=self.raises, after=self.after)

    @functools.cached_property
    def doctest(self) -> str:
        lines = [f">>> {statement}" for statement in self.setup]
        if self.result != "None":
            lines += [f">>> {self.call}", self.result]
        elif self.after:
            lines.append(f">>> {self.call}")
        else:  # a doctest prints nothing for None
            lines += [f">>> {self.call} is None", "True"]
        for expression, value in self.after:
            lines += [f">>> {expression}", value]
        return "".join(f"{line}\n" for line in lines)


def calling_candidate(statement: str, entry_point: str) -> str:
    """Return the statement with its calls of the entry point renamed. As an argument, that name is only a value."""
    tree = ast.parse(statement)
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name() as name) | ast.Attribute(value=ast.Name() as name) if name.id == entry_point:
                name.id = CANDIDATE
    return ast.unparse(tree)
