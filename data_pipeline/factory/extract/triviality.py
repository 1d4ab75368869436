"""Bodies that teach nothing: they only hand over a value, store one, or pass the work on to another function."""

import ast
import builtins
import re

from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, callee, is_message

# Around a value, these change no more than its type or tell its size: `list(self.names)` is still a getter.
_CONVERSIONS = {"bool", "bytes", "cast", "dict", "float", "frozenset", "int", "iter", "len", "list", "str", "tuple"}
_TYPE_CHECKS = {"callable", "hasattr", "isinstance", "issubclass"}

_GETTER = "it only returns a value that it already has"
_SETTER = "it only stores a value"
_FORWARDER = "it only passes its arguments on to another function"
_CHECK = "it only checks a type or an attribute"


def why_trivial(function: Definition) -> str:
    """Return what little the body does, or "" if it computes something."""
    match _working_statements(body_without_docstring(function), ast.get_docstring(function) or ""):
        case [ast.Return(value=ast.expr() as value) | ast.Expr(value=value)]:
            return _why_expression_is_trivial(value)
        case [ast.Assign(targets=[target], value=value), ast.Return(value=ast.expr() as returned)] if ast.unparse(
            target
        ) == ast.unparse(returned):
            return _why_expression_is_trivial(value)
        case [ast.Expr(value=value), ast.Return(value=returned)] if _is_at_hand(returned):
            return _why_expression_is_trivial(value)
        case [ast.For(iter=items, body=[ast.Expr(value=ast.Yield(value=ast.Name()))])]:
            return _why_expression_is_trivial(items)
        case [ast.If(body=[ast.Assign() as store], orelse=[]) as check, ast.Return() as end] if _fills_cache(
            check, end
        ):
            return _why_expression_is_trivial(store.value)
        case [*stores, ast.Return(value=returned)] if stores and all(map(_is_store, stores)) and _is_at_hand(returned):
            return _SETTER
        case stores if stores and all(map(_is_store, stores)):
            return _SETTER
    return ""


def _fills_cache(check: ast.If, end: ast.Return) -> bool:
    """As in `if self._size is None: self._size = ...`, and then `return self._size`."""
    attribute = ast.unparse(end).removeprefix("return ")
    return ast.unparse(check).startswith(f"if {attribute} is None:\n    {attribute} = ") and "." in attribute


def _working_statements(statements: list[ast.stmt], docstring: str) -> list[ast.stmt]:
    """Leave out what no test would check: messages, imports, asserts, and errors that the docstring does not name."""
    working = []
    for statement in statements:
        match statement:
            case ast.If(body=block, orelse=[]) if _only_refuses(block, docstring):
                pass
            case ast.Try(handlers=[handler], orelse=[], finalbody=[]) if _only_refuses(handler.body, docstring):
                working += _working_statements(statement.body, docstring)
            case ast.Import() | ast.ImportFrom() | ast.Assert():
                pass
            case _ if not is_message(statement):
                working.append(statement)
    return working


def _only_refuses(block: list[ast.stmt], docstring: str) -> bool:
    """Return whether the block only raises an exception, and the docstring speaks of none."""
    only_raises = isinstance(block[-1], ast.Raise) and all(map(is_message, block[:-1]))
    return only_raises and not re.search(r"(?i)raise|error|exception|throw", docstring)


def _why_expression_is_trivial(expression: ast.expr) -> str:
    expression = _unwrapped(expression)
    if _is_at_hand(expression):
        return _GETTER
    if _is_bare_check(expression):
        return _CHECK
    if _is_forwarding_call(expression) or _only_calls_helpers(expression):
        return _FORWARDER
    match expression:
        case ast.BoolOp(values=[first, second]) if all(map(_why_expression_is_trivial, [first, second])):
            return _CHECK
        case ast.IfExp(test=test, body=first, orelse=second) if _is_bare_check(_unwrapped(test)):
            return _GETTER if _is_at_hand(first) and _is_at_hand(second) else ""
    return ""


def _unwrapped(expression: ast.expr) -> ast.expr:
    """Return the expression without the `await`, `not` and conversions around it."""
    match expression:
        case ast.Await(value=inner) | ast.YieldFrom(value=inner) | ast.UnaryOp(op=ast.Not(), operand=inner):
            return _unwrapped(inner)
        case ast.Call(args=[inner] | [_, inner], keywords=[]) if _is_conversion(expression, inner):
            return _unwrapped(inner)
        case ast.Call(func=ast.Attribute(value=inner, attr="encode" | "decode"), args=[]) if _is_at_hand(inner):
            return inner
    return expression


def _is_conversion(call: ast.Call, inner: ast.expr) -> bool:
    if callee(call) == "cast":
        return True
    # The number of a call's results, as in `len(text.split())`, is something new.
    counts_results = callee(call) == "len" and isinstance(inner, ast.Call)
    return (
        isinstance(call.func, ast.Name) and call.func.id in _CONVERSIONS and len(call.args) == 1 and not counts_results
    )


def _is_at_hand(node: ast.expr | None) -> bool:
    """Return whether it takes no work: a name, a constant, an attribute or an item, or a collection of those."""
    match node:
        case None | ast.Name() | ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return True
        case ast.Call(func=ast.Name(id="super" | "type")):
            return True
        case ast.Attribute(value=value) | ast.Starred(value=value):
            return _is_at_hand(value)
        case ast.Subscript(value=value, slice=index):
            return _is_at_hand(value) and _is_at_hand(index)
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return all(map(_is_at_hand, items))
        case ast.Dict(keys=keys, values=values):
            return all(map(_is_at_hand, [*keys, *values]))
    return False


def _is_bare_check(expression: ast.expr) -> bool:
    match expression:
        case ast.Call() if callee(expression) in _TYPE_CHECKS:
            return all(map(_is_at_hand, expression.args))
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            sides = [_unwrapped(left), _unwrapped(right)]
            is_of_attribute = any(isinstance(side, ast.Attribute) for side in sides)
            return all(map(_is_at_hand, sides)) and (is_of_attribute or isinstance(operator, ast.Is | ast.IsNot))
    return False


def _is_forwarding_call(expression: ast.expr) -> bool:
    match expression:
        # A pattern or a format has to be written, and that is the work.
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(), *_]):
            return False
        case ast.Call(func=ast.Attribute(value=ast.Constant(), attr="format")):
            return False
        case ast.Call(func=function, args=arguments, keywords=keywords):
            values = [*arguments, *(keyword.value for keyword in keywords)]
            return _is_at_hand(function) and all(_is_at_hand(_unwrapped(value)) for value in values)
    return False


def _only_calls_helpers(expression: ast.expr) -> bool:
    """Return whether it is one call or item, made of nothing but what is at hand and helpers' results.

    Examples are `self.escape(self.clean(url))`, `Digests(self.sha(), self.blake())` and `themes().keys()`.
    """

    def is_given(part: ast.expr) -> bool:
        return _is_at_hand(part) or (isinstance(part, ast.Call) and _calls_helper(part) and _is_forwarding_call(part))

    match expression:
        case ast.Call(func=function, args=arguments, keywords=keywords):
            values = [*arguments, *(keyword.value for keyword in keywords)]
            if isinstance(function, ast.Attribute) and isinstance(function.value, ast.Call):
                makes_object = callee(function.value)[:1].isupper()  # using a class well is work
                return is_given(function.value) and not makes_object and all(map(_is_at_hand, values))
            return _calls_helper(expression) and all(map(is_given, values))
        case ast.Attribute(value=value) | ast.Subscript(value=value, slice=ast.Constant()):
            return is_given(value) or _only_calls_helpers(value)
    return False


def _calls_helper(call: ast.Call) -> bool:
    match call.func:
        case ast.Name(id=name):
            return not hasattr(builtins, name)
        case ast.Attribute(value=ast.Name(id=owner)):
            return owner in ("self", "cls")
    return False


def _is_store(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            is_swap = isinstance(target, ast.Tuple)
            return not is_swap and _is_at_hand(target) and _is_at_hand(_unwrapped(value))
        case ast.Delete(targets=targets):
            return all(map(_is_at_hand, targets))
    return False
