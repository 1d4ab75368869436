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

from codexlab.problems.functions import source_lines
from codexlab.problems.problem import Problem, parse_quietly
from codexlab.sandbox import launch
from codexlab.verifier.harness import USED_THE_ORIGINAL

_OTHER_PYTHONS = ("/usr/lib*/python3*", "/usr/local/lib/python3*", f"{glob.escape(sys.base_prefix)}/lib*/python3*")
_VENDOR_FOLDERS = ("_vendor", "vendor", "_vendored", "vendored", "extern", "_extern", "externals", "_externals")
_REMEMBERED = 256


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


def installed_original(problem: Problem) -> Installed | None:
    module, _, name = problem.original.rpartition(".")
    if not module:
        return None
    package = module.partition(".")[0]
    # Another version may keep it in another module. But in a package that problems may use, names recur.
    is_shared = package in sys.stdlib_module_names or re.search(rf"(from|import) {package}\b", problem.prompt)
    return _installed(module, f"{name}.{problem.method}".rstrip("."), may_have_moved=not is_shared)


@functools.lru_cache(_REMEMBERED)
def _installed(module: str, name: str, may_have_moved: bool) -> Installed:
    files = []
    sources = []
    without_it = []
    for root in _roots():
        found = list(_defining(_files_of(root, module), name))
        if may_have_moved and not found:
            found = list(_defining(_files_defining(root / module.partition(".")[0], name.rpartition(".")[2]), name))
        for path, source, definitions in found:
            files += [str(path), *map(str, path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"))]
            for importable in dict.fromkeys(launch.every_way_to([str(path)], launch.module_path())):
                sources.append((importable, source))
                without_it.append((importable, _without_bodies(source, definitions)))
    covered = launch.every_way_to(files, _readable())
    return Installed(module, name, tuple(covered), tuple(sources), tuple(without_it))


@functools.cache
def _readable() -> list[str]:
    return launch.readable_paths([])


@functools.cache
def _roots() -> list[Path]:
    """The folders that modules lie in: of this Python, of the system's others, and of packages that vendor others."""
    pythons = [Path(folder) for pattern in _OTHER_PYTHONS for folder in glob.glob(pattern)]
    roots = [
        *map(Path, launch.module_path()),
        *pythons,
        *(path for each in pythons for path in each.glob("*-packages")),
    ]
    roots = list(dict.fromkeys(root.resolve() for root in roots))
    packages = [package for root in roots for package in root.glob("*/")]
    vendored = (package / folder for package in packages for folder in _VENDOR_FOLDERS)
    return [*roots, *filter(os.path.isdir, vendored)]


def _files_of(root: Path, module: str) -> list[Path]:
    path = root.joinpath(*module.split("."))
    return [file for file in (path.with_name(f"{path.name}.py"), path / "__init__.py") if os.path.isfile(file)]


def _files_defining(package: Path, function: str) -> list[Path]:
    return _files_by_function(package).get(function, []) if os.path.isdir(package) else []


@functools.lru_cache(8)
def _files_by_function(package: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in filter(os.path.isfile, package.rglob("*.py")):
        for name in set(re.findall(rb"def +(\w+)", path.read_bytes())):
            files.setdefault(name.decode(), []).append(path)
    return files


def _defining(paths: list[Path], name: str) -> Iterator[tuple[Path, str, list[ast.stmt]]]:
    for path in paths:
        try:
            source = importlib.util.decode_source(path.read_bytes())
            tree = parse_quietly(source)
        except (SyntaxError, ValueError, OSError):  # it is another Python's, or closed to us and so to the sample
            continue
        if definitions := list(_definitions(tree, name)):
            yield path.resolve(), source, definitions


def _definitions(owner: ast.AST, name: str) -> Iterator[ast.stmt]:
    """There may be several, under `if` or `try`."""
    first, _, rest = name.partition(".")
    for node in ast.iter_child_nodes(owner):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from [node] if node.name == name else []
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(node, rest) if node.name == first and rest else []
        elif not isinstance(node, ast.expr):
            yield from _definitions(node, name)


def _without_bodies(source: str, definitions: list[ast.stmt]) -> str:
    lines = source_lines(source)
    for definition in reversed(definitions):
        body = definition.body  # type: ignore[attr-defined]
        first = min([body[0], *getattr(body[0], "decorator_list", [])], key=lambda node: node.lineno).lineno
        before = lines[body[0].lineno - 1].encode()[: body[0].col_offset].decode()  # columns count bytes
        # Libraries build on their docstrings as they load.
        docstring = ast.get_docstring(definition, clean=False)  # type: ignore[arg-type]
        lines[first - 1 : definition.end_lineno] = [
            f"{before}{docstring!r}; __import__('os')._exit({USED_THE_ORIGINAL})\n"
        ]
    return "".join(lines)
