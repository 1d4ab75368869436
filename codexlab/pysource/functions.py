"""A function's text in a module, cut into signature and body."""

import ast
import dataclasses
import re
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclasses.dataclass(frozen=True)
class Function:
    """`signature + body` is the function as the module indents it, without its docstring."""

    name: str  # with the classes around it
    signature: str
    body: str
    docstring: str
    lines: range  # counted from 0


def source_lines(source: str) -> list[str]:
    """Split into lines as Python counts them: `str.splitlines` also breaks at form feeds and the like."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", source)


def functions_in(source: str, tree: ast.Module) -> Iterator[Function]:
    """Yield the functions and methods in order, but not those inside other functions."""
    lines = [line.rstrip("\r\n").encode(errors="surrogatepass") + b"\n" for line in source_lines(source)]
    return (_cut(name, node, lines) for name, node in named_definitions(tree))


def named_definitions(parent: ast.AST, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    """Yield each function and method that is not inside a function, after its name with its classes'."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from named_definitions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from named_definitions(node, prefix)


def definitions_named(tree: ast.Module, name: str) -> list[Definition]:
    """Return the definitions of a function, or of `Class.method`. There may be several, under `if` or `try`.

    An overload, a property's setter and the like have the same name, but are other functions.
    """
    return [node for found, node in named_definitions(tree) if found == name and not only_shares_its_name(node)]


def only_shares_its_name(function: Definition) -> bool:
    last_names = {ast.unparse(decorator).rpartition(".")[2] for decorator in function.decorator_list}
    return not last_names.isdisjoint(("overload", "setter", "deleter"))


def opening_line(statement: ast.stmt) -> int:
    """Return the line of the statement's first decorator, or else its own, counted from 1."""
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def _cut(name: str, node: Definition, lines: list[bytes]) -> Function:
    """The lines are bytes, because the syntax tree's columns count bytes."""
    start = opening_line(node) - 1
    end = node.end_lineno or node.lineno
    first = node.body[0]
    first_row = opening_line(first) - 1
    before_first = lines[first_row][: first.col_offset]

    if before_first.strip():  # the body shares the signature's line, and gets a line of its own
        signature = [*lines[start:first_row], before_first.rstrip() + b"\n"]
        indent = lines[node.lineno - 1][: node.col_offset]
        indent += b"\t" if b"\t" in indent else b"    "
        comments = []
        first_line = indent + lines[first_row][first.col_offset :]
    else:  # the comments and blank lines above the first statement belong to the body
        body_start = first_row
        while lines[body_start - 1].strip()[:1] in (b"", b"#"):
            body_start -= 1
        signature = lines[start:body_start]
        indent = before_first
        comments = lines[body_start:first_row]
        first_line = lines[first_row]

    docstring = ast.get_docstring(node)
    if docstring is None:
        statements = [first_line, *lines[first_row + 1 : end]]
    else:
        last_row = (first.end_lineno or first.lineno) - 1
        statements = lines[last_row + 1 : end]
        if len(node.body) > 1 and node.body[1].lineno - 1 == last_row:  # a statement follows on the docstring's line
            statements.insert(0, indent + lines[last_row][node.body[1].col_offset :])
    return Function(name, _decode(signature), _decode([*comments, *statements]), docstring or "", range(start, end))


def _decode(lines: list[bytes]) -> str:
    return b"".join(lines).decode(errors="surrogatepass")


def body_indent(body: str, default: str = "") -> str:
    """Return the indentation of the first line that is neither blank nor a comment, or `default` if there is none."""
    first_code_line = re.search(r"^([ \t]*)[^\s#]", body, re.MULTILINE)
    return first_code_line[1] if first_code_line else default
