"""Where the function that a problem was made from is installed, and those files without it. Nothing is imported."""

import ast
import dataclasses
import functools
import glob
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from codexlab.problems.problem import Problem
from codexlab.pysource.functions import opening_line, source_lines
from codexlab.pysource.syntax import parse_quietly
from codexlab.sandbox import launch
from codexlab.verifier.harness import USED_THE_ORIGINAL

_OTHER_PYTHONS = ("/usr/lib*/python3*", "/usr/local/lib/python3*", f"{glob.escape(sys.base_prefix)}/lib*/python3*")
_VENDOR_FOLDERS = ("_vendor", "vendor", "_vendored", "vendored", "extern", "_extern", "externals", "_externals")
_REMEMBERED_FUNCTIONS = 128
_REMEMBERED_FILES = 512


@dataclasses.dataclass(frozen=True)
class Installed:
    """The copies of one function that a sample could reach.

    Attributes:
        covered: Every readable path to their files, compiled ones too.
        sources: The path and the text of each file that the sandbox's own Python can import.
        without_it: The same, with a body that only ends the process.
    """

    module: str
    name: str
    covered: tuple[str, ...]
    sources: tuple[tuple[str, str], ...]
    without_it: tuple[tuple[str, str], ...]


class _Body(NamedTuple):
    first_line: int
    last_line: int
    replacement: str


def installed_original(problem: Problem) -> Installed | None:
    module, _, name = problem.original.rpartition(".")
    if not module:
        return None
    package = module.partition(".")[0]
    # Another version may keep it in another module. But in a package that problems may use, names recur.
    is_shared = package in sys.stdlib_module_names or re.search(rf"(from|import) {package}\b", problem.prompt)
    return _installed(module, f"{name}.{problem.method}".rstrip("."), may_have_moved=not is_shared)


@functools.lru_cache(_REMEMBERED_FUNCTIONS)
def _installed(module: str, name: str, may_have_moved: bool) -> Installed:
    covered: list[str] = []
    sources = []
    without_it = []
    for path in _files_holding(module, name, may_have_moved):
        covered += _ways_to(path)
        for importable in dict.fromkeys(launch.paths_leading_to([str(path)], launch.module_path())):
            source = _read(path)
            lines = source_lines(source)
            for body in reversed(_bodies_in(path)[name]):
                lines[body.first_line - 1 : body.last_line] = [body.replacement]
            sources.append((importable, source))
            without_it.append((importable, "".join(lines)))
    return Installed(module, name, tuple(covered), tuple(sources), tuple(without_it))


def _files_holding(module: str, name: str, may_have_moved: bool) -> Iterator[Path]:
    package = module.partition(".")[0]
    for root in _roots_by_package().get(package, []):
        stem = root.joinpath(*module.split("."))
        usual = filter(os.path.isfile, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))
        found = [path for path in usual if name in _bodies_in(path)]
        if may_have_moved and not found:
            candidates = _files_by_function(root / package).get(name.rpartition(".")[2], [])
            found = [path for path in candidates if name in _bodies_in(path)]
        yield from found


@functools.cache
def _roots_by_package() -> dict[str, list[Path]]:
    """The folders that each lies in: of this Python, of the system's others, and of packages that vendor it."""
    pythons = [Path(folder) for pattern in _OTHER_PYTHONS for folder in glob.glob(pattern)]
    site_packages = [folder for python in pythons for folder in python.glob("*-packages")]
    roots = list(dict.fromkeys(root.resolve() for root in [*map(Path, launch.module_path()), *pythons, *site_packages]))
    vendored = [package / folder for root in roots for package in root.glob("*/") for folder in _VENDOR_FOLDERS]
    by_package: dict[str, list[Path]] = {}
    for root in [*roots, *filter(os.path.isdir, vendored)]:
        for package in {entry.name.removesuffix(".py") for entry in root.glob("*")}:
            by_package.setdefault(package, []).append(root)
    return by_package


@functools.lru_cache(8)
def _files_by_function(package: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in package.rglob("*.py"):
        for name in set(re.findall(r"def +(\w+)", _read(path))):
            files.setdefault(name, []).append(path)
    return files


@functools.lru_cache(_REMEMBERED_FILES)
def _ways_to(path: Path) -> list[str]:
    compiled = path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")
    return launch.paths_leading_to(map(str, [path, *compiled]), launch.readable_paths([]))


def _read(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, ValueError, OSError):  # then a sample cannot import it either
        return ""


@functools.lru_cache(_REMEMBERED_FILES)
def _bodies_in(path: Path) -> dict[str, list[_Body]]:
    """By the name of each function or method. It may have several, under `if` or `try`."""
    source = _read(path)
    try:
        tree = parse_quietly(source)
    except (SyntaxError, ValueError):  # it is for another Python
        return {}
    lines = source_lines(source)
    bodies: dict[str, list[_Body]] = {}
    for name, function in _functions_in(tree):
        first = function.body[0]
        before = lines[first.lineno - 1].encode()[: first.col_offset].decode()  # columns count bytes
        docstring = ast.get_docstring(function, clean=False)  # some libraries build on it as they load
        replacement = f"{before}{docstring!r}; __import__('os')._exit({USED_THE_ORIGINAL})\n"
        bodies.setdefault(name, []).append(_Body(opening_line(first), function.end_lineno or 0, replacement))
    return bodies


def _functions_in(owner: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for node in ast.iter_child_nodes(owner):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions_in(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions_in(node, prefix)
