"""Reading from the syntax tree whether code depends on more than its arguments, the standard library and NumPy."""

import ast
import re
import sys
from collections.abc import Iterator

from codexlab.problems.candidate import Unsuitable

_OUTSIDE_WORLD = re.compile(
    r"(time|random|secrets|os|sys|shutil|tempfile|glob|socket|subprocess|platform|locale|gettext|importlib|inspect"
    r"|threading|getpass|sysconfig|linecache|tokenize|gc|pkgutil|mimetypes|zoneinfo|ctypes|signal|traceback|asyncio"
    r"|multiprocessing|ssl|select|site|fileinput|pwd|grp|tarfile|zipfile|tkinter|webbrowser|sqlite3|urllib\.request"
    r"|open|input|globals|eval|exec|__import__|breakpoint|(io|codecs|gzip)\.open|uuid\.(uuid[14]|getnode)"
    r"|datetime.*\.(now|utcnow|today)|numpy\.(random|load\w*|save\w*|genfromtxt|fromfile|memmap|_\w+))(\..*)?"
)
_HARMLESS = re.compile(
    r"(os\.(fspath|PathLike|sep|curdir|pardir|extsep|altsep|linesep|pathsep|name)|threading\.(R?Lock|Condition|Event)|socket\.(inet_\w+|AF_\w+|error|[hn]to[hn][ls])"
    r"|os\.path\.(join|basename|dirname|split|splitext|normpath|isabs|commonprefix|commonpath|sep)"
    r"|sys\.(maxsize|maxunicode|float_info|intern|version_info|byteorder|implementation)|inspect\.(cleandoc|is\w+))(\..*)?"
)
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
    if _OUTSIDE_WORLD.fullmatch(path) and not _HARMLESS.fullmatch(path):
        raise Unsuitable("depends_on_environment", path)


def require_pure(nodes: list[ast.AST], variables: set[str]) -> None:
    """`nodes` are all those of one statement, and `variables` the globals that it names."""
    imported = dict(_imports(nodes))
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)} if imported else set()
    for node in nodes:
        if isinstance(node, ast.Global):
            raise Unsuitable("mutates_globals", ", ".join(node.names))
        if (changed := changed_name(node)) in variables:
            raise Unsuitable("mutates_globals", str(changed))
        if imported and isinstance(node, ast.Name | ast.Attribute) and node not in inner:
            first, *attributes = _dotted(node)
            if first in imported:
                require_harmless(".".join([imported[first], *attributes]))


def require_no_files(program: str, test: str) -> None:
    """A path is a value like any other, until it is asked about the disk."""
    if "pathlib" in program + test and (found := _FILE_METHODS.search(program)):
        raise Unsuitable("depends_on_environment", f"pathlib.Path.{found[1]}")


def _dotted(node: ast.expr) -> list[str]:
    return [*_dotted(node.value), node.attr] if isinstance(node, ast.Attribute) else [getattr(node, "id", "")]


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    """Each imported name, with the dotted path that it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = "." * node.level + f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if not is_standard(parent + alias.name):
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
