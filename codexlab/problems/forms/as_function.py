"""From a solution that is a whole module, or a `class Solution`, to a prompt and one function's body."""

import ast
import builtins
import functools
import importlib
import re
import textwrap
from collections.abc import Iterable

from codexlab.problems.functions import opening_line
from codexlab.problems.problem import PAPER_STOPS, as_docstring, parse_quietly
from codexlab.problems.syntax import annotations, global_names, import_lines

# Contest sites import all of these beforehand. The first that has a name gives it.
_PROVIDED = (
    "collections",
    "typing",
    "functools",
    "itertools",
    "heapq",
    "bisect",
    "math",
    "string",
    "operator",
    "random",
)
_MODULES = (*_PROVIDED, "re", "sys", "datetime")
_INDENT = "    "


def as_function(code: str, name: str, statement: str, provided: str, test: str) -> tuple[str, str] | None:
    """The prompt and the body; None if the code defines no such function.

    What the tests use stays in the header, as does whatever the solution needs of `provided`. The solution's other
    definitions move into the body, so that the prompt gives nothing away.
    """
    try:
        return _convert(code.replace("\r\n", "\n"), name, statement, provided, test)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _convert(code: str, name: str, statement: str, provided: str, test: str) -> tuple[str, str] | None:
    code = _without_class(code, name)
    statements = parse_quietly(code).body
    lines = code.split("\n")
    function = next(
        (each for each in statements[::-1] if isinstance(each, ast.FunctionDef) and each.name == name), None
    )
    if function is None:
        return None
    tested = global_names(parse_quietly(test)) - {name}
    hinted = {node.id for each in annotations(function) for node in ast.walk(each) if isinstance(node, ast.Name)}
    header = []
    inner = []
    for each in statements:
        if isinstance(each, ast.Import | ast.ImportFrom) or getattr(each, "name", "") in tested | hinted:
            header.append(_source(lines, each))
        elif each is not function and not _is_demonstration(each, function):
            inner.append(textwrap.indent(_source(lines, each), _INDENT))
    decorators = "".join(f"@{ast.unparse(each)}\n" for each in function.decorator_list)
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    signature = f"{decorators}def {name}({ast.unparse(function.args)}){returns}:\n"
    body = "\n\n".join([*inner, _body(lines, function)]).rstrip() + "\n"
    if any(stop in body for stop in PAPER_STOPS):
        body = re.sub(r"^#", f"{_INDENT}#", body, flags=re.M)
    needed = _needed("\n".join([*header, signature + body, test]), provided)
    parts = [text for text in ["\n".join([*needed[0], *header]), *needed[1], signature] if text]
    return "\n\n\n".join(parts) + _docstring(statement), body


def _docstring(statement: str) -> str:
    text = re.sub(r"\n\s*\n", "\n\n", re.sub(r"\r\n?", "\n", statement).replace("\xa0", " ").strip())
    return "".join(f"{_INDENT}{line}".rstrip() + "\n" for line in as_docstring(text).split("\n")[:-1])


def _source(lines: list[str], statement: ast.stmt) -> str:
    if statement.col_offset and lines[statement.lineno - 1][: statement.col_offset].strip():
        return ast.unparse(statement)  # it shares its line
    return _reindented(lines[opening_line(statement) - 1 : statement.end_lineno], statement.col_offset, "")


def _reindented(lines: list[str], old: int, new: str) -> str:
    return "\n".join(re.sub(rf"^[ \t]{{{old}}}(?=.*\S)", new, line).rstrip() for line in lines)


def _body(lines: list[str], function: ast.FunctionDef) -> str:
    statements = function.body[len(function.body) > 1 and ast.get_docstring(function) is not None :]
    start = opening_line(statements[0]) - 1
    depth = statements[0].col_offset
    if lines[start][:depth] != _INDENT:  # on the signature's line, or indented by tabs or by other steps
        return textwrap.indent(ast.unparse(ast.Module(statements, [])), _INDENT)
    while lines[start - 1].strip().startswith("#"):
        start -= 1
    return _reindented(lines[start : function.end_lineno], depth, _INDENT)


def _is_demonstration(statement: ast.stmt, function: ast.FunctionDef) -> bool:
    """Top-level code that runs the solution, or sets an argument for that. In the body it would hide the real one."""
    name = function.name
    targets = set(map(ast.unparse, getattr(statement, "targets", [])))
    if targets and targets <= {each.arg for each in function.args.args}:
        return True
    is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    return getattr(statement, "name", "") == name or (
        not is_definition and bool({name, "Solution", "__name__", "print"} & global_names(statement))
    )


def _without_class(code: str, name: str) -> str:
    """Methods become functions. Attributes of `self` live on in a namespace."""
    lines = code.split("\n")
    classes = [each for each in parse_quietly(code).body if isinstance(each, ast.ClassDef) and each.name == "Solution"]
    if not classes:
        return code
    members = [each for each in classes[-1].body if not isinstance(each, ast.Expr | ast.Pass)]
    names = {each.name for each in members if isinstance(each, ast.FunctionDef)}
    names |= {ast.unparse(target) for each in members for target in getattr(each, "targets", [])}
    texts = []
    for member in members:
        text = re.sub(r"^@(static|class)method\n", "", _source(lines, member), flags=re.M)
        text = re.sub(r"^(def \w+\(\s*)(self|cls)\b,? *", r"\1", text, flags=re.M)
        texts.append(re.sub(r"\b(?:self|cls|Solution)\.(\w+)", lambda use: use[1] if use[1] in names else use[0], text))
    if "self" in global_names(parse_quietly("\n".join(texts))):
        texts = ["from types import SimpleNamespace", "self = SimpleNamespace()", *texts]
    texts += ["__init__()"] if "__init__" in names else []
    return "\n".join([*lines[: opening_line(classes[-1]) - 1], *texts, *lines[classes[-1].end_lineno :]])


def _needed(program: str, provided: str) -> tuple[list[str], list[str]]:
    """Import lines and definitions for the names that the program uses and does not define."""
    tree = parse_quietly(program)
    lines = provided.split("\n")
    offered = {
        each.name: each for each in parse_quietly(provided).body if isinstance(each, ast.FunctionDef | ast.ClassDef)
    }
    defined = {getattr(each, "name", "") for each in tree.body}
    defined |= {each.asname or each.name for node in tree.body for each in getattr(node, "names", [])}
    waiting = sorted(_used(tree) - defined)
    for name in waiting:
        waiting += sorted(_used(offered[name]) - defined - {*waiting}) if name in offered else []
    imports = [(name, "", name) for name in waiting if name in _MODULES and f"{name}." in program]
    others = {*waiting} - {*offered, *dir(builtins), *(name for name, _, _ in imports)}
    imports += [(_providers()[name], name, name) for name in others if name in _providers()]
    return import_lines(imports), [_source(lines, each) for name, each in offered.items() if name in waiting]


def _used(tree: ast.AST) -> set[str]:
    hints = (node for each in annotations(tree) for node in ast.walk(each))
    return global_names(tree) | {node.id for node in hints if isinstance(node, ast.Name)}


@functools.cache
def _providers() -> dict[str, str]:
    def public(module: str) -> Iterable[str]:
        loaded = importlib.import_module(module)
        return getattr(loaded, "__all__", dir(loaded))

    return {name: module for module in reversed(_PROVIDED) for name in public(module)}
