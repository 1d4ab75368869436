"""A class's members, and which of them go with it."""

import ast
import dataclasses
import functools
import re

from codexlab.data_pipeline.factory.extract.names import bound_names, is_overload
from codexlab.data_pipeline.factory.extract.pieces import decorator_name
from codexlab.data_pipeline.factory.extract.purity import changed_name

CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_MEMBERS = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)
# No test calls these, and Python calls some of them as soon as the class is made.
_LEFT_OUT = re.compile(r"__(init_subclass|class_getitem|del|[gs]etstate|reduce\w*|getnewargs\w*|doc|module|dir)__")


@dataclasses.dataclass(frozen=True)
class Members:
    by_name: dict[str, list[ast.stmt]]  # a property may have a setter
    fields: frozenset[str]  # which decide what its instances are, whether or not any code names them
    indent: str

    def before(self, member: ast.stmt) -> frozenset[str]:
        return frozenset(name for name, each in self.by_name.items() if each[0].lineno < member.lineno)

    @functools.cached_property
    def methods(self) -> set[str]:
        """Ordinary ones: nothing that a decorator or an operator may need."""
        plain = (name for name, each in self.by_name.items() if isinstance(each[0], ast.FunctionDef) and not each[1:])
        return {name for name in plain if not is_special(name)}

    @functools.cached_property
    def special(self) -> frozenset[str]:
        """Those that an operator or a built-in may call."""
        return frozenset(name for name in self.by_name if is_special(name))

    @functools.cached_property
    def builders(self) -> list[str]:
        """Public methods that seem to put something into an instance."""
        methods = (each[-1] for name, each in self.by_name.items() if not name.startswith("_") or name == "__setitem__")
        plain = (each for each in methods if isinstance(each, ast.FunctionDef) and not each.decorator_list)
        found = [each.name for each in plain if each.args.args[1:] and any(map(_changes_self, ast.walk(each)))]
        return sorted(found, key=lambda name: not re.match("add|append|push|insert|put|enq|__set|deposit", name))[:3]


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_field(statement: ast.stmt, owner: ast.ClassDef) -> bool:
    is_listing = any(re.search("Enum|Flag", ast.unparse(base)) for base in owner.bases)
    is_record = bool(owner.decorator_list) or any("NamedTuple" in ast.unparse(base) for base in owner.bases)
    is_setting = isinstance(statement, ast.Assign) and any(map(is_special, bound_names(statement)))
    is_setting = is_setting and not isinstance(getattr(statement, "value", None), ast.Name)  # or it is a method
    is_declared = isinstance(statement, ast.AnnAssign) and is_record
    return is_declared or is_setting or (is_listing and isinstance(statement, ast.Assign))


@functools.lru_cache(maxsize=512)
def members_of(owner: ast.ClassDef, first_line: bytes) -> Members:
    """`first_line` is the one on which its body begins."""
    by_name: dict[str, list[ast.stmt]] = {}
    fields = set()
    for statement in owner.body:
        if isinstance(statement, _MEMBERS) and not is_overload(statement):
            for name in (each for each in bound_names(statement) if not _LEFT_OUT.fullmatch(each)):
                by_name.setdefault(name, []).append(statement)
                fields |= {name} if is_field(statement, owner) else set()
    margin = first_line[owner.col_offset : owner.body[0].col_offset].decode(errors="replace")
    return Members(by_name, frozenset(fields), margin if margin.isspace() else "    ")


def is_abstract(statement: ast.stmt) -> bool:
    return any(decorator_name(each).startswith("abstract") for each in getattr(statement, "decorator_list", []))


def stub(owner: ast.ClassDef, statement: ast.FunctionDef, indent: str) -> str:
    """Stands for a method that cannot be lifted, so that a case which needs it is discarded instead of being wrong."""
    is_property = any("property" in decorator_name(each) for each in statement.decorator_list)
    marks = f"{indent}@property\n" if is_property else ""
    return f"{marks}{indent}def {statement.name}(*_, **__): raise SystemExit('{owner.name}.{statement.name}')"


def is_stub(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef) and getattr(statement.args.kwarg, "arg", "") == "__"


def _changes_self(node: ast.AST) -> bool:
    inner = getattr(getattr(node, "func", node), "value", None)
    while isinstance(inner, ast.Subscript):
        inner = inner.value
    is_storing = isinstance(getattr(node, "ctx", None), ast.Store)
    is_adding = getattr(getattr(node, "func", None), "attr", "") in ("append", "add", "insert", "extend", "setdefault")
    is_part = isinstance(inner, ast.Attribute) and getattr(inner.value, "id", "") == "self"
    return changed_name(node) == "self" or (is_part and (is_storing or is_adding))
