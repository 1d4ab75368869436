"""One statement of a module or of a class: what it refers to, and its text once those have their new names."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator

from codexlab.data_pipeline.factory.extract.names import Definition, Meaning, Module, Names, OtherModule, Standard
from codexlab.data_pipeline.factory.extract.purity import require_harmless, require_pure
from codexlab.io.jsonl import Row
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.names import annotations, global_names, local_names

Edit = tuple[ast.expr, str]
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.For, ast.While, ast.Lambda, ast.FunctionDef)
_SHELL_CHARACTERS = 50
_CACHE = re.compile(r"(lru_)?cache")
_PROPERTY = re.compile(r"_?(cached?|lazy|memoized?)_?(property|readonly|attribute)|reify|cachedproperty", re.I)
# Other packages' decorators that are known by name to leave results alone.
_MARKER = re.compile(
    r"_?(deprecat\w*|n?jit|public|export\w*|overrides?|final|abstractmethod|set_module|dispatchable|memoi[sz]ed?|cacheit"
    r"|cached|not_implemented_for|register\w*|no_type_check|\w*doc|\w*docs?tring\w*|doctest\w*|version(added|changed))"
)


@dataclasses.dataclass(frozen=True)
class Reference:
    node: ast.expr
    meaning: Meaning | None
    wishes: list[str]  # for its name
    attribute: str  # what is asked of it
    is_early: bool  # whether the statement needs it at once, and not only when it is called
    decorator: str = ""  # if it is part of one
    is_called: bool = False


@dataclasses.dataclass(frozen=True)
class Piece:
    """A class's piece is its decorators, bases and docstring. Each of its members has one of its own."""

    module: Module
    statement: ast.stmt
    decorators: list[ast.expr | str]
    references: list[Reference]
    hinted: list[str]  # the names in its annotations
    attributes: set[str]  # of any object
    own_attributes: set[str]  # of `self` or of its class
    characters: int  # of code: docstrings and comments may yet be cut
    bases: list[ast.expr | ast.keyword] = dataclasses.field(default_factory=list)

    def text(self, edits: list[Edit], indent: str = "") -> str:
        """Moved to the margin, or for a member to `indent`."""
        statement = self.statement
        marks = [each if isinstance(each, str) else self._edited(each, edits) for each in self.decorators]
        lines = [f"{indent}@{mark}" for mark in marks]
        if isinstance(statement, ast.ClassDef) and not indent:
            bases = ", ".join(self._edited(each, edits) for each in self.bases)
            return "\n".join([*lines, f"class {statement.name}{f'({bases})' if bases else ''}:"])
        rest = self.module.lines[(statement.end_lineno or 0) - 1][statement.end_col_offset :].decode(errors="replace")
        text = self._edited(statement, edits) + (rest if rest.lstrip().startswith("#") else "")
        surplus = max(0, statement.col_offset - len(indent))
        return "\n".join([*lines, indent + re.sub(rf"\n[ \t]{{{surplus}}}", "\n", text)])

    def _edited(self, node: ast.stmt | ast.expr | ast.keyword, edits: list[Edit]) -> str:
        lines = self.module.lines[node.lineno - 1 : node.end_lineno]
        starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
        text = b"\n".join(lines)[: starts[-2] + (node.end_col_offset or 0)]
        for part, new in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
            assert part.end_lineno and part.end_col_offset is not None
            if (
                (node.lineno, node.col_offset)
                <= (part.lineno, part.col_offset)
                < (node.end_lineno, node.end_col_offset)
            ):
                start = starts[part.lineno - node.lineno] + part.col_offset
                end = starts[part.end_lineno - node.lineno] + part.end_col_offset
                text = text[:start] + new.encode(errors="replace") + text[end:]
        return text[node.col_offset :].decode(errors="replace")


def piece_of(
    names: Names, module: Module, statement: ast.stmt, siblings: frozenset[str] | None, is_target: bool
) -> Piece:
    """For a member, `siblings` are the names that its class has bound before it."""
    key = statement, is_target
    if key not in module.pieces:
        try:
            module.pieces[key] = _piece(names, module, statement, siblings, is_target)
        except Unsuitable as unsuitable:
            module.pieces[key] = unsuitable.args
    if isinstance(found := module.pieces[key], Piece):
        return found
    raise Unsuitable(*found)


def decorator_name(decorator: ast.expr) -> str:
    named = decorator.func if isinstance(decorator, ast.Call) else decorator
    return str(getattr(named, "attr", getattr(named, "id", "")))


def summary_of(definition: ast.FunctionDef | ast.ClassDef, indent: str) -> str:
    """The first paragraph of its docstring as source text, if that is simple to write."""
    summary = inspect.cleandoc(ast.get_docstring(definition) or "").split("\n\n")[0]
    is_plain = summary and not re.search(r'\\|"""|"$', summary) and summary.replace("\n", "").isprintable()
    return f'"""{textwrap.indent(summary, indent).strip()}"""' if is_plain else ""


def short_docstrings(statement: ast.stmt) -> Iterator[Edit]:
    """A helper keeps only the first paragraph of its docstring."""
    if isinstance(statement, ast.FunctionDef) and "\n\n" in (ast.get_docstring(statement) or ""):
        first = statement.body[0]
        if isinstance(first, ast.Expr) and (summary := summary_of(statement, " " * first.col_offset)):
            yield first.value, summary


def _piece(
    names: Names, module: Module, statement: ast.stmt, siblings: frozenset[str] | None, is_target: bool
) -> Piece:
    written = getattr(statement, "decorator_list", [])
    decorators = [kept for each in written if (kept := _kept(names, module, each, is_target))]
    parts: list[ast.AST] = [each for each in ast.iter_child_nodes(statement) if each not in written]
    late = statement.body if isinstance(statement, ast.FunctionDef) else []
    bases: list[ast.expr | ast.keyword] = []
    if is_shell := isinstance(statement, ast.ClassDef) and siblings is None:
        bases = [*statement.bases, *statement.keywords]
        parts = [*bases]
    characters = _SHELL_CHARACTERS if is_shell else _characters(module, statement)
    parts = [*(each for each in decorators if not isinstance(each, str)), *parts]
    nodes = [statement, *(node for part in parts for node in ast.walk(part))]
    used = {node.id for node in nodes if isinstance(node, ast.Name)} if is_shell else global_names(statement)
    hints = set() if is_shell else set(annotations(statement))
    own = set() if is_shell else local_names(statement)
    own_attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute) and _is_own(node.value)}
    own_attributes |= {name for node in nodes for name in _implied(node)}
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    called.update(written, (each.value for each in bases if isinstance(each, ast.keyword)))
    references = []
    for part in parts:
        decorator = ast.unparse(part) if part in written else ""
        is_first = (is_target and part in late[:2]) or getattr(statement, "name", "") == "__init__"
        is_sure = part not in late or (is_first and not any(isinstance(each, _BRANCHES) for each in ast.walk(part)))
        for root, chain in _chains(part, used, hints):
            if part not in late and root.id in (siblings or ()):
                own_attributes.add(root.id)
                continue
            with blaming(decorator):
                reference = _reference(names, module, root, chain, own, is_sure)
            use: Row = {"is_early": part not in late, "decorator": decorator, "is_called": reference.node in called}
            references.append(dataclasses.replace(reference, **use))
    standard = {getattr(each.node, "id", "") for each in references if isinstance(each.meaning, Standard)}
    require_pure(nodes, {name for name in used - standard if not re.search("(?i)cache|memo", name)})
    hinted = sorted({name for each in hints for name in re.findall(r"(?<![\w.])[^\W\d]\w*", _hint_text(each))})
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return Piece(module, statement, decorators, references, hinted, attributes, own_attributes, characters, bases)


def _characters(module: Module, statement: ast.stmt) -> int:
    """With about eight for each line's indentation."""
    lines = map(bytes.strip, module.lines[statement.lineno - 1 : statement.end_lineno])
    code = sum(len(line) + 8 for line in lines if line and not line.startswith(b"#"))
    docstring = (ast.get_docstring(statement) or "") if isinstance(statement, ast.FunctionDef) else ""
    return code - sum(len(line) + 8 for line in map(str.strip, docstring.split("\n")) if line)


@contextlib.contextmanager
def blaming(decorator: str) -> Iterator[None]:
    try:
        yield
    except Unsuitable as unsuitable:
        raise Unsuitable("decorated", f"@{decorator.partition('(')[0]}") if decorator else unsuitable from None


def _hint_text(hint: ast.expr) -> str:
    return re.sub(r"(?<=Literal)\[.*?\]", "", ast.unparse(hint))


def _implied(node: ast.AST) -> list[str]:
    """The special methods that this calls on `self`, or on its class."""
    match node:
        case ast.Call(func=ast.Name(id="cls") | ast.Attribute(attr="__class__") | ast.Call(func=ast.Name(id="type"))):
            return ["__init__", "__new__"]
        case ast.Call(func=ast.Name(id="len" | "str" as name), args=[ast.Name(id="self")]):
            return [f"__{name}__"]
        case ast.For(iter=ast.Name(id="self")) | ast.comprehension(iter=ast.Name(id="self")):
            return ["__iter__"]
        case ast.Subscript(value=ast.Name(id="self"), ctx=ast.Load()):
            return ["__getitem__"]
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Name(id="self")]):
            return ["__contains__"]
    return []


def _is_own(node: ast.expr) -> bool:
    return getattr(node.func if isinstance(node, ast.Call) else node, "id", "") in ("self", "cls", "super")


def _chains(node: ast.AST, used: set[str], hints: set[ast.expr]) -> Iterator[tuple[ast.Name, list[ast.Attribute]]]:
    """Each global that is read, with the attributes that follow it."""
    chain: list[ast.Attribute] = []
    root = node
    while isinstance(root, ast.Attribute):
        chain.insert(0, root)
        root = root.value
    if node in hints:
        return
    if isinstance(root, ast.Name) and root.id in used and isinstance(root.ctx, ast.Load):
        yield root, chain
    else:
        for child in ast.iter_child_nodes(node):
            yield from _chains(child, used, hints)


def _reference(
    names: Names, module: Module, root: ast.Name, steps: list[ast.Attribute], own: set[str], is_sure: bool
) -> Reference:
    """`is_sure` is whether every call will reach it. Otherwise the calls that do are discarded."""
    meaning = names.resolve(module, root.id)
    if isinstance(meaning, Standard) and meaning.binds_package and steps:
        imported = {alias.name for each in module.bindings.get(root.id, []) for alias in getattr(each, "names", [])}
        inner = f"{root.id}.{steps[0].attr}"
        meaning = dataclasses.replace(meaning, module=inner) if inner in imported else meaning
    wishes = [root.id]
    replaced: ast.expr = root
    while isinstance(meaning, OtherModule):
        if not steps:
            raise Unsuitable("needs_other_modules", meaning.name)
        replaced = step = steps.pop(0)
        wishes = [each for each in (step.attr, f"{meaning.name.rpartition('.')[2]}_{step.attr}") if each not in own]
        meaning = names.attribute(meaning.name, step.attr)
    if is_sure and not isinstance(meaning, Definition):
        start = meaning.path if isinstance(meaning, Standard) else root.id if meaning is None else "_"
        require_harmless(".".join([start, *(each.attr for each in steps)]))
    return Reference(replaced, meaning, wishes, steps[0].attr if steps else "", is_early=True)


def _kept(names: Names, module: Module, decorator: ast.expr, is_target: bool) -> ast.expr | str | None:
    """None for one that changes no result. A helper may need its cache."""
    name = decorator_name(decorator)
    if _PROPERTY.fullmatch(name):
        return "property"
    if _CACHE.fullmatch(name) and is_target:
        return None
    with contextlib.suppress(Unsuitable):
        meaning = names.resolve(module, decorator.id) if isinstance(decorator, ast.Name) else None
        if isinstance(meaning, Definition) and isinstance(marker := meaning.statement, ast.FunctionDef):
            returned = {ast.unparse(node) for node in ast.walk(marker) if isinstance(node, ast.Return)}
            stored = local_names(ast.Module(marker.body, []))
            if any(returned == {f"return {each.arg}"} and each.arg not in stored for each in marker.args.args[:1]):
                return None
    return None if _MARKER.fullmatch(name) else decorator
