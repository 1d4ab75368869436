"""Turning a solution that is a whole module, or a `class Solution`, into a prompt and one function's body."""

import ast
import builtins
import functools
import importlib
import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from codexlab.problems.problem import PAPER_STOPS, as_docstring
from codexlab.pysource.functions import opening_line
from codexlab.pysource.names import annotations, global_names, import_lines, local_names
from codexlab.pysource.syntax import parse_quietly

# Contest sites import all of these beforehand. A name is taken from the first module that has it.
_STAR_IMPORTED = (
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
_IMPORTED_MODULES = (*_STAR_IMPORTED, "re", "sys", "datetime")
_INDENT = "    "
Definition = ast.FunctionDef | ast.ClassDef


class FunctionForm(NamedTuple):
    prompt: str
    body: str


def as_function(code: str, name: str, statement: str, provided: str, test: str) -> FunctionForm | None:
    """Split a solution into a prompt and a body. Return None if the code defines no function or class called `name`.

    `statement` becomes the docstring, and `provided` is the code that the contest site runs before a solution.
    The prompt's header keeps what the tests use, and whatever the solution needs of `provided`. The solution's other
    definitions move into the body, so that the prompt gives nothing away.
    """
    try:
        return _convert(code.replace("\r\n", "\n"), name, statement, provided, test)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _convert(code: str, name: str, statement: str, provided: str, test: str) -> FunctionForm | None:
    if name != "Solution":
        code = _unwrap_solution_class(code)
    top_level = parse_quietly(code).body
    lines = code.split("\n")
    definitions = [node for node in top_level if isinstance(node, Definition) and node.name == name]
    if not definitions:
        return None
    function = definitions[-1]

    # Every other top-level statement goes into the header, or into the body, or is dropped.
    others = [node for node in top_level if node is not function and not _is_demonstration(node, function)]
    in_header = _header_statements(others, function, test)
    header = []
    helpers = []
    for node in others:
        if node in in_header:
            header.append(_source_of(node, lines))
        else:
            helpers.append(_indented_source_of(node, lines))

    signature = _signature(function)
    body = "\n\n".join([*helpers, _body_source(function, lines)]).rstrip() + "\n"
    if any(stop in body for stop in PAPER_STOPS):  # a comment at the margin would end a sample
        body = re.sub(r"^#", f"{_INDENT}#", body, flags=re.M)

    program = "\n".join([*header, signature + body, test])
    imports, provided_definitions = _missing_dependencies(program, provided)
    sections = ["\n".join([*imports, *header]), *provided_definitions, signature]
    prompt = "\n\n\n".join(filter(None, sections)) + _indented_docstring(statement)
    return FunctionForm(prompt, body)


def _unwrap_solution_class(code: str) -> str:
    """Turn the methods of a `class Solution` into functions. Attributes of `self` live on in a namespace."""
    classes = [node for node in parse_quietly(code).body if isinstance(node, ast.ClassDef) and node.name == "Solution"]
    if not classes:
        return code
    solution_class = classes[-1]
    members = [node for node in solution_class.body if not isinstance(node, ast.Expr | ast.Pass)]
    member_names = set()
    for member in members:
        if isinstance(member, ast.FunctionDef):
            member_names.add(member.name)
        member_names |= _assignment_targets(member)

    def unqualify(attribute: re.Match[str]) -> str:
        return attribute[1] if attribute[1] in member_names else attribute[0]

    lines = code.split("\n")
    unwrapped = []
    for member in members:
        text = _source_of(member, lines)
        text = re.sub(r"^@(static|class)method\n", "", text, flags=re.M)
        text = re.sub(r"^(def \w+\(\s*)(self|cls)\b,? *", r"\1", text, flags=re.M)
        unwrapped.append(re.sub(r"\b(?:self|cls|Solution)\.(\w+)", unqualify, text))
    if "self" in global_names(parse_quietly("\n".join(unwrapped))):
        unwrapped = ["from types import SimpleNamespace", "self = SimpleNamespace()", *unwrapped]
    if "__init__" in member_names:
        unwrapped.append("__init__()")
    lines[opening_line(solution_class) - 1 : solution_class.end_lineno] = unwrapped
    return "\n".join(lines)


def _is_demonstration(statement: ast.stmt, function: Definition) -> bool:
    """Return whether a top-level statement is there only to try the solution out, and so is dropped."""
    # In the body, a statement that sets an example argument would hide the real argument.
    targets = _assignment_targets(statement)
    if targets and isinstance(function, ast.FunctionDef):
        parameters = {parameter.arg for parameter in function.args.args}
        if targets <= parameters:
            return True
    if getattr(statement, "name", "") == function.name:  # an earlier definition, which the last one replaces
        return True
    if isinstance(statement, Definition):
        return False
    return not global_names(statement).isdisjoint({function.name, "Solution", "__name__", "print"})


def _header_statements(others: list[ast.stmt], function: Definition, test: str) -> set[ast.stmt]:
    """Return the statements that must stay at the top level: imports, and all that is needed outside the body."""
    if isinstance(function, ast.ClassDef):  # its methods could not see names in the class's body
        return set(others)
    needed = _names_in([*annotations(function), *function.decorator_list, function.args])
    needed |= _declared_globals([function, *others])
    needed |= _names_that_tests_need(test)

    header: set[ast.stmt] = {node for node in others if isinstance(node, ast.Import | ast.ImportFrom)}
    while True:
        added = [node for node in others if node not in header and _bound_names(node) & needed]
        if not added:
            return header
        for node in added:
            header.add(node)
            needed |= _used_names(node)


def _names_that_tests_need(test: str) -> set[str]:
    tests = parse_quietly(test)
    imported: set[str] = set()
    for node in ast.walk(tests):
        if isinstance(node, ast.ImportFrom) and node.module == "solution":
            imported.update(alias.name for alias in node.names)
    # A variable of the tests' own may share its name with one of the solution's.
    own_variables: set[str] = set()
    for statement in tests.body:
        if isinstance(statement, ast.Assign):
            own_variables |= _bound_names(statement)
    return imported | (global_names(tests) - own_variables)


def _missing_dependencies(program: str, provided: str) -> tuple[list[str], list[str]]:
    """Return the import lines, and the definitions from `provided`, for names that the program uses undefined."""
    tree = parse_quietly(program)
    offered = {node.name: node for node in parse_quietly(provided).body if isinstance(node, Definition)}
    defined = set()
    for statement in tree.body:
        defined.add(getattr(statement, "name", ""))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            defined.update(alias.asname or alias.name for alias in statement.names)

    missing = sorted(_used_names(tree) - defined)
    for name in missing:  # the list grows, since a provided definition may need further names
        if name in offered:
            missing += sorted(_used_names(offered[name]) - defined - set(missing))

    imports = []
    star_imports = _module_by_star_imported_name()
    for name in missing:
        if name in _IMPORTED_MODULES and f"{name}." in program:
            imports.append((name, "", name))
        elif name in star_imports and name not in offered and name not in dir(builtins):
            imports.append((star_imports[name], name, name))
    provided_lines = provided.split("\n")
    definitions = [_source_of(node, provided_lines) for name, node in offered.items() if name in missing]
    return import_lines(imports), definitions


@functools.cache
def _module_by_star_imported_name() -> dict[str, str]:
    modules: dict[str, str] = {}
    for module_name in _STAR_IMPORTED:
        module = importlib.import_module(module_name)
        public_names = [name for name in dir(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", public_names):
            modules.setdefault(name, module_name)
    return modules


# The names in a syntax tree.


def _used_names(tree: ast.AST) -> set[str]:
    """Return the globals and built-ins that the code reads, in its annotations too."""
    return global_names(tree) | _names_in(annotations(tree))


def _names_in(trees: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for tree in trees:
        names.update(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    return names


def _declared_globals(statements: Iterable[ast.stmt]) -> set[str]:
    names = set()
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Global):
                names.update(node.names)
    return names


def _bound_names(statement: ast.stmt) -> set[str]:
    return {statement.name} if hasattr(statement, "name") else local_names(statement)


def _assignment_targets(statement: ast.stmt) -> set[str]:
    return {ast.unparse(target) for target in getattr(statement, "targets", [])}


# Writing the parts as text. The solution's own lines are kept where that is safe, since they hold its comments.


def _signature(definition: Definition) -> str:
    decorators = "".join(f"@{ast.unparse(decorator)}\n" for decorator in definition.decorator_list)
    if isinstance(definition, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, [*definition.bases, *definition.keywords]))
        if bases:
            return f"{decorators}class {definition.name}({bases}):\n"
        return f"{decorators}class {definition.name}:\n"
    returns = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    return f"{decorators}def {definition.name}({ast.unparse(definition.args)}){returns}:\n"


def _indented_docstring(statement: str) -> str:
    text = re.sub(r"\r\n?", "\n", statement).replace("\xa0", " ").strip()
    text = re.sub(r"\n\s*\n", "\n\n", text)
    lines = as_docstring(text).removesuffix("\n").split("\n")
    return "".join(f"{_INDENT}{line}".rstrip() + "\n" for line in lines)


def _body_source(function: Definition, lines: list[str]) -> str:
    """Return the function's body, without its docstring and indented by four spaces."""
    statements = function.body
    if len(statements) > 1 and ast.get_docstring(function) is not None:
        statements = statements[1:]
    start = opening_line(statements[0]) - 1
    depth = statements[0].col_offset
    if lines[start][:depth] != _INDENT:  # it is on the signature's line, or indented by tabs or by other steps
        return textwrap.indent(ast.unparse(ast.Module(statements, [])), _INDENT)
    while lines[start - 1].strip().startswith("#"):
        start -= 1
    return _reindent(lines[start : function.end_lineno], depth, _INDENT)


def _source_of(statement: ast.stmt, lines: list[str]) -> str:
    """Return the statement's text, moved to the margin."""
    shares_its_line = statement.col_offset and lines[statement.lineno - 1][: statement.col_offset].strip()
    if shares_its_line:
        return ast.unparse(statement)
    return _reindent(lines[opening_line(statement) - 1 : statement.end_lineno], statement.col_offset, "")


def _indented_source_of(statement: ast.stmt, lines: list[str]) -> str:
    if _has_multiline_string(statement):  # indenting its lines would change its value
        return textwrap.indent(ast.unparse(statement), _INDENT)
    return textwrap.indent(_source_of(statement, lines), _INDENT)


def _has_multiline_string(statement: ast.stmt) -> bool:
    """Return whether a string other than a docstring spans lines."""
    docstrings = {node.value for node in ast.walk(statement) if isinstance(node, ast.Expr)}
    strings = [node for node in ast.walk(statement) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return any(node.end_lineno != node.lineno for node in strings if node not in docstrings)


def _reindent(lines: list[str], old_width: int, new_indent: str) -> str:
    old_indent = re.compile(rf"^[ \t]{{{old_width}}}(?=.*\S)")
    return "\n".join(old_indent.sub(new_indent, line).rstrip() for line in lines)
