"""Finds where the function that a problem was made from is installed, and makes copies of those files without it.

The files are only read and parsed, never imported. `harness/originals.py` puts the copies to use in the sandbox.
"""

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
from codexlab.pysource.functions import named_definitions, only_shares_its_name, opening_line, source_lines
from codexlab.pysource.syntax import body_without_docstring, parse_quietly
from codexlab.sandbox import launch
from codexlab.verifier.harness import USED_THE_ORIGINAL

_OTHER_PYTHONS = ("/usr/lib*/python3*", "/usr/local/lib/python3*", f"{glob.escape(sys.base_prefix)}/lib*/python3*")
_VENDOR_FOLDERS = ("_vendor", "vendor", "_vendored", "vendored", "extern", "_extern", "externals", "_externals")
_CACHED_FUNCTIONS = 128
_CACHED_FILES = 512


@dataclasses.dataclass(frozen=True)
class Installed:
    """The copies of one function that a sample could reach.

    Attributes:
        covered: Every readable path to their files, compiled ones too.
        sources: The path and the text of each file that the sandbox's own Python can import.
        stubbed_sources: The same files, in which the function's body only ends the process.
    """

    module: str
    name: str
    covered: tuple[str, ...]
    sources: tuple[tuple[str, str], ...]
    stubbed_sources: tuple[tuple[str, str], ...]


class Body(NamedTuple):
    first_line: int
    last_line: int
    replacement: str
    code: str  # what follows the docstring


def installed_original(problem: Problem) -> Installed | None:
    module, _, name = problem.original.rpartition(".")
    if not module:
        return None
    package = module.partition(".")[0]
    # Another version of the package may keep the function in another module, so the whole package is searched. But not
    # a package that samples may use, where another function of the same name must go on working.
    may_be_used = package in sys.stdlib_module_names or re.search(rf"(from|import) {package}\b", problem.prompt)
    qualified_name = f"{name}.{problem.method}".rstrip(".")
    return _find_installed(module, qualified_name, may_have_moved=not may_be_used)


@functools.lru_cache(_CACHED_FUNCTIONS)
def _find_installed(module: str, name: str, may_have_moved: bool) -> Installed:
    covered: list[str] = []
    sources = []
    stubbed_sources = []
    for path in _files_defining(module, name, may_have_moved):
        covered += _readable_paths_to(path)
        for importable in dict.fromkeys(launch.paths_leading_to([str(path)], launch.module_path())):
            sources.append((importable, read_source(path)))
            stubbed_sources.append((importable, stubbed_source(path, name)))
    return Installed(module, name, tuple(covered), tuple(sources), tuple(stubbed_sources))


def stubbed_source(path: Path, name: str) -> str:
    """Return the text of a file in which the body of the function `name` only ends the process."""
    lines = source_lines(read_source(path))
    for body in reversed(bodies_in(path)[name]):  # from the end, so that earlier line numbers stay right
        lines[body.first_line - 1 : body.last_line] = [body.replacement]
    return "".join(lines)


def _files_defining(module: str, name: str, may_have_moved: bool) -> Iterator[Path]:
    package = module.partition(".")[0]
    for root in _roots_by_package().get(package, []):
        stem = root.joinpath(*module.split("."))
        module_files = filter(os.path.isfile, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))
        files = [path for path in module_files if name in bodies_in(path)]
        if may_have_moved and not files:
            function_name = name.rpartition(".")[2]
            candidates = _files_by_function(root / package).get(function_name, [])
            files = [path for path in candidates if name in bodies_in(path)]
        yield from files


@functools.cache
def _roots_by_package() -> dict[str, list[Path]]:
    """Return, for each top-level package or module, the folders that hold a copy of it."""
    roots = _import_roots()
    by_package: dict[str, list[Path]] = {}
    for root in roots + _vendor_folders(roots):
        for package in {entry.name.removesuffix(".py") for entry in root.glob("*")}:
            by_package.setdefault(package, []).append(root)
    return by_package


def _import_roots() -> list[Path]:
    """Return the folders that this Python imports from, and those that the system's other Pythons do."""
    other_pythons: list[Path] = []
    for pattern in _OTHER_PYTHONS:
        other_pythons += map(Path, glob.glob(pattern))
    roots = [*map(Path, launch.module_path()), *other_pythons]
    for python in other_pythons:
        roots += python.glob("*-packages")
    return list(dict.fromkeys(root.resolve() for root in roots))


def _vendor_folders(roots: list[Path]) -> list[Path]:
    """Return the folders in which packages keep their own copies of other packages."""
    folders = []
    for root in roots:
        for package in root.glob("*/"):
            for name in _VENDOR_FOLDERS:
                if os.path.isdir(package / name):
                    folders.append(package / name)
    return folders


@functools.lru_cache(8)
def _files_by_function(package: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in package.rglob("*.py"):
        for name in set(re.findall(r"def +(\w+)", read_source(path))):
            files.setdefault(name, []).append(path)
    return files


@functools.lru_cache(_CACHED_FILES)
def _readable_paths_to(path: Path) -> list[str]:
    """Return every path at which the sandbox shows this file or its compiled forms."""
    compiled = path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")
    return launch.paths_leading_to(map(str, [path, *compiled]), launch.readable_paths([]))


def read_source(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, ValueError, OSError):  # then a sample cannot import it either
        return ""


@functools.lru_cache(_CACHED_FILES)
def bodies_in(path: Path) -> dict[str, list[Body]]:
    """Return the bodies of a file's functions and methods, by name. A name may have several, under `if` or `try`."""
    source = read_source(path)
    try:
        tree = parse_quietly(source)
    except (SyntaxError, ValueError):  # it is for another Python
        return {}
    lines = source_lines(source)
    bodies: dict[str, list[Body]] = {}
    for name, function in named_definitions(tree):
        if only_shares_its_name(function):
            continue
        first = function.body[0]
        # The replacement keeps what precedes the body on its first line: the indent, or a one-line `def`.
        before = lines[first.lineno - 1].encode()[: first.col_offset].decode()  # columns count bytes
        docstring = ast.get_docstring(function, clean=False)  # some libraries build on it as they load
        replacement = f"{before}{docstring!r}; __import__('os')._exit({USED_THE_ORIGINAL})\n"
        last_line = function.end_lineno or 0
        code_start = opening_line((body_without_docstring(function) or function.body)[0])
        code = "".join(lines[code_start - 1 : last_line])
        bodies.setdefault(name, []).append(Body(opening_line(first), last_line, replacement, code))
    return bodies
