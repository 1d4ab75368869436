"""A class's members: which it has, which must always be copied with it, and which fill an instance."""

import ast
import dataclasses
import functools
import re

from codexlab.data_pipeline.factory.extract.decorators import decorator_name
from codexlab.data_pipeline.factory.extract.modules import bound_names, is_overload
from codexlab.data_pipeline.factory.extract.purity import mutated_name
from codexlab.pysource.syntax import is_special

CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_MEMBER_STATEMENTS = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)
# No test calls these, and Python calls some of them as soon as the class is made.
_LEFT_OUT = re.compile(r"__(init_subclass|class_getitem|del|[gs]etstate|reduce\w*|getnewargs\w*|doc|module|dir)__")
_ADDING_METHODS = ("append", "add", "insert", "extend", "setdefault")  # of the built-in containers
_TYPICAL_BUILDER = re.compile("add|append|push|insert|put|enq|__set|deposit")
_MOST_BUILDERS = 3


@dataclasses.dataclass(frozen=True)
class Members:
    """The members in one class's body.

    Attributes:
        by_name: The statements that define each name. There may be several, as for a property with a setter.
        fields: The names that decide what the class's instances are, whether or not any code uses them.
        indent: The indentation of the body.
    """

    by_name: dict[str, list[ast.stmt]]
    fields: frozenset[str]
    indent: str

    def names_before(self, member: ast.stmt) -> set[str]:
        return {name for name, statements in self.by_name.items() if statements[0].lineno < member.lineno}

    @functools.cached_property
    def ordinary_methods(self) -> set[str]:
        """The methods that neither a decorator, such as `@size.setter`, nor an operator may need."""
        methods = set()
        for name, statements in self.by_name.items():
            if len(statements) == 1 and isinstance(statements[0], ast.FunctionDef) and not is_special(name):
                methods.add(name)
        return methods

    @functools.cached_property
    def special_names(self) -> list[str]:
        """The members that an operator or a built-in may call."""
        return sorted(filter(is_special, self.by_name))

    @functools.cached_property
    def builders(self) -> list[str]:
        """A few public methods that seem to put an argument into an instance, those with typical names first."""
        builders = []
        for name, statements in self.by_name.items():
            is_public = not name.startswith("_") or name == "__setitem__"
            if is_public and _is_builder(statements[-1]):
                builders.append(name)
        builders.sort(key=lambda name: not _TYPICAL_BUILDER.match(name))
        return builders[:_MOST_BUILDERS]


@functools.lru_cache(maxsize=512)
def read_members(owner: ast.ClassDef, first_line: bytes) -> Members:
    """`first_line` is the line of source on which the class's body begins."""
    by_name: dict[str, list[ast.stmt]] = {}
    fields = set()
    for statement in owner.body:
        if not isinstance(statement, _MEMBER_STATEMENTS) or is_overload(statement):
            continue
        for name in bound_names(statement):
            if _LEFT_OUT.fullmatch(name):
                continue
            by_name.setdefault(name, []).append(statement)
            if is_field(statement, owner):
                fields.add(name)

    indent = first_line[owner.col_offset : owner.body[0].col_offset].decode(errors="replace")
    if not indent.isspace():  # the body is on the `class` line
        indent = "    "
    return Members(by_name, frozenset(fields), indent)


def is_field(statement: ast.stmt, owner: ast.ClassDef) -> bool:
    """Return whether the statement is a record's field, a member of an enum, or a setting such as `__slots__`."""
    if isinstance(statement, ast.AnnAssign):
        may_be_dataclass = bool(owner.decorator_list)
        return may_be_dataclass or _has_base_like(owner, "NamedTuple")
    if isinstance(statement, ast.Assign):
        is_method_alias = isinstance(statement.value, ast.Name)  # as in `__radd__ = __add__`
        is_setting = any(map(is_special, bound_names(statement))) and not is_method_alias
        return is_setting or _has_base_like(owner, "Enum|Flag")
    return False


def is_abstract(statement: ast.stmt) -> bool:
    decorators = getattr(statement, "decorator_list", [])
    return any(decorator_name(decorator).startswith("abstract") for decorator in decorators)


def stub_text(owner: ast.ClassDef, method: ast.FunctionDef, indent: str) -> str:
    """Return a stand-in for a method that cannot be copied, so that a case which needs it is discarded, not wrong."""
    stub = f"{indent}def {method.name}(*_, **__): raise SystemExit('{owner.name}.{method.name}')"
    if any("property" in decorator_name(decorator) for decorator in method.decorator_list):
        return f"{indent}@property\n{stub}"
    return stub


def is_stub(method: ast.FunctionDef) -> bool:
    return method.args.kwarg is not None and method.args.kwarg.arg == "__"


def is_attribute_of_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


def _has_base_like(owner: ast.ClassDef, pattern: str) -> bool:
    return any(re.search(pattern, ast.unparse(base)) for base in owner.bases)


def _is_builder(member: ast.stmt) -> bool:
    if not isinstance(member, ast.FunctionDef) or member.decorator_list:
        return False
    takes_an_argument = len(member.args.args) > 1
    return takes_an_argument and any(map(_mutates_self, ast.walk(member)))


def _mutates_self(node: ast.AST) -> bool:
    """Return whether the node is like `self.size = 1`, `self.items.append(x)` or `self.rows[i][j] = x`."""
    if mutated_name(node) == "self":
        return True
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING_METHODS:
        container = node.func.value
    elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
        container = node.value
    else:
        return False
    while isinstance(container, ast.Subscript):
        container = container.value
    return is_attribute_of_self(container)
