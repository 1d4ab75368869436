"""One statement of a module or of a class: what it refers to, and its text once those things have their new names."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Collection
from typing import NamedTuple

from codexlab.data_pipeline.factory.extract.decorators import decorators_to_keep
from codexlab.data_pipeline.factory.extract.modules import Import, Module
from codexlab.data_pipeline.factory.extract.names import Names
from codexlab.data_pipeline.factory.extract.purity import require_pure
from codexlab.data_pipeline.factory.extract.references import Place, Reference, Scope
from codexlab.data_pipeline.factory.extract.type_checking import skipped_branch
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.names import annotations, global_names, local_names
from codexlab.pysource.syntax import parse_quietly

_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.For, ast.While, ast.Lambda, ast.FunctionDef)
_CACHE_NAME = re.compile("(?i)cache|memo")
# For estimating the length of code.
_CLASS_LINE_CHARACTERS = 50
_INDENT_CHARACTERS = 8


class Edit(NamedTuple):
    node: ast.expr
    replacement: str


@dataclasses.dataclass(frozen=True)
class Piece:
    """A statement that can be copied into a program.

    A top-level class's piece is only its decorators and its `class` line. Each of its members is a piece of its own.

    Attributes:
        decorators: The decorators to keep. A string is the text that replaces one.
        bases: For a top-level class, its bases and keywords.
        references: Its uses of global names, outside annotations.
        annotation_names: The names in its annotations.
        attributes: The names of the attributes that it uses, on any object.
        own_attributes: The names that it uses on `self` or on its class.
        characters: About how long its code is. Docstrings and comments do not count, since they may yet be cut.
    """

    module: Module
    statement: ast.stmt
    decorators: list[ast.expr | str] = dataclasses.field(default_factory=list)
    bases: list[ast.expr | ast.keyword] = dataclasses.field(default_factory=list)
    references: list[Reference] = dataclasses.field(default_factory=list)
    annotation_names: list[str] = dataclasses.field(default_factory=list)
    attributes: set[str] = dataclasses.field(default_factory=set)
    own_attributes: set[str] = dataclasses.field(default_factory=set)
    characters: int = 0

    def text(self, edits: list[Edit], indent: str = "") -> str:
        """Return the piece's source with the edits made, moved to the margin or, for a member, to `indent`."""
        statement = self.statement
        lines = []
        for decorator in self.decorators:
            text = decorator if isinstance(decorator, str) else self._source_of(decorator, edits)
            lines.append(f"{indent}@{text}")

        if isinstance(statement, ast.ClassDef) and not indent:
            bases = ", ".join(self._source_of(base, edits) for base in self.bases)
            lines.append(f"class {statement.name}({bases}):" if bases else f"class {statement.name}:")
        else:
            text = self._source_of(statement, edits) + self._trailing_comment()
            surplus_indent = max(0, statement.col_offset - len(indent))  # it may stand inside an `if` or a `try`
            lines.append(indent + _dedented(text, surplus_indent))
        return "\n".join(lines)

    def _trailing_comment(self) -> str:
        last_line = self.module.lines[(self.statement.end_lineno or 0) - 1]
        rest = last_line[self.statement.end_col_offset :].decode(errors="replace")
        return rest if rest.lstrip().startswith("#") else ""

    def _source_of(self, node: ast.stmt | ast.expr | ast.keyword, edits: list[Edit]) -> str:
        """Return the node's source, after the edits that lie inside it."""
        lines = self.module.lines[node.lineno - 1 : node.end_lineno]
        line_starts = [0]
        for line in lines[:-1]:
            line_starts.append(line_starts[-1] + len(line) + 1)
        source = b"\n".join(lines)[: line_starts[-1] + (node.end_col_offset or 0)]

        # The last edit is made first, so that the offsets of the others still hold.
        for edited, replacement in sorted(edits, key=lambda edit: _start_of(edit.node), reverse=True):
            assert edited.end_lineno and edited.end_col_offset is not None
            if _start_of(node) <= _start_of(edited) < (node.end_lineno, node.end_col_offset):
                start = line_starts[edited.lineno - node.lineno] + edited.col_offset
                end = line_starts[edited.end_lineno - node.lineno] + edited.end_col_offset
                source = source[:start] + replacement.encode(errors="replace") + source[end:]
        return source[node.col_offset :].decode(errors="replace")


def read_piece(
    names: Names, module: Module, statement: ast.stmt, is_target: bool, earlier_members: Collection[str] | None = None
) -> Piece:
    """Return the statement's piece, or raise Unsuitable if it is impure or reads a name that cannot be followed.

    For a member of a class, `earlier_members` are the names that the class has bound before it.
    """
    key = statement, is_target
    if key not in module.piece_cache:
        try:
            module.piece_cache[key] = _analyse(names, module, statement, is_target, earlier_members)
        except Unsuitable as unsuitable:
            module.piece_cache[key] = unsuitable.args
    cached = module.piece_cache[key]
    if isinstance(cached, Piece):
        return cached
    raise Unsuitable(*cached)


def short_docstring(definition: ast.FunctionDef | ast.ClassDef, indent: str) -> str:
    """Return the first paragraph of the docstring as a literal, or "" if there is none or it would need escapes."""
    paragraph = inspect.cleandoc(ast.get_docstring(definition) or "").split("\n\n")[0]
    needs_escapes = re.search(r'\\|"""|"$', paragraph) or not paragraph.replace("\n", "").isprintable()
    if not paragraph or needs_escapes:
        return ""
    return f'"""{textwrap.indent(paragraph, indent).strip()}"""'


def docstring_edits(helper: ast.stmt) -> list[Edit]:
    """Return the edit, if one is needed, that cuts a helper function's docstring to its first paragraph."""
    if not isinstance(helper, ast.FunctionDef) or "\n\n" not in (ast.get_docstring(helper) or ""):
        return []
    docstring = helper.body[0]
    assert isinstance(docstring, ast.Expr)
    literal = short_docstring(helper, " " * docstring.col_offset)
    return [Edit(docstring.value, literal)] if literal else []


def _dedented(statement: str, columns: int) -> str:
    """Take so many columns off each line after the first, but not inside a string, whose value that would change."""
    if not columns:
        return statement
    nodes = list(ast.walk(parse_quietly(statement)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    lines_in_strings: set[int] = set()
    for node in nodes:
        if isinstance(node, ast.Constant | ast.JoinedStr) and node not in docstrings:
            lines_in_strings.update(range(node.lineno, node.end_lineno or 0))  # counted from 0

    lines = statement.split("\n")
    for index in range(1, len(lines)):
        if index not in lines_in_strings:
            lines[index] = re.sub(rf"^[ \t]{{{columns}}}", "", lines[index])
    return "\n".join(lines)


def _start_of(node: ast.stmt | ast.expr | ast.keyword) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _analyse(
    names: Names, module: Module, statement: ast.stmt, is_target: bool, earlier_members: Collection[str] | None
) -> Piece:
    written_decorators = getattr(statement, "decorator_list", [])
    decorators = decorators_to_keep(names, module, written_decorators, is_target)

    # The parts are the children of the statement that will be copied.
    parts: list[ast.AST] = [decorator for decorator in decorators if not isinstance(decorator, str)]
    bases: list[ast.expr | ast.keyword] = []
    if isinstance(statement, ast.ClassDef) and earlier_members is None:
        bases = [*statement.bases, *statement.keywords]
        parts += bases
        nodes = _all_nodes(statement, parts)
        scope = _class_line_scope(names, module, statement, nodes)
        characters = _CLASS_LINE_CHARACTERS
    else:
        parts += [child for child in ast.iter_child_nodes(statement) if child not in written_decorators]
        nodes = _all_nodes(statement, parts)
        scope = _statement_scope(names, module, statement, nodes)
        characters = _code_characters(module, statement)

    references = []
    own_attributes = attributes_of_self(nodes)
    for part in parts:
        place = _place_of(part, statement, is_target)
        for root, lookups in scope.global_reads(part):
            # In a class's body, outside its methods, a bare name may be another member.
            if place.at_load and earlier_members and root.id in earlier_members:
                own_attributes.add(root.id)
            else:
                references.append(scope.resolve(root, lookups, place))
    require_pure(_may_have_effects(nodes, references), _must_not_mutate(scope.global_names, references))

    return Piece(
        module=module,
        statement=statement,
        decorators=decorators,
        bases=bases,
        references=references,
        annotation_names=_names_in_annotations(scope.annotations - _local_annotations(statement)),
        attributes={node.attr for node in nodes if isinstance(node, ast.Attribute)},
        own_attributes=own_attributes,
        characters=characters,
    )


def _all_nodes(statement: ast.stmt, parts: list[ast.AST]) -> list[ast.AST]:
    nodes: list[ast.AST] = [statement]
    for part in parts:
        nodes += ast.walk(part)
    return nodes


def _statement_scope(names: Names, module: Module, statement: ast.stmt, nodes: list[ast.AST]) -> Scope:
    return Scope(
        names,
        module,
        global_names=global_names(statement),
        local_names=local_names(statement),
        annotations=set(annotations(statement)),
        callees=_callees(statement, nodes),
    )


def _class_line_scope(names: Names, module: Module, owner: ast.ClassDef, nodes: list[ast.AST]) -> Scope:
    """Every name in a class's decorators and bases is a global."""
    metaclasses = {keyword.value for keyword in owner.keywords}
    return Scope(
        names,
        module,
        global_names={node.id for node in nodes if isinstance(node, ast.Name)},
        local_names=set(),
        annotations=set(),
        callees=_callees(owner, nodes) | metaclasses,
    )


def _callees(statement: ast.stmt, nodes: list[ast.AST]) -> set[ast.expr]:
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    return callees.union(getattr(statement, "decorator_list", []))


def _place_of(part: ast.AST, statement: ast.stmt, is_target: bool) -> Place:
    if isinstance(statement, ast.FunctionDef) and part in statement.body:
        # Every test runs the constructor, and the target's first two statements, of which one may be its docstring.
        is_reached = statement.name == "__init__" or (is_target and part in statement.body[:2])
        always_runs = is_reached and not any(isinstance(node, _BRANCHES) for node in ast.walk(part))
        return Place(at_load=False, always_runs=always_runs, decorator="")
    is_decorator = part in getattr(statement, "decorator_list", [])
    return Place(at_load=True, always_runs=True, decorator=ast.unparse(part) if is_decorator else "")


def _may_have_effects(nodes: list[ast.AST], references: list[Reference]) -> list[ast.AST]:
    """Leave out the code that only type checkers read, and `tax.add(x)` where that is a function of a module."""
    harmless: set[ast.AST] = set()
    functions = {reference.node for reference in references}
    for node in nodes:
        if isinstance(node, ast.If):
            harmless.update(ast.walk(ast.Module(skipped_branch(node), [])))
        elif isinstance(node, ast.Call) and node.func in functions:
            harmless.add(node)
    return [node for node in nodes if node not in harmless]


def _local_annotations(statement: ast.stmt) -> set[ast.expr]:
    """Return the annotations of a function's own variables, which Python never evaluates."""
    if not isinstance(statement, ast.FunctionDef):
        return set()
    nodes = list(ast.walk(statement))
    if any(isinstance(node, ast.ClassDef) for node in nodes):  # whose fields' annotations are evaluated
        return set()
    return {node.annotation for node in nodes if isinstance(node, ast.AnnAssign)}


def _must_not_mutate(global_variables: set[str], references: list[Reference]) -> set[str]:
    """Return the globals less the imports, since `np.append(...)` mutates nothing, and less those named as caches."""
    imported = set()
    for reference in references:
        if isinstance(reference.meaning, Import) and isinstance(reference.node, ast.Name):
            imported.add(reference.node.id)
    return {name for name in global_variables - imported if not _CACHE_NAME.search(name)}


def attributes_of_self(nodes: list[ast.AST]) -> set[str]:
    """Return the names that the nodes use on `self` or on its class, with the special methods that they imply."""
    attributes = set()
    for node in nodes:
        match node:
            case ast.Attribute(value=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
                if name in ("self", "cls", "super"):
                    attributes.add(node.attr)
            case ast.Call(
                func=ast.Name(id="cls") | ast.Attribute(attr="__class__") | ast.Call(func=ast.Name(id="type"))
            ):
                attributes.update(["__init__", "__new__"])
            case ast.Call(func=ast.Name(id="len" | "str" as name), args=[ast.Name(id="self")]):
                attributes.add(f"__{name}__")
            case ast.For(iter=ast.Name(id="self")) | ast.comprehension(iter=ast.Name(id="self")):
                attributes.add("__iter__")
            case ast.Subscript(value=ast.Name(id="self"), ctx=ast.Load()):
                attributes.add("__getitem__")
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Name(id="self")]):
                attributes.add("__contains__")
    return attributes


def _names_in_annotations(expressions: set[ast.expr]) -> list[str]:
    """The text is searched and not the tree, since an annotation may be in quotes."""
    names = set()
    for expression in expressions:
        without_literals = re.sub(r"(?<=Literal)\[.*?\]", "", ast.unparse(expression))
        names.update(re.findall(r"(?<![\w.])[^\W\d]\w*", without_literals))
    return sorted(names)


def _code_characters(module: Module, statement: ast.stmt) -> int:
    """Return about how long the statement is without its comments and its docstring."""
    characters = 0
    for line in module.lines[statement.lineno - 1 : statement.end_lineno]:
        code = line.strip()
        if code and not code.startswith(b"#"):
            characters += len(code) + _INDENT_CHARACTERS
    if isinstance(statement, ast.FunctionDef):
        for docstring_line in (ast.get_docstring(statement) or "").split("\n"):
            if words := docstring_line.strip():
                characters -= len(words) + _INDENT_CHARACTERS
    return characters
