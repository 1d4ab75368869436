"""What the code does with a parameter, as evidence of its type and of the values that matter."""

import ast
import dataclasses
import datetime
import typing
from typing import Any

from .....pysource.syntax import callee, is_message

ARRAY = typing.NewType("ARRAY", list[float])  # stands for NumPy's array, since NumPy may not be loaded
# In both tables, the first row that holds a name decides.
_TYPES_BY_ATTRIBUTE: list[tuple[set[str], Any]] = [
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
_TYPES_BY_CALLEE: list[tuple[set[str], Any]] = [
    ({"range", "chr", "bin", "hex", "divmod", "zeros", "ones", "eye", "arange", "factorial", "gcd", "comb"}, int),
    ({"match", "search", "sub", "findall", "fullmatch", "finditer", "ord", "urlparse", "urlsplit", "splitext"}, str),
    ({"unpack", "unpack_from", "hexlify", "b64encode", "from_bytes"}, bytes),
    ({"sqrt", "sin", "cos", "tan", "exp", "log", "log10", "radians", "degrees", "round", "float", "floor"}, float),
    ({"asarray", "array", "asanyarray", "atleast_1d", "atleast_2d", "dot", "norm", "mean", "diff", "cumsum"}, ARRAY),
    ({"len", "sorted", "sum", "enumerate", "zip", "list", "tuple", "set", "iter", "reversed", "any", "all"}, list),
]
_INTEGER_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift, ast.Mod, ast.FloorDiv)
# Where the evidence points to several types, the earliest of these wins.
_PRIORITY = [bytes, str, ARRAY, dict, set, datetime.datetime, datetime.date, datetime.timedelta, list, int, float, bool]
_KEY_VARIABLES = ("k", "key", "name", "word")
_LONGEST_TUPLE = 9
_DEPTH = 3  # a value is followed through at most so many assignments, calls and subscripts


@dataclasses.dataclass
class Usage:
    """What the code does with one value.

    Attributes:
        types: The type that each use suggests.
        choices: The constants that the value is compared with, and the keys of the tables that it is looked up in.
        keys: The strings that are looked up in the value.
        attributes: The attributes that are read from it.
        checked_types: The source of the types that `isinstance` tests it for.
        size: Its length, if it is unpacked or is indexed by small constants.
        item: What the code does with its items.
    """

    types: list[Any] = dataclasses.field(default_factory=list)
    choices: list[Any] = dataclasses.field(default_factory=list)
    keys: list[str] = dataclasses.field(default_factory=list)
    attributes: set[str] = dataclasses.field(default_factory=set)
    checked_types: list[str] = dataclasses.field(default_factory=list)
    size: int = 0
    item: "Usage | None" = None

    @property
    def likely_type(self) -> Any:
        """The type hint that fits the evidence best, or None if there is no evidence."""
        for candidate in _PRIORITY:
            if candidate in self.types:
                return self._sequence_type() if candidate is list else candidate
        return None

    @property
    def item_type(self) -> Any:
        return self.item.likely_type if self.item else None

    def _sequence_type(self) -> Any:
        item_type = self.item_type
        if self.size:
            return tuple.__class_getitem__((item_type or int,) * self.size)
        item_choices = self.item.choices if self.item else []
        if item_choices and all(len(repr(choice)) == len("'x'") for choice in item_choices):
            return str  # its items are compared with single characters
        return list.__class_getitem__(item_type) if item_type else list


def constants_in(node: ast.AST) -> list[Any]:
    """Return the constants under a node, except for those of docstrings, messages and signatures."""
    if isinstance(node, ast.Constant):
        return [node.value]
    if is_message(node) or isinstance(node, ast.Raise | ast.arguments):
        return []
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return [-constant for constant in constants_in(node.operand) if type(constant) in (int, float)]
    constants = []
    for child in ast.iter_child_nodes(node):
        constants += constants_in(child)
    return constants


class UsageFinder:
    """Finds each place where a variable is read, and notes what the surrounding expression does with it."""

    def __init__(self, tree: ast.Module, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._functions: dict[str, ast.FunctionDef] = {}
        self._parents: dict[ast.AST, ast.AST] = {}
        self._reads: dict[str, list[ast.expr]] = {}  # by variable
        for node in ast.walk(tree):
            for child in ast.iter_child_nodes(node):
                self._parents[child] = node
            if isinstance(node, ast.FunctionDef):
                self._functions[node.name] = node
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                self._reads.setdefault(_variable_of(node), []).append(node)

    def of(self, function: ast.AST, parameter_name: str) -> Usage:
        usage = Usage()
        self._note_variable(parameter_name, function, usage, _DEPTH)
        return usage

    def _note_variable(self, variable: str, scope: ast.AST, usage: Usage, depth: int) -> None:
        """Note each read of the variable within `scope`, which is a function or a class."""
        if not depth:
            return
        first_line = getattr(scope, "lineno", 0)
        last_line = getattr(scope, "end_lineno", -1)
        for node in self._reads.get(variable, []):
            if first_line <= node.lineno <= last_line:
                self._note_use(node, scope, usage, depth - 1)

    def _note_use(self, node: ast.AST, scope: ast.AST, usage: Usage, depth: int) -> None:
        """Note what is done with the value of the expression `node`."""
        parent = self._parents[node]
        match parent:
            case ast.Attribute():
                self._note_attribute(parent, scope, usage, depth)
            case ast.Subscript(value=container, slice=index) if container is node:
                _note_index(index, usage)
                if depth and not isinstance(index, ast.Slice):
                    usage.item = usage.item or Usage()
                    self._note_use(parent, scope, usage.item, depth - 1)
            case ast.Subscript(value=table):
                self._note_lookup_in(table, usage)
            case ast.For(target=target) | ast.comprehension(target=target) if parent.iter is node:
                usage.types.append(list)
                usage.item = usage.item or Usage()
                self._note_binding(target, scope, usage.item, depth)
            case ast.Assign(targets=[target]) if _variable_of(target) != _variable_of(node):
                if isinstance(target, ast.Attribute):  # any method of the class may use it
                    scope = self._parents[scope]
                self._note_binding(target, scope, usage, depth)
            case ast.Compare():
                self._note_comparison(node, parent, usage)
            case ast.BinOp(left=left, op=operator, right=right) | ast.AugAssign(target=left, op=operator, value=right):
                _note_operation(left, operator, right, usage)
            case ast.Slice():
                usage.types.append(int)
            case ast.Call(args=arguments) if node in arguments:
                self._note_argument(parent, arguments.index(node), usage, depth)

    def _note_attribute(self, access: ast.Attribute, scope: ast.AST, usage: Usage, depth: int) -> None:
        usage.attributes.add(access.attr)
        _note_type_from(_TYPES_BY_ATTRIBUTE, access.attr, usage)
        call = self._parents[access]
        if access.attr in ("get", "pop") and isinstance(call, ast.Call) and call.args:
            usage.keys += [constant for constant in constants_in(call.args[0]) if isinstance(constant, str)]
        if access.attr in ("lower", "upper", "strip") and depth:  # the result is much the same string
            self._note_use(call, scope, usage, depth - 1)

    def _note_lookup_in(self, table: ast.expr, usage: Usage) -> None:
        """The value is the index in `table[value]`."""
        keys = self._keys_of(table)
        if keys:
            usage.choices += keys
            usage.types.append(type(keys[0]))
        elif "self" not in ast.unparse(table):  # an object's own table may well be a dictionary
            usage.types.append(int)

    def _note_binding(self, target: ast.expr, scope: ast.AST, usage: Usage, depth: int) -> None:
        """The value is assigned to `target`, so what is done with the target is done with the value."""
        if isinstance(target, ast.Tuple | ast.List):
            usage.types.append(list)
            usage.size = len(target.elts)
            usage.item = usage.item or Usage()
            self._note_binding(target.elts[0], scope, usage.item, depth)
        elif variable := _variable_of(target):
            self._note_variable(variable, scope, usage, depth)

    def _note_comparison(self, node: ast.AST, comparison: ast.Compare, usage: Usage) -> None:
        is_membership = isinstance(comparison.ops[0], ast.In | ast.NotIn)
        for side in [comparison.left, *comparison.comparators]:
            if side is node:
                continue
            values = []
            if is_membership and side is not comparison.left:
                values = self._keys_of(side)
            if not values and not isinstance(side, ast.Subscript | ast.Call):
                values = constants_in(side)
            if not values:
                continue
            usage.types.append(type(values[0]))
            is_part_of_value = is_membership and side is comparison.left  # as in `"@" in address`
            if not is_part_of_value:
                usage.choices += values

    def _note_argument(self, call: ast.Call, position: int, usage: Usage, depth: int) -> None:
        """The value is the call's argument at this position."""
        name = callee(call)
        if name == "isinstance" and position == 0:
            checked = getattr(call.args[1], "elts", call.args[1:])  # a tuple of types, or just one
            usage.checked_types += map(ast.unparse, checked)
        elif name in self._functions:
            function = self._functions[name]
            parameters = [parameter.arg for parameter in function.args.args if parameter.arg not in ("self", "cls")]
            if position < len(parameters):
                self._note_variable(parameters[position], function, usage, depth)
        elif name == "join" and isinstance(getattr(call.func, "value", None), ast.Constant):
            usage.types.append(list)
            usage.item = Usage(types=[str])
        else:
            _note_type_from(_TYPES_BY_CALLEE, name, usage)

    def _keys_of(self, table: ast.expr) -> list[Any]:
        """Return the keys or the items of a container that is written out, or that is a global of the program."""
        if isinstance(table, ast.Dict):
            keys = []
            for key in filter(None, table.keys):
                keys += constants_in(key)
            return keys
        if isinstance(table, ast.Tuple | ast.List | ast.Set):
            return constants_in(table)
        if isinstance(table, ast.Name):
            container = self._namespace.get(table.id)
            if isinstance(container, dict | set | frozenset | tuple | list):
                return sorted((key for key in container if isinstance(key, str | int)), key=repr)
        return []


def _note_type_from(table: list[tuple[set[str], Any]], name: str, usage: Usage) -> None:
    for names, suggested_type in table:
        if name in names:
            usage.types.append(suggested_type)
            return


def _note_index(index: ast.expr, usage: Usage) -> None:
    """The value is the container in `value[index]`."""
    match index:
        case ast.Constant(value=str(key)):
            usage.types.append(dict)
            usage.keys.append(key)
        case ast.Name(id=name) if name in _KEY_VARIABLES:
            usage.types.append(dict)
        case ast.Tuple():
            usage.types.append(ARRAY)
        case ast.Constant(value=int(position)) if type(position) is int and 0 < position < _LONGEST_TUPLE:
            usage.types.append(list)
            usage.size = max(usage.size, position + 1)
        case _:
            usage.types.append(list)


def _note_operation(left: ast.expr, operator: ast.operator, right: ast.expr, usage: Usage) -> None:
    has_string = any(isinstance(side, ast.Constant) and type(side.value) is str for side in (left, right))
    if not has_string:
        usage.types.append(int if isinstance(operator, _INTEGER_OPERATORS) else float)
    elif isinstance(operator, ast.Mult):
        usage.types.append(int)
    elif not isinstance(operator, ast.Mod):  # a value of any type can be formatted
        usage.types.append(str)


def _variable_of(node: ast.AST) -> str:
    """Return the source of a variable or of `self.attribute`, or "" for any other expression."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id="self"), attr=attribute):
            return f"self.{attribute}"
    return ""
