"""A program that ends with one function or method: cutting it into prompt and solution, and leaving out the unused."""

import ast
import dataclasses
import io
import re
import tokenize
from collections.abc import Collection, Iterable

from codexlab.data_pipeline.problems.lifting.classes import CONSTRUCTORS, is_field, is_stub
from codexlab.data_pipeline.problems.lifting.names import bound_names
from codexlab.data_pipeline.problems.lifting.pieces import decorator_name
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.functions import opening_line
from codexlab.problems.problem import PAPER_STOPS, last_function, method_stops, parse_quietly

_ORDERING = ("__lt__", "__le__", "__gt__", "__ge__")


@dataclasses.dataclass(frozen=True)
class Lifted:
    """The program is the first three in a row."""

    signature: str  # with the header
    docstring: str  # its lines as they stand; empty if there is none
    body: str
    margin: str  # of the `def`

    @property
    def program(self) -> str:
        return self.signature + self.docstring + self.body

    @property
    def stops(self) -> tuple[str, ...]:
        return method_stops(self.margin) if self.margin else PAPER_STOPS


def split(text: str) -> Lifted:
    function = last_function(parse_quietly(text))
    assert function
    lines = text.split("\n")
    first = function.body[0]
    start = opening_line(first) - 1
    end = start if ast.get_docstring(function) is None else first.end_lineno or 0
    if lines[first.lineno - 1][: first.col_offset].strip() or function.body[end > start].lineno == end:
        raise Unsuitable("unusual_layout", "its body shares a line with its signature or docstring")
    # A comment that is level with the `def` would be a stop.
    outdented = rf"^[ \t]{{,{function.col_offset}}}#"
    lines[end:] = [re.sub(outdented, lines[start][: first.col_offset] + "#", line) for line in lines[end:]]
    while end == start and lines[start - 1].strip()[:1] in ("", "#"):  # a comment before the first statement
        start = end = start - 1
    lifted = Lifted(
        signature="\n".join(lines[:start]) + "\n",
        docstring="".join(each + "\n" for each in lines[start:end]),
        body="\n".join(lines[end:]).lstrip("\n"),
        margin=lines[function.lineno - 1][: function.col_offset],
    )
    if stop := next((stop for stop in lifted.stops if stop in "\n" + lifted.body), None):
        raise Unsuitable("unusual_layout", f"its body holds the stop sequence {stop!r}")
    return lifted


def trimmed(program: str, test: str, ran: Collection[str], is_strict: bool = False) -> str:
    """`ran` holds the qualified names of the methods that the tests run. Unless strict, what they name stays too."""
    tree = parse_quietly(program)
    kept = _reachable(tree, test, ran, is_strict)
    lines: list[str | None] = list(program.split("\n"))
    for statement in tree.body:
        members = _members(statement) if statement in kept else []
        for unused in (each for each in [statement, *members] if each not in kept):
            start = opening_line(unused) - 1
            while start and lines[start - 1] == "" and isinstance(unused, ast.FunctionDef | ast.ClassDef):
                start -= 1
            lines[start : unused.end_lineno] = [None] * ((unused.end_lineno or 0) - start)
        if (
            isinstance(statement, ast.ClassDef)
            and statement in kept
            and kept.isdisjoint(statement.body)
            and members == statement.body
        ):
            lines[statement.body[0].lineno - 1] = " " * statement.body[0].col_offset + "pass"
        if isinstance(statement, ast.ImportFrom) and statement in kept:
            lines[statement.lineno - 1] = ast.unparse(statement)
    text = "\n".join(each for each in lines if each is not None).lstrip("\n")
    return re.sub(r"(?m)^(class .*:\n)\n+", r"\1", text)


def without_remarks(lifted: Lifted) -> Lifted:
    """The header's helpers lose their docstrings and their lines of comment."""
    tree = parse_quietly(lifted.program)
    target = last_function(tree)
    lines: list[str | None] = list(lifted.signature.split("\n"))
    for node in ast.walk(tree):
        is_helper = isinstance(node, ast.FunctionDef) and node.lineno < opening_line(target or node)
        if isinstance(node, ast.FunctionDef) and is_helper and ast.get_docstring(node) and node.body[1:]:
            first, second = node.body[:2]
            if node.lineno < first.lineno <= (first.end_lineno or 0) < opening_line(second):
                lines[first.lineno - 1 : opening_line(second) - 1] = [None] * (opening_line(second) - first.lineno)
    for token in tokenize.generate_tokens(io.StringIO(lifted.program).readline):
        if token.type == tokenize.COMMENT and token.line.lstrip().startswith("#") and token.start[0] < len(lines):
            lines[token.start[0] - 1] = None
    return dataclasses.replace(lifted, signature="\n".join(each for each in lines if each is not None))


def _members(statement: ast.stmt) -> list[ast.stmt]:
    is_class = isinstance(statement, ast.ClassDef)
    return [each for each in statement.body if not isinstance(each, ast.Expr | ast.Pass)] if is_class else []  # type: ignore[attr-defined]


def _reachable(tree: ast.Module, test: str, ran: Collection[str], is_strict: bool) -> set[ast.stmt]:
    is_postponed = any(getattr(each, "module", "") == "__future__" for each in tree.body)
    kept: set[ast.stmt] = set()
    names: set[str] = set()
    attributes: set[str] = set()
    own: set[str] = set()  # attributes of `self` or of a class
    made: set[str] = set()
    owners = {"self", "cls", "super", *(each.name for each in tree.body if isinstance(each, ast.ClassDef))}

    def note(roots: Iterable[ast.AST], is_followed: bool = True) -> None:
        for node in (node for root in roots for node in ast.walk(root)):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute):
                attributes.add(node.attr)
                own.update(
                    [node.attr]
                    if is_followed and getattr(getattr(node.value, "func", node.value), "id", "") in owners
                    else []
                )
            elif isinstance(node, ast.Call):
                made.add(getattr(node.func, "id", ""))

    def is_needed(member: ast.stmt, owner: ast.ClassDef) -> bool:
        if not isinstance(member, ast.FunctionDef):
            is_alias = f"{owner.name}.{getattr(getattr(member, 'value', None), 'id', '')}" in ran
            return is_alias or is_field(member, owner) or not (attributes | names).isdisjoint(bound_names(member))
        is_named = member.name in own or (member.name in CONSTRUCTORS and owner.name in made)
        is_named = is_named or (
            member.name in _ORDERING and "total_ordering" in map(decorator_name, owner.decorator_list)
        )
        return not is_stub(member) and (f"{owner.name}.{member.name}" in ran or is_named)

    note([parse_quietly(test)])
    names.update(bound_names(tree.body[-1]), ["annotations"] if is_postponed else [])
    size = -1
    while size < len(kept):
        size = len(kept)
        for statement in tree.body:
            if statement not in kept and not names.isdisjoint(bound_names(statement)):
                kept.add(statement)
                is_class = isinstance(statement, ast.ClassDef)
                note([*statement.decorator_list, *statement.bases, *statement.keywords] if is_class else [statement])  # type: ignore[attr-defined]
            for member in _members(statement) if statement in kept else []:
                if member not in kept and (member is last_function(tree) or is_needed(member, statement)):  # type: ignore[arg-type]
                    kept.add(member)
                    note(
                        [member],
                        not is_strict or member is last_function(tree) or not isinstance(member, ast.FunctionDef),
                    )
                    early = [member] if not isinstance(member, ast.FunctionDef) else member.decorator_list
                    own.update(node.id for each in early for node in ast.walk(each) if isinstance(node, ast.Name))
    for statement in kept:
        if isinstance(statement, ast.ImportFrom):
            statement.names = [each for each in statement.names if (each.asname or each.name) in names]
    return kept
