"""What a function mentions: global names, attributes, and what it imports for itself."""

import ast
import dataclasses
import itertools
import keyword
import re
from collections.abc import Collection

from codexlab.data_pipeline.factory.extract.pieces import attributes_of_self
from codexlab.pysource.functions import Definition
from codexlab.pysource.names import global_names, name_bound_by
from codexlab.pysource.syntax import callee

Path = tuple[str, ...]  # a dotted name: ("tax", "RATE") for `tax.RATE`

_PROSE = re.compile(r'"""[\s\S]*?"""|(?:^|(?<=\s))#.*')
_DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_TOKEN = re.compile(r"\.?\w+|\S")


@dataclasses.dataclass(frozen=True)
class Uses:
    """What one function mentions, in the order in which it does.

    Attributes:
        paths: The dotted names that start with a global, a built-in or a name that the function imports.
        header_names: The names in its decorators and defaults. For a method, they may be members of its class.
        imports: The function's own import statements, by each name that they bind.
        attributes: The attributes that it uses, on any object.
        own_attributes: Those that it uses on `self` or on its class.
        callees: The last name of each thing that it calls.
        keywords: The names of the keyword arguments that it passes.
        variables: Its parameters and local variables.
    """

    paths: list[Path]
    header_names: list[str]
    imports: dict[str, tuple[ast.Import | ast.ImportFrom, ast.alias]]
    attributes: list[str]
    own_attributes: list[str]
    callees: set[str]
    keywords: set[str]
    variables: set[str]


def read_uses(function: Definition, module_names: Collection[str]) -> Uses:
    """`module_names` are the globals of the function's module."""
    nodes = list(ast.walk(function))
    paths: list[Path] = []
    annotations = [function.returns]
    imports = {}
    attributes = []
    keywords = set()
    variables = set()
    declared_global = []
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                paths.append((name,))
            case ast.Name(id=name):
                variables.add(name)
            case ast.Attribute(attr=attribute):
                attributes.append(attribute)
                paths.append(path_of(node))
            case ast.arg(arg=name, annotation=annotation):
                variables.add(name)
                annotations.append(annotation)
            case ast.AnnAssign(annotation=annotation):
                annotations.append(annotation)
            case ast.keyword(arg=str(name)):
                keywords.add(name)
            case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(value=str(attribute)), *_]):
                attributes.append(attribute)
            case ast.Import() | ast.ImportFrom():
                imports.update({name_bound_by(alias): (node, alias) for alias in node.names})
            case ast.Global(names=names):
                declared_global += names

    # A variable of a comprehension, say, hides a global only there. Asking the compiler is slow, so it is done rarely.
    hidden = variables.difference(declared_global)
    if any(name in module_names for name in hidden):
        hidden -= global_names(function)
    paths = [path for path in paths if path and path[0] not in hidden]
    paths += [(name,) for name in declared_global]
    for annotation in filter(None, annotations):
        paths += _paths_in_annotation(annotation)

    header_names = []
    for part in [*function.decorator_list, function.args]:
        header_names += [node.id for node in ast.walk(part) if isinstance(node, ast.Name)]
    return Uses(
        paths=list(dict.fromkeys(paths)),
        header_names=header_names,
        imports=imports,
        attributes=list(dict.fromkeys(attributes)),
        own_attributes=sorted(attributes_of_self(nodes)),
        callees={callee(node) for node in nodes if isinstance(node, ast.Call)},
        keywords=keywords,
        variables=variables,
    )


def path_of(node: ast.expr) -> Path:
    """Return the dotted name that the expression is, or () if it is none."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return (node.id, *attributes) if isinstance(node, ast.Name) else ()


def paths_in_text(code: str) -> list[Path]:
    """Return what looks like a dotted name outside docstrings and comments. An annotation in quotes counts."""
    names = dict.fromkeys(_DOTTED_NAME.findall(_PROSE.sub("", code)))
    return [tuple(name.split(".")) for name in names if not keyword.iskeyword(name)]


def token_pairs(code: str, variables: Collection[str]) -> set[tuple[str, str]]:
    """Return the pairs of neighbouring tokens, which a copy keeps even if it is async or renames its variables."""
    tokens = []
    for token in _TOKEN.findall(_PROSE.sub("", code)):
        if token not in ("async", "await"):
            tokens.append("_" if token in variables else token)
    return set(itertools.pairwise(tokens))


def _paths_in_annotation(annotation: ast.expr) -> list[Path]:
    """Return the names that stand in quotes, and those that a parameter of the same name would seem to hide."""
    paths: list[Path] = []
    pending: list[ast.AST] = [annotation]
    for node in pending:  # the list grows as the tree is walked
        match node:
            case ast.Constant(value=str(text)):
                paths += paths_in_text(text)
            case ast.Name() | ast.Attribute() if path := path_of(node):
                paths.append(path)
            case ast.Subscript(value=ast.Name(id="Literal") | ast.Attribute(attr="Literal")):
                pass  # its strings are values
            case _:
                pending += ast.iter_child_nodes(node)
    return paths
