"""A statement's text at three levels of detail."""

import ast
import copy
import dataclasses
import enum
import functools
import re

from codexlab.data_pipeline.factory.extract.in_file.sites import Site
from codexlab.data_pipeline.factory.extract.in_file.source import (
    first_paragraph,
    header_of,
    laid_out,
    text_of,
    trailing_comment,
)
from codexlab.data_pipeline.factory.extract.in_file.tables import cut_value
from codexlab.data_pipeline.factory.extract.in_file.uses import Path, paths_in_text, token_pairs
from codexlab.pysource.functions import Definition
from codexlab.pysource.names import local_names
from codexlab.pysource.syntax import FUNCTIONS, body_without_docstring

# The most characters of each kind of text. Anything longer is cut.
_LINE = 100
_SHORT_STATEMENT = 240
_PARAGRAPH = 240
_HEADER = 500
_WHOLE_CONSTANT = 700
_WHOLE_BODY = 400
_WHOLE_CONSTRUCTOR = 800
_MOST_COMMENT_LINES = 2  # above a constant


class Detail(enum.IntEnum):
    NAME = enum.auto()  # a bare signature, or `TABLE = ...`
    OUTLINE = enum.auto()  # a signature with the docstring's first paragraph, or a table's first entries
    WHOLE = enum.auto()  # all of the code, if it is short


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """What a prompt shows of one site. A class's excerpt has no members, since they are sites too.

    Attributes:
        code: The part of the text that does something, and so could give an answer away.
        variables: The parameters and local variables in the text.
    """

    text: str
    code: str = ""
    variables: frozenset[str] = frozenset()

    @functools.cached_property
    def paths(self) -> list[Path]:
        """The dotted names that the text mentions."""
        return [path for path in paths_in_text(self.text) if path[0] not in self.variables]

    @functools.cached_property
    def token_pairs(self) -> set[tuple[str, str]]:
        return token_pairs(self.code, self.variables)


def excerpt_of(site: Site, detail: Detail, attributes: frozenset[str] = frozenset()) -> Excerpt:
    """Return the site's excerpt. That of a method shows that it sets these attributes."""
    key = detail, attributes
    if key not in site.excerpt_cache:
        site.excerpt_cache[key] = _make_excerpt(site, detail, attributes)
    excerpt: Excerpt = site.excerpt_cache[key]
    return excerpt


def _make_excerpt(site: Site, detail: Detail, attributes: frozenset[str]) -> Excerpt:
    statement = site.statement
    if site.alias:
        return Excerpt(ast.unparse(site.alias))
    if isinstance(statement, ast.ClassDef):
        return Excerpt(_head(site, statement, detail))
    if isinstance(statement, FUNCTIONS):
        return _function(site, statement, detail, attributes)
    return _constant(site, detail)


def _head(site: Site, definition: Definition | ast.ClassDef, detail: Detail) -> str:
    """Return a definition's header, with the start of its docstring."""
    header = header_of(site.module.lines, definition)
    if len(header) > (_LINE if detail is Detail.NAME else _HEADER):
        header = _compact_header(definition, site.indent)
    if detail is not Detail.NAME and (docstring := first_paragraph(definition, site.inner_indent, _PARAGRAPH)):
        return f"{header}\n{site.inner_indent}{docstring}"
    return header


def _compact_header(definition: Definition | ast.ClassDef, indent: str) -> str:
    """Return the header on one line, without its parameters' annotations and the decorators that take arguments."""
    compact = copy.copy(definition)
    compact.body = [ast.Pass()]
    compact.decorator_list = [node for node in definition.decorator_list if not isinstance(node, ast.Call)]
    if isinstance(compact, FUNCTIONS):
        compact.args = copy.deepcopy(compact.args)
        for node in ast.walk(compact.args):
            if isinstance(node, ast.arg):
                node.annotation = None
    return f"\n{indent}".join(ast.unparse(compact).split("\n")[:-1])


def _function(site: Site, function: Definition, detail: Detail, attributes: frozenset[str]) -> Excerpt:
    head = _head(site, function, detail)
    is_constructor = function.name == "__init__"
    if detail is Detail.WHOLE and body_without_docstring(function):
        _, body = laid_out(site.module.lines, function, site.indent)
        if len(body) <= (_WHOLE_CONSTRUCTOR if is_constructor else _WHOLE_BODY):
            return Excerpt(head + body, body, frozenset(local_names(function)))

    # Of any method but the constructor, the prompt says only that it sets the attribute.
    shows_values = is_constructor and detail is not Detail.NAME
    statements = _setting_statements(site, attributes, shows_values)
    body = "".join(f"\n{site.inner_indent}{text}" for text in statements or ["..."])
    variables = local_names(function if statements else function.args)
    return Excerpt(head + body, body if statements and shows_values else "", frozenset(variables))


def _setting_statements(method: Site, attributes: frozenset[str], shows_values: bool) -> list[str]:
    """Return the method's statements that set the attributes, or `self.NAME = ...` in place of long ones."""
    lines = method.module.lines
    texts: dict[str, tuple[int, int]] = {}  # with their positions
    for attribute in sorted(attributes):
        statements = method.settings[attribute]
        whole = [text_of(lines, statement) + trailing_comment(lines, statement) for statement in statements]
        if not shows_values or max(map(len, whole)) > _SHORT_STATEMENT:
            statements = statements[:1]
            whole = [f"self.{attribute} = ..."]
        for text, statement in zip(whole, statements, strict=True):
            texts[text] = statement.lineno, statement.col_offset
    return sorted(texts, key=texts.__getitem__)


def _constant(site: Site, detail: Detail) -> Excerpt:
    """Return the excerpt of an assignment, or of any other statement that binds or fills a name, such as a loop."""
    statement = site.statement
    lines = site.module.lines
    text = text_of(lines, statement)
    most_characters = {Detail.NAME: 0, Detail.OUTLINE: _SHORT_STATEMENT, Detail.WHOLE: _WHOLE_CONSTANT}[detail]
    if len(text) <= most_characters and not re.search(r"(?m)^\s*(async )?def ", text):
        return Excerpt(_comments_above(site) + text + trailing_comment(lines, statement), text)

    if detail is not Detail.NAME and isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        if isinstance(statement, ast.Assign):
            target = " = ".join(map(ast.unparse, statement.targets))
        else:
            target = f"{ast.unparse(statement.target)}: {ast.unparse(statement.annotation)}"
        cut = f"{target} = {cut_value(lines, statement.value, site.indent)}"
        return Excerpt(_comments_above(site) + cut, cut)

    if isinstance(statement, ast.AnnAssign) and not statement.value:
        return Excerpt(text if len(text) <= _LINE else f"{site.names[0]}: ...")
    return Excerpt(", ".join(site.names) + " = ...")


def _comments_above(site: Site) -> str:
    """Return the comment that stands right above the statement, if it is short."""
    comments: list[str] = []
    for row in reversed(range(site.statement.lineno - 1)):
        line = site.module.lines[row].decode(errors="replace")
        may_end_a_string = '"""' in line or "'''" in line
        if not line.startswith(site.indent + "#") or may_end_a_string:
            break
        comments.insert(0, f"{line.strip()}\n{site.indent}")
    return "".join(comments) if len(comments) <= _MOST_COMMENT_LINES else ""
