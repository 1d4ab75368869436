"""Reading from the syntax tree whether code depends on more than its arguments, the standard library and NumPy."""

import ast
import re
import sys

from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.side_effects import has_side_effects

_FILE_METHODS = re.compile(
    r"\.(exists|is_file|is_dir|is_symlink|read_\w+|write_\w+|iterdir|r?glob|mkdir|unlink|touch|stat|open|cwd|home"
    r"|expanduser|resolve|absolute)\("
)
_MUTATORS = frozenset({"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"})


def is_standard(module: str) -> bool:
    """Return whether a problem may import the module: it is a public one of the standard library or of NumPy."""
    package = module.partition(".")[0]
    if package == "numpy":
        return "._" not in module
    return package in sys.stdlib_module_names and not module.startswith("_")


def require_no_side_effects(dotted_name: str) -> None:
    """Refuse a built-in or a standard name that reaches the outside world, such as `open` or `time.time`."""
    if has_side_effects(dotted_name):
        raise Unsuitable("depends_on_environment", dotted_name)


def require_pure(nodes: list[ast.AST], global_variables: set[str]) -> None:
    """Refuse a statement, given as all its nodes, that changes a global or imports a module that is not standard."""
    for node in nodes:
        if isinstance(node, ast.Global):
            raise Unsuitable("mutates_globals", ", ".join(node.names))
        name = mutated_name(node)
        if name and name in global_variables:
            raise Unsuitable("mutates_globals", name)
        if isinstance(node, ast.Import | ast.ImportFrom):
            _require_standard_import(node)


def require_no_files(program: str, test: str) -> None:
    """Refuse a program that asks a path about the disk. Until then, a path is a value like any other."""
    if "pathlib" not in program + test:
        return
    if call := _FILE_METHODS.search(program):
        raise Unsuitable("depends_on_environment", f"pathlib.Path.{call[1]}")


def mutated_name(node: ast.AST) -> str | None:
    """Return the variable that this node changes in place: `x` for `x.append(1)`, `x[0] = 1` or `del x.size`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        mutated = node.func.value
    elif isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
        mutated = node.value
    else:
        return None
    return mutated.id if isinstance(mutated, ast.Name) else None


def _require_standard_import(statement: ast.Import | ast.ImportFrom) -> None:
    prefix = ""
    if isinstance(statement, ast.ImportFrom):
        prefix = "." * statement.level + (statement.module or "") + "."
    for alias in statement.names:
        if not is_standard(prefix + alias.name):
            raise Unsuitable("needs_other_modules", prefix + alias.name)
