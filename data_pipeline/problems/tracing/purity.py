"""Reading from the syntax tree whether code depends on more than its arguments and the standard library."""

import ast
import sys
from collections.abc import Iterator

_OUTSIDE_WORLD = frozenset(
    """time random secrets uuid os sys pathlib shutil tempfile glob socket subprocess platform locale gettext importlib
    inspect threading getpass sysconfig linecache tokenize gc pkgutil mimetypes zoneinfo ctypes signal traceback
    multiprocessing ssl select site fileinput pwd grp tarfile zipfile
    open input hash id globals eval exec __import__""".split()  # noqa: SIM905
)
_HARMLESS = frozenset(
    """os.fspath os.PathLike os.sep os.path.join os.path.basename os.path.dirname os.path.split os.path.splitext
    os.path.normpath sys.maxsize sys.maxunicode sys.float_info sys.intern sys.version_info""".split()  # noqa: SIM905
)
_CLOCKS = frozenset({"now", "utcnow", "today", "fromtimestamp"})
_MUTATORS = frozenset({"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"})


class Unsuitable(Exception):
    """Why a function does not become a problem."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names and not module.startswith("_")


def require_pure(program: ast.Module, global_names: set[str]) -> None:
    """`program` is the function with its header; `global_names` are those that it does not bind locally."""
    imported = dict(_imports(program))
    origins = {name: name for name in global_names} | imported
    variables = global_names - imported.keys()
    defined = {node.name for node in program.body if isinstance(node, ast.FunctionDef)}
    inner = {id(node.value) for node in ast.walk(program) if isinstance(node, ast.Attribute)}
    for node in ast.walk(program):
        if isinstance(node, ast.Global):
            raise Unsuitable("mutates_globals", ", ".join(node.names))
        if (changed := changed_name(node)) in variables:
            raise Unsuitable("mutates_globals", str(changed))
        if isinstance(node, ast.Name | ast.Attribute) and id(node) not in inner:
            first, *attributes = _dotted(node)
            if first in origins and first not in defined:
                parts = [*origins[first].split("."), *attributes]
                is_harmless = any(".".join(parts[:length]) in _HARMLESS for length in (2, 3))
                if (parts[0] in _OUTSIDE_WORLD and not is_harmless) or (parts[0] == "datetime" and _CLOCKS & {*parts}):
                    raise Unsuitable("depends_on_environment", ".".join(parts))


def _dotted(node: ast.expr) -> list[str]:
    return [*_dotted(node.value), node.attr] if isinstance(node, ast.Attribute) else [getattr(node, "id", "")]


def _imports(program: ast.Module) -> Iterator[tuple[str, str]]:
    """Each imported name, with the dotted path that it stands for."""
    for node in ast.walk(program):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = "." * node.level + f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if not is_standard(parent + alias.name) and parent != "__future__.":
                    raise Unsuitable("needs_other_modules", parent + alias.name)
                first = alias.name.partition(".")[0]
                yield (alias.asname, parent + alias.name) if alias.asname else (first, parent + first)


def changed_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        target = node.func.value
    elif isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
        target = node.value
    else:
        return None
    return target.id if isinstance(target, ast.Name) else None
