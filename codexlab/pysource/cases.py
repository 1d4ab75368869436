"""An input with the reference's answer, as a test or as an example in a docstring."""

import ast
import dataclasses
import functools
import re

from codexlab.io.jsonl import Row
from codexlab.problems.recorded_calls import assertion

_LONGEST_EXAMPLE = 240


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    setup: tuple[str, ...]
    call: str
    result: str
    raises: str
    after: tuple[tuple[str, str], ...]  # what the call has changed, with its new value
    answer: str  # equal for cases that no test could tell apart
    echoes: frozenset[str]  # the parameters whose value is the answer
    rank: int  # recorded calls come first, and then those that are most like one
    is_edge: bool  # of a kind that the docstring does not speak of
    is_shown: bool  # in the docstring
    lines: frozenset[int]
    members: frozenset[str]  # the functions and methods that it runs
    kills: frozenset[int]

    @classmethod
    def from_reply(cls, row: Row) -> "Case":
        sets = {key: frozenset(row[key]) for key in ("echoes", "lines", "members", "kills")}
        fields: Row = row | sets | {"setup": tuple(row["setup"]), "after": tuple(map(tuple, row["after"]))}
        return cls(**fields)

    @property
    def example(self) -> str:
        """In doctest's form."""
        lines = [*(f">>> {each}" for each in self.setup), f">>> {self.call}"]
        lines += [self.result] if self.result != "None" else [] if self.after else [f"{lines.pop()} is None", "True"]
        return "".join(f"{line}\n" for line in [*lines, *(f">>> {name}\n{value}" for name, value in self.after)])

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", " ".join([*self.setup, self.call])))

    @property
    def can_be_shown(self) -> bool:
        return not self.raises and len(self.example) <= _LONGEST_EXAMPLE and "Having(" not in self.example

    def statements(self, entry_point: str) -> list[str]:
        *setup, call = (_with_candidate(each, entry_point) for each in [*self.setup, self.call])
        if self.raises:
            return [*setup, f"assert raises({self.raises}, lambda: {call})"]
        if self.result != "None":
            call = assertion(call, self.result)
        elif not self.after:
            call = f"assert {call} is None"
        return [*setup, call, *(f"assert same({name}, {value})" for name, value in self.after)]


def _with_candidate(statement: str, entry_point: str) -> str:
    tree = ast.parse(statement)
    for node in ast.walk(tree):
        # As an argument, the name is a value; only what is called is under test.
        named = getattr(node, "func", None) if isinstance(node, ast.Call) else getattr(node, "value", None)
        if isinstance(node, ast.Call | ast.Attribute) and isinstance(named, ast.Name) and named.id == entry_point:
            named.id = "candidate"
    return ast.unparse(tree)
