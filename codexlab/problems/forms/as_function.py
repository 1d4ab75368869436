"""From a solution that is a whole module, or a `class Solution`, to a prompt and one function's body."""

import ast
import builtins
import functools
import importlib
import re
import textwrap
from collections.abc import Iterable

from codexlab.problems.problem import PAPER_STOPS, as_docstring
from codexlab.pysource.functions import opening_line
from codexlab.pysource.names import annotations, global_names, import_lines, local_names
from codexlab.pysource.syntax import parse_quietly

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
Answer = ast.FunctionDef | ast.ClassDef


def as_function(code: str, name: str, statement: str, provided: str, test: str) -> tuple[str, str] | None:
    """The prompt and the body; None if the code defines no such function or class.

    What the tests use stays in the header, as does whatever the solution needs of `provided`. The solution's other
    definitions move into the body, so that the prompt gives nothing away.
    """
    try:
        return _convert(code.replace("\r\n", "\n"), name, statement, provided, test)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _convert(code: str, name: str, statement: str, provided: str, test: str) -> tuple[str, str] | None:
    code = code if name == "Solution" else _without_class(code, name)
    statements = parse_quietly(code).body
    lines = code.split("\n")
    named = [each for each in statements if isinstance(each, ast.FunctionDef | ast.ClassDef) and each.name == name]
    if not named:
        return None
    function = named[-1]
    others = [each for each in statements if each is not function and not _is_demonstration(each, function)]
    outer = _needed_outside(others, function, test)
    header = [_source(lines, each) for each in others if each in outer]
    inner = [_indented(lines, each) for each in others if each not in outer]
    decorators = "".join(f"@{ast.unparse(each)}\n" for each in function.decorator_list)
    signature = decorators + _first_line(function)
    body = "\n\n".join([*inner, _body(lines, function)]).rstrip() + "\n"
    if any(stop in body for stop in PAPER_STOPS):
        body = re.sub(r"^#", f"{_INDENT}#", body, flags=re.M)
    needed = _needed("\n".join([*header, signature + body, test]), provided)
    parts = [text for text in ["\n".join([*needed[0], *header]), *needed[1], signature] if text]
    return "\n\n\n".join(parts) + _docstring(statement), body


def _first_line(definition: Answer) -> str:
    if isinstance(definition, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, [*definition.bases, *definition.keywords]))
        return f"class {definition.name}({bases}):\n" if bases else f"class {definition.name}:\n"
    returns = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    return f"def {definition.name}({ast.unparse(definition.args)}){returns}:\n"


def _needed_outside(others: list[ast.stmt], answer: Answer, test: str) -> set[ast.stmt]:
    """Imports; what the tests, the signature or a `global` names; and all that these need in turn."""
    if isinstance(answer, ast.ClassDef):  # whose methods could not see into its body
        return set(others)
    in_signature = [*annotations(answer), *answer.decorator_list, answer.args]
    wanted = {node.id for part in in_signature for node in ast.walk(part) if isinstance(node, ast.Name)}
    declared = (node for each in [answer, *others] for node in ast.walk(each) if isinstance(node, ast.Global))
    wanted |= {name for node in declared for name in node.names}
    tests = parse_quietly(test)
    imported = (node for node in ast.walk(tests) if isinstance(node, ast.ImportFrom) and node.module == "solution")
    wanted |= {alias.name for node in imported for alias in node.names}
    # A variable of the tests' own may share its name with one of the solution's.
    tests_own = {name for each in tests.body if isinstance(each, ast.Assign) for name in _bound(each)}
    wanted |= global_names(tests) - tests_own
    outer: set[ast.stmt] = {each for each in others if isinstance(each, ast.Import | ast.ImportFrom)}
    while more := [each for each in others if each not in outer and _bound(each) & wanted]:
        outer.update(more)
        wanted.update(*map(_used, more))
    return outer


def _bound(statement: ast.stmt) -> set[str]:
    return {statement.name} if hasattr(statement, "name") else local_names(statement)


def _indented(lines: list[str], statement: ast.stmt) -> str:
    """Indenting a text that spans lines would change it."""
    docstrings = {node.value for node in ast.walk(statement) if isinstance(node, ast.Expr)}
    texts = (node for node in ast.walk(statement) if isinstance(node, ast.Constant) and node not in docstrings)
    spans_lines = any(isinstance(node.value, str) and node.end_lineno != node.lineno for node in texts)
    return textwrap.indent(ast.unparse(statement) if spans_lines else _source(lines, statement), _INDENT)


def _docstring(statement: str) -> str:
    text = re.sub(r"\n\s*\n", "\n\n", re.sub(r"\r\n?", "\n", statement).replace("\xa0", " ").strip())
    return "".join(f"{_INDENT}{line}".rstrip() + "\n" for line in as_docstring(text).split("\n")[:-1])


def _source(lines: list[str], statement: ast.stmt) -> str:
    if statement.col_offset and lines[statement.lineno - 1][: statement.col_offset].strip():
        return ast.unparse(statement)  # it shares its line
    return _reindented(lines[opening_line(statement) - 1 : statement.end_lineno], statement.col_offset, "")


def _reindented(lines: list[str], old: int, new: str) -> str:
    return "\n".join(re.sub(rf"^[ \t]{{{old}}}(?=.*\S)", new, line).rstrip() for line in lines)


def _body(lines: list[str], function: Answer) -> str:
    statements = function.body[len(function.body) > 1 and ast.get_docstring(function) is not None :]
    start = opening_line(statements[0]) - 1
    depth = statements[0].col_offset
    if lines[start][:depth] != _INDENT:  # on the signature's line, or indented by tabs or by other steps
        return textwrap.indent(ast.unparse(ast.Module(statements, [])), _INDENT)
    while lines[start - 1].strip().startswith("#"):
        start -= 1
    return _reindented(lines[start : function.end_lineno], depth, _INDENT)


def _is_demonstration(statement: ast.stmt, function: Answer) -> bool:
    """Top-level code that runs the solution, or sets an argument for that. In the body it would hide the real one."""
    name = function.name
    targets = set(map(ast.unparse, getattr(statement, "targets", [])))
    parameters = function.args.args if isinstance(function, ast.FunctionDef) else []
    if targets and targets <= {each.arg for each in parameters}:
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
        return getattr(loaded, "__all__", [name for name in dir(loaded) if not name.startswith("_")])

    return {name: module for module in reversed(_PROVIDED) for name in public(module)}
