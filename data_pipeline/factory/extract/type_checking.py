"""The code that only type checkers read: what stands under `if TYPE_CHECKING`, however that is spelt."""

import ast
from collections.abc import Collection

_FLAGS = ("TYPE_CHECKING", "MYPY", "MYPY_CHECK_RUNNING")


def type_checking_flags(module_body: list[ast.stmt]) -> set[str]:
    """Return the names that stand for `typing.TYPE_CHECKING` in a module."""
    flags = set(_FLAGS)
    for statement in module_body:
        if isinstance(statement, ast.ImportFrom):
            flags.update(alias.asname for alias in statement.names if alias.asname and alias.name in _FLAGS)
    return flags


def skipped_branch(statement: ast.If, flags: Collection[str] = _FLAGS) -> list[ast.stmt]:
    """Return the branch that never runs because no type checker is at work, or an empty list."""
    value = _value_at_run_time(statement.test, flags)
    if value is None:
        return []
    return statement.orelse if value else statement.body


def _value_at_run_time(test: ast.expr, flags: Collection[str]) -> bool | None:
    """Return None if the value depends on anything else."""
    match test:
        case ast.Constant(value=False):  # the spelling from before `typing` had the flag
            return False
        case ast.Name(id=name) | ast.Attribute(attr=name) if name in flags:
            return False
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            value = _value_at_run_time(operand, flags)
            return None if value is None else not value
        case ast.BoolOp(op=operator, values=operands):
            deciding_value = isinstance(operator, ast.Or)
            if any(_value_at_run_time(operand, flags) is deciding_value for operand in operands):
                return deciding_value
    return None
