"""Cutting the text of statements out of a file.

A statement's text begins at its first character. Its later lines are indented as they are in the file.
"""

import ast
import io
import re
import tokenize

from codexlab.pysource.functions import Definition, opening_line

Lines = list[bytes]  # bytes, because the syntax tree's columns count bytes
Position = tuple[int, int]  # a line, counted from 1, and a column
INDENT = "    "
_PARAGRAPH_END = re.compile(r"\n\s*\n|^\s*(?:>>>|:param|Args:|Arguments:|Parameters:?$)", re.MULTILINE)


def start_of(node: ast.stmt | ast.expr | ast.keyword) -> Position:
    """A definition starts at its first decorator."""
    return opening_line(node) if isinstance(node, ast.stmt) else node.lineno, node.col_offset


def end_of(node: ast.stmt | ast.expr | ast.keyword) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def between(lines: Lines, start: Position, end: Position) -> str:
    chosen = lines[start[0] - 1 : end[0]]
    chosen[-1] = chosen[-1][: end[1]]
    chosen[0] = chosen[0][start[1] :]
    return b"\n".join(chosen).decode(errors="replace")


def text_of(lines: Lines, node: ast.stmt | ast.expr | ast.keyword) -> str:
    if isinstance(node, ast.NamedExpr):  # its brackets are not part of it
        return ast.unparse(node)
    return between(lines, start_of(node), end_of(node))


def trailing_comment(lines: Lines, statement: ast.stmt) -> str:
    line, column = end_of(statement)
    rest = lines[line - 1][column:].decode(errors="replace")
    return rest.rstrip() if rest.lstrip().startswith("#") else ""


def block_indent(lines: Lines, block: list[ast.stmt], outer_indent: str) -> str:
    """Return the block's indentation, or the one that it would get if it did not share a line with its header."""
    line, column = start_of(block[0])
    before = lines[line - 1][:column].decode(errors="replace")
    if before.isspace():
        return before
    return outer_indent + ("\t" if "\t" in outer_indent else INDENT)


def header_of(lines: Lines, definition: Definition | ast.ClassDef) -> str:
    """Return the decorators and the `def` or `class` line, without the comments that lead up to the body."""
    header = between(lines, start_of(definition), start_of(definition.body[0])).split("\n")
    while header[-1].strip()[:1] in ("", "#"):
        header.pop()
    return "\n".join(header).rstrip(" \t\\")


def laid_out(lines: Lines, function: Definition, indent: str) -> tuple[str, str]:
    """Return the function's signature with its docstring, and its body, which starts with a line break.

    The docstring and the body each get a line of their own, if they have none. The body must hold a statement.
    """
    inner_indent = block_indent(lines, function.body, indent)
    first = function.body[0]
    head = header_of(lines, function)
    head_end = opening_line(function) + head.count("\n")
    if ast.get_docstring(function, clean=False) is not None:
        if first.lineno == head_end:
            head += f"\n{inner_indent}{text_of(lines, first)}"
        else:
            head = between(lines, start_of(function), end_of(first))
        head += trailing_comment(lines, first)
        head_end = end_of(first)[0]
        first = function.body[1]

    last_line = end_of(function)[0]
    end = last_line, len(lines[last_line - 1])
    if first.lineno == head_end:
        return head, f"\n{inner_indent}{between(lines, start_of(first), end)}"
    return head, "\n" + between(lines, (head_end + 1, 0), end)


def dedented(text: str, margin: str) -> str:
    """Take the margin off each line of the code, but not off those that continue a string."""
    if not margin:
        return text
    in_strings: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        in_strings.update(range(token.start[0] + 1, token.end[0] + 1))
    lines = []
    for number, line in enumerate(text.split("\n"), start=1):
        lines.append(line if number in in_strings else line.removeprefix(margin))
    return "\n".join(lines)


def first_paragraph(owner: Definition | ast.ClassDef | ast.Module, indent: str, most_characters: int) -> str:
    """Return the start of the docstring as a literal, or "" if there is none. A long paragraph loses its end."""
    paragraph = _PARAGRAPH_END.split(ast.get_docstring(owner) or "")[0].strip()
    if len(paragraph) > most_characters:
        start = paragraph[:most_characters]
        sentences = re.match(r"(?s).*\.(?=\s+[A-Z])", start)
        paragraph = sentences[0] if sentences else start.rsplit(maxsplit=1)[0] + " ..."
    if not paragraph or not re.sub(r"[\n\t]", "", paragraph).isprintable():
        return ""
    escaped = re.sub(r'\\|"(?=""|"?\Z)', r"\\\g<0>", paragraph)
    return '"""' + escaped.replace("\n", "\n" + indent) + '"""'
