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
    """As Python counts them: `str.splitlines` also breaks at form feeds and the like."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", source)


def functions_in(source: str, tree: ast.Module) -> Iterator[Function]:
    """Functions and methods in order, but not those inside other functions."""
    lines = [line.rstrip("\r\n").encode(errors="surrogatepass") + b"\n" for line in source_lines(source)]
    return (_cut(name, node, lines) for name, node in _definitions(tree, ""))


def _definitions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            yield prefix + node.name, node
        elif not isinstance(node, ast.expr):
            yield from _definitions(node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)


def opening_line(statement: ast.stmt) -> int:
    """With its decorators, counted from 1."""
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def _cut(name: str, node: Definition, lines: list[bytes]) -> Function:
    """The syntax tree's columns count bytes."""
    start = opening_line(node) - 1
    end = node.end_lineno or node.lineno
    first = node.body[0]
    split = opening_line(first) - 1
    before = lines[split][: first.col_offset]
    if before.strip():  # the body shares the signature's line
        signature = [*lines[start:split], before.rstrip() + b"\n"]
        indent = lines[node.lineno - 1][: node.col_offset]
        indent += b"\t" if b"\t" in indent else b"    "
        opening = [indent + lines[split][first.col_offset :]]
    else:
        indent = before
        comments = split
        while lines[comments - 1].strip()[:1] in (b"", b"#"):
            comments -= 1
        signature = lines[start:comments]
        opening = lines[comments : split + 1]
    body = [*opening, *lines[split + 1 : end]]
    docstring = ast.get_docstring(node)
    if docstring is not None:
        last = (first.end_lineno or first.lineno) - 1
        shares_line = len(node.body) > 1 and node.body[1].lineno - 1 == last
        rest = [indent + lines[last][node.body[1].col_offset :]] if shares_line else []
        body = [*opening[:-1], *rest, *lines[last + 1 : end]]
    signature_text, body_text = (b"".join(part).decode(errors="surrogatepass") for part in (signature, body))
    return Function(name, signature_text, body_text, docstring or "", range(start, end))
