"""Telling the code that a test can notice from the code that only reports, guards, copies or saves time."""

import ast
import re
from collections.abc import Collection

from .syntax import callee, is_message

_REPORTER = re.compile(r"(?i)(^|[._])(log|logger|logging|warn|warnings?|print)($|[._])|deprecat|_?std(err|out)")
_CACHE = re.compile(r"(?i)cache|(^|_)memo(ized?)?($|_)")
_VALIDATOR = re.compile(r"(?i)(^|_)(check|validate|assert|ensure|verify|require|raise|fail)")
# Given a value of the type that they return, these change nothing.
_CONVERSIONS = {
    *("list", "tuple", "dict", "iter", "str", "bytes", "float", "bool", "copy", "deepcopy", "cast", "keys", "index"),
    *("array", "asarray", "asanyarray", "atleast_1d", "atleast_2d", "astype", "fspath", "Path", "bytearray", "deque"),
    *("int", "set", "frozenset", "Decimal", "Fraction", "OrderedDict", "compile", "text_type", "memoryview", "tolist"),
}
_CONVERTER = re.compile(r"_?(to|as|ensure|force)_?(str|unicode|text|bytes|list)")
# What these return is of another kind than what they are given, so a solution without them is not plausible.
_NO_TRANSFORMS = {
    *("len", "range", "isinstance", "issubclass", "hasattr", "getattr", "callable", "type", "super", "enumerate"),
    *("zip", "next", "ord", "chr", "any", "all", "sum", "divmod", "format", "join", "items", "values", "get", "pop"),
    *("match", "search", "fullmatch", "findall", "finditer", "group", "groups", "startswith", "endswith", "cast"),
    *("split", "rsplit", "splitlines", "partition", "rpartition", "find", "rfind", "count"),
}
_TRANSFORMED_POSITIONS = {"filter": 1, "map": 1, "filterfalse": 1, "takewhile": 1, "dropwhile": 1, "normalize": 1}
_REWORKING = (ast.Assign, ast.AugAssign, ast.For, ast.While)
_EXITS = (ast.Return, ast.Continue, ast.Break)


def names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def is_incidental(node: ast.AST) -> bool:
    """Return whether this is a statement that only reports, asserts, declares or keeps a cache."""
    match node:
        case ast.Assert() | ast.Pass() | ast.Import() | ast.ImportFrom() | ast.Global() | ast.Nonlocal():
            return True
        case ast.Expr(value=ast.Call(func=function) | ast.Await(value=ast.Call(func=function))):
            return is_message(node) or bool(_REPORTER.search(ast.unparse(function)))
        case ast.If() | ast.For():
            return all(map(is_incidental, [*node.body, *node.orelse]))
        case ast.Assign(targets=[ast.Subscript(value=table)], value=ast.Name()):
            return bool(_CACHE.search(ast.unparse(table)))
    return is_message(node)


def error_raised_by(block: list[ast.stmt]) -> str:
    """If the block does nothing but to raise, or to check and raise, return the exception's name. Or else return ""."""
    working = [statement for statement in block if not is_incidental(statement)]
    if not working:
        return ""
    if isinstance(last := working[-1], ast.Raise):
        if any(isinstance(node, (*_EXITS, ast.Yield, ast.YieldFrom)) for node in ast.walk(ast.Module(working, []))):
            return ""
        raised = last.exc.func if isinstance(last.exc, ast.Call) else last.exc
        name = str(getattr(raised, "id", None) or getattr(raised, "attr", ""))
        return name if name[:1].isupper() else "Exception"
    errors = [_error_of_check(statement) for statement in working]
    return errors[0] if all(errors) else ""


def _error_of_check(statement: ast.stmt) -> str:
    match statement:
        case ast.If() | ast.For():
            blocks = [block for block in (statement.body, statement.orelse) if not all(map(is_incidental, block))]
            errors = [error_raised_by(block) for block in blocks]
            return errors[0] if all(errors) else ""
        case ast.Expr(value=(ast.Call() as call) | ast.Await(value=ast.Call() as call)):
            return "Exception" if _VALIDATOR.search(callee(call)) else ""
    return ""


def is_conversion(node: ast.expr) -> bool:
    """Return whether this only copies a value or changes its type, as `list(items)` and `items[:]` do."""
    match node:
        case ast.Subscript(slice=ast.Slice(lower=None, upper=None, step=None)):
            return True
        case ast.Call():
            return callee(node) in _CONVERSIONS or bool(_CONVERTER.match(callee(node)))
    return False


def aliases_of_conversions(function: ast.AST) -> set[str]:
    """Return the variables that stand for a conversion, as `kind` does after `kind = int`."""
    aliases = set()
    for node in ast.walk(function):
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=alias)], value=ast.Name(id=name))
                | ast.AnnAssign(target=ast.Name(id=alias), value=ast.Name(id=name))
            ) if name in _CONVERSIONS:
                aliases.add(alias)
    return aliases


def transformed_values(call: ast.Call, variables: Collection[str]) -> list[ast.expr]:
    """Return the values that could stand in place of the call: `text` for `text.strip()` and for `escape(text)`."""
    name = callee(call)
    arguments = [] if any(isinstance(argument, ast.Starred) for argument in call.args) else call.args
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_constructor = name[:1].isupper()
    is_question = bool(re.match(r"_?(is_?[a-z]|has_)", name)) and name not in ("islice", "isoformat", "isqrt")
    if name in _NO_TRANSFORMS or is_constructor or is_question:
        return []
    if name in ("min", "max", "minimum", "maximum"):  # of two values, one is a bound on the other
        candidates = arguments if len(arguments) == 2 else []
    elif name in ("sub", "subn"):
        position = 2 if owner and ast.unparse(owner) in ("re", "regex") else 1
        candidates = arguments[position : position + 1]
    elif owner and names_in(owner) & set(variables) and ast.unparse(owner) not in ("self", "cls"):
        candidates = [owner]
    else:
        position = _TRANSFORMED_POSITIONS.get(name, 0)
        candidates = arguments[position : position + 1]
    return [value for value in candidates if names_in(value) & set(variables)]


def is_shortcut(statement: ast.If) -> bool:
    """Return whether the branch may be a fast path: it looks in a cache, converts, or leaves with a trivial answer."""
    if _CACHE.search(ast.unparse(statement.test)):
        return True
    match statement.body:
        case [ast.Assign(value=value)]:
            return is_conversion(value) and not statement.orelse
        case [ast.Return(value=answer)] if " is None" not in ast.unparse(statement.test):
            is_simple_case = _is_about_size(statement.test) or _is_identity(statement.test)
            return is_simple_case and (answer is None or _is_trivial(answer))
        case [ast.Break()]:
            return _is_about_size(statement.test)
    return False


def is_precaution(choice: ast.If | ast.IfExp | ast.BoolOp, side: ast.expr | None = None) -> bool:
    """Return whether a condition, or one side of it, may only spare the code that follows some needless work.

    So it is with `if " " in text: text = text.replace(" ", "")`, and with the first side of `items and any(items)`.
    """
    if isinstance(choice, ast.BoolOp):
        assert side
        later = choice.values[choice.values.index(side) + 1 :]
        is_general = _is_about_size(side) or _is_identity(side) or _is_about_type(side)
        return is_general and any(names_in(side) & names_in(value) for value in later)

    test = ast.unparse(choice.test)
    if re.fullmatch(r"self\._\w+ is None", test) or _CACHE.search(test):  # it is filled when it is first needed
        return isinstance(choice, ast.IfExp) or not isinstance(choice.body[-1], _EXITS)
    if isinstance(choice, ast.IfExp):  # as in `[*items] if items else []`
        reworks_value = bool(names_in(choice.test) & names_in(choice.body))
        return reworks_value and _is_about_size(choice.test) and _is_trivial(choice.orelse)
    if " is None" in test or not all(isinstance(statement, _REWORKING) for statement in choice.body):
        return False
    return any(names_in(choice.test) & names_in(statement) for statement in choice.body)


def _is_about_size(test: ast.expr) -> bool:
    """Return whether it asks only if a value is empty, or very small."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _is_about_size(operand)
        case ast.BoolOp(values=values):
            return all(map(_is_about_size, values))
        case ast.Name() | ast.Attribute() | ast.Call(func=ast.Name(id="len")):
            return True
        case ast.Compare(left=left, comparators=[ast.Constant(value=0 | 1 | 2 | "" | b"") | ast.List(elts=[])]):
            return _is_about_size(left)
    return False


def _is_identity(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return True
        case ast.Compare(left=ast.Name(), ops=[ast.Eq()], comparators=[ast.Name()]):
            return True
    return False


def _is_about_type(test: ast.expr) -> bool:
    if isinstance(test, ast.UnaryOp):
        return _is_about_type(test.operand)
    return isinstance(test, ast.Call) and callee(test) in ("isinstance", "hasattr", "callable")


def _is_trivial(value: ast.expr) -> bool:
    """Return whether it is a variable, or a value that a general computation could well give, such as `[]` or `0`."""
    match value:
        case ast.Name() | ast.List(elts=[]) | ast.Tuple(elts=[]) | ast.Dict(keys=[]) | ast.Call(args=[]):
            return True
        case ast.Constant(value=constant):
            return constant in ("", b"", 0, 1)
    return is_conversion(value)
