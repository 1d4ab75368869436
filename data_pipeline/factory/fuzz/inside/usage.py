"""What the code does with a parameter, as a sign of its type and of the values that matter."""

import ast
import dataclasses
import datetime
import typing
from typing import Any

from .....pysource.syntax import is_message

ARRAY = typing.NewType("ARRAY", list[float])
_BY_ATTRIBUTE: list[tuple[set[str], Any]] = [
    ({"decode", "hex"}, bytes),
    (set(dir(str)) - set(dir(list)), str),
    ({"shape", "ndim", "T", "reshape", "size", "dtype", "astype", "dot", "mean", "sum", "flatten", "ravel"}, ARRAY),
    ({"items", "keys", "values", "get", "setdefault", "update"}, dict),
    ({"append", "extend", "sort", "reverse", "insert"}, list),
    ({"add", "union", "intersection", "difference", "issubset", "discard"}, set),
    ({"hour", "minute", "second", "tzinfo", "microsecond"}, datetime.datetime),
    ({"year", "month", "day", "weekday", "toordinal", "isoweekday"}, datetime.date),
    ({"total_seconds", "days", "seconds"}, datetime.timedelta),
    ({"bit_length", "to_bytes"}, int),
]
_BY_CALL: list[tuple[set[str], Any]] = [
    ({"range", "chr", "bin", "hex", "divmod", "zeros", "ones", "eye", "arange", "factorial", "gcd", "comb"}, int),
    ({"match", "search", "sub", "findall", "fullmatch", "finditer", "ord", "urlparse", "urlsplit", "splitext"}, str),
    ({"unpack", "unpack_from", "hexlify", "b64encode", "from_bytes"}, bytes),
    ({"sqrt", "sin", "cos", "tan", "exp", "log", "log10", "radians", "degrees", "round", "float", "floor"}, float),
    ({"asarray", "array", "asanyarray", "atleast_1d", "atleast_2d", "dot", "norm", "mean", "diff", "cumsum"}, ARRAY),
    ({"len", "sorted", "sum", "enumerate", "zip", "list", "tuple", "set", "iter", "reversed", "any", "all"}, list),
]
_WHOLE = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift, ast.Mod, ast.FloorDiv)
_ORDER = [bytes, str, ARRAY, dict, set, datetime.datetime, datetime.date, datetime.timedelta, list, int, float, bool]


@dataclasses.dataclass
class Usage:
    kinds: list[Any] = dataclasses.field(default_factory=list)
    choices: list[Any] = dataclasses.field(default_factory=list)  # constants that it is compared with
    keys: list[str] = dataclasses.field(default_factory=list)
    attributes: set[str] = dataclasses.field(default_factory=set)
    checked: list[str] = dataclasses.field(default_factory=list)  # what isinstance asks of it
    size: int = 0  # if it is unpacked, or only indexed by constants
    item: "Usage | None" = None

    @property
    def kind(self) -> Any:
        kind = next((each for each in _ORDER if each in self.kinds), None)
        if kind is list and self.size:
            return tuple.__class_getitem__(((self.item and self.item.kind) or int,) * self.size)
        if kind is list and self.item and self.item.choices and all(len(repr(c)) == 3 for c in self.item.choices):
            return str
        return list.__class_getitem__(self.item.kind) if kind is list and self.item and self.item.kind else kind


def constants_in(node: ast.AST) -> list[Any]:
    """Docstrings and messages left out."""
    if isinstance(node, ast.Constant):
        return [node.value]
    if is_message(node) or isinstance(node, ast.Raise | ast.arguments):
        return []
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return [-each for each in constants_in(node.operand) if type(each) in (int, float)]
    return [each for child in ast.iter_child_nodes(node) for each in constants_in(child)]


class Usages:
    def __init__(self, tree: ast.Module, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        nodes = list(ast.walk(tree))
        self._functions = {each.name: each for each in nodes if isinstance(each, ast.FunctionDef)}
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._reads: dict[str, list[ast.expr]] = {}
        for node in nodes:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                self._reads.setdefault(_spelling(node), []).append(node)

    def of(self, function: ast.AST, name: str, usage: Usage | None = None, depth: int = 3) -> Usage:
        """`name` is a variable, or `self.attribute`."""
        usage = usage or Usage()
        for node in self._reads.get(name, []) if depth else ():
            if getattr(function, "lineno", 0) <= node.lineno <= getattr(function, "end_lineno", -1):
                self._note(node, function, usage, depth - 1)
        return usage

    def _note(self, node: ast.AST, function: ast.AST, usage: Usage, depth: int) -> None:
        match parent := self._parents[node]:
            case ast.Attribute(attr=attribute):
                usage.attributes.add(attribute)
                usage.kinds += [kind for names, kind in _BY_ATTRIBUTE if attribute in names][:1]
                call = self._parents[parent]
                if attribute in ("get", "pop") and isinstance(call, ast.Call) and call.args:
                    usage.keys += [each for each in constants_in(call.args[0]) if isinstance(each, str)]
                if attribute in ("lower", "upper", "strip") and depth:
                    self._note(call, function, usage, depth - 1)
            case ast.Subscript(value=value, slice=index) if value is node:
                self._note_index(index, usage)
                if not isinstance(index, ast.Slice) and depth:
                    usage.item = usage.item or Usage()
                    self._note(parent, function, usage.item, depth - 1)
            case ast.Subscript(value=table):
                keys = self._members(table)
                usage.choices += keys
                usage.kinds += [type(each) for each in keys[:1]] or ([] if "self" in ast.unparse(table) else [int])
            case ast.For(target=target) | ast.comprehension(target=target) if parent.iter is node:
                usage.kinds.append(list)
                usage.item = self._bound_to(target, function, usage.item or Usage(), depth)
            case ast.Assign(targets=[target]) if _spelling(target) != _spelling(node):
                is_stored = isinstance(target, ast.Attribute)
                self._bound_to(target, self._parents[function] if is_stored else function, usage, depth)
            case ast.Compare(left=left, ops=[operator, *_], comparators=others):
                self._note_comparison(node, operator, [left, *others], usage)
            case ast.BinOp(left=left, op=operator, right=right) | ast.AugAssign(target=left, op=operator, value=right):
                texts = [each.value for each in (left, right) if type(getattr(each, "value", None)) is str]  # type: ignore[attr-defined]
                if not texts:
                    usage.kinds.append(int if isinstance(operator, _WHOLE) else float)
                elif not isinstance(operator, ast.Mod):
                    usage.kinds.append(int if isinstance(operator, ast.Mult) else str)
            case ast.Slice():
                usage.kinds.append(int)
            case ast.Call(args=arguments) if node in arguments:
                self._note_call(parent, arguments.index(node), usage, depth)

    def _bound_to(self, target: ast.expr, scope: ast.AST, usage: Usage, depth: int) -> Usage:
        if isinstance(target, ast.Tuple | ast.List):
            usage.kinds.append(list)
            usage.size = len(target.elts)
            usage.item = self._bound_to(target.elts[0], scope, usage.item or Usage(), depth)
            return usage
        return self.of(scope, _spelling(target) or "?", usage, depth)

    def _note_index(self, index: ast.expr, usage: Usage) -> None:
        value = getattr(index, "value", None) if isinstance(index, ast.Constant) else None
        is_key = isinstance(value, str) or getattr(index, "id", "") in ("k", "key", "name", "word")
        usage.kinds.append(dict if is_key else ARRAY if isinstance(index, ast.Tuple) else list)
        usage.keys += [value] if isinstance(value, str) else []
        if type(value) is int and 0 < value < 9:
            usage.size = max(usage.size, value + 1)

    def _note_comparison(self, node: ast.AST, operator: ast.cmpop, sides: list[ast.expr], usage: Usage) -> None:
        is_member = isinstance(operator, ast.In | ast.NotIn)
        for side in (each for each in sides if each is not node):
            values = self._members(side) if is_member and side is not sides[0] else []
            values = values or ([] if isinstance(side, ast.Subscript | ast.Call) else constants_in(side))
            usage.kinds += [type(each) for each in values[:1]]
            usage.choices += [] if is_member and side is sides[0] else values

    def _note_call(self, call: ast.Call, position: int, usage: Usage, depth: int) -> None:
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        if name == "isinstance" and not position:
            usage.checked += map(ast.unparse, getattr(call.args[1], "elts", call.args[1:]))
        elif name in self._functions:
            callee = self._functions[name]
            names = [each.arg for each in callee.args.args if each.arg not in ("self", "cls")]
            self.of(callee, names[position] if position < len(names) else "?", usage, depth)
        elif name == "join" and isinstance(getattr(call.func, "value", None), ast.Constant):
            usage.kinds.append(list)
            usage.item = Usage([str])
        else:
            usage.kinds += [kind for names, kind in _BY_CALL if name in names][:1]

    def _members(self, table: ast.expr) -> list[Any]:
        if isinstance(table, ast.Dict):
            return [each for key in table.keys if key for each in constants_in(key)]
        found = self._namespace.get(getattr(table, "id", ""))
        if isinstance(found, dict | set | frozenset | tuple | list):
            return sorted((each for each in found if isinstance(each, str | int)), key=repr)
        return constants_in(table) if isinstance(table, ast.Tuple | ast.List | ast.Set) else []


def _spelling(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
        return f"self.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
