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
    """Whether a problem may import it."""
    top = module.partition(".")[0]
    return (top in sys.stdlib_module_names and not module.startswith("_")) or (top == "numpy" and "._" not in module)


def require_harmless(path: str) -> None:
    """`path` is the dotted name of something standard."""
    if has_side_effects(path):
        raise Unsuitable("depends_on_environment", path)


def require_pure(nodes: list[ast.AST], variables: set[str]) -> None:
    """`nodes` are all those of one statement, and `variables` the globals that it names."""
    for node in nodes:
        if isinstance(node, ast.Global):
            raise Unsuitable("mutates_globals", ", ".join(node.names))
        if (changed := changed_name(node)) in variables:
            raise Unsuitable("mutates_globals", str(changed))
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = "." * node.level + f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            if foreign := [parent + each.name for each in node.names if not is_standard(parent + each.name)]:
                raise Unsuitable("needs_other_modules", foreign[0])


def require_no_files(program: str, test: str) -> None:
    """A path is a value like any other, until it is asked about the disk."""
    if "pathlib" in program + test and (found := _FILE_METHODS.search(program)):
        raise Unsuitable("depends_on_environment", f"pathlib.Path.{found[1]}")


def changed_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        target = node.func.value
    elif isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
        target = node.value
    else:
        return None
    return target.id if isinstance(target, ast.Name) else None
