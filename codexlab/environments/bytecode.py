"""Compiling an environment's Python files ahead, since the sandbox cannot store bytecode. This runs none of them.

The work is done by this file in a process of its own, so that a file that crashes the compiler costs only speed.
"""

import compileall
import contextlib
import hashlib
import importlib.util
import os
import py_compile
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_SECONDS = 900
# Over half of pandas is its own tests, which no project imports.
_NEVER_IMPORTED = ("tests", "__pycache__")


def compile_project(source: Path) -> None:
    """Each compiled file is checked against its source's content, so it stays valid in a copy of the project."""
    _in_subprocess("project", source)


def compile_packages(packages: Path, store: Path) -> None:
    """A file is compiled only once, into `store`. Every environment that has the file gets a hard link."""
    _in_subprocess("packages", packages, store)


def compile_in_place(paths: Iterable[Path]) -> None:
    """Compile installed packages as importing them would, if their installer has not, and if they can be written to."""
    _in_subprocess("installed", *paths)


def _in_subprocess(task: str, *paths: Path) -> None:
    command = [sys.executable, "-I", "-S", "-W", "ignore", __file__, task, *map(str, paths)]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)


def _python_files(root: str, skipped_folders: tuple[str, ...] = ()) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in skipped_folders]
        for name in names:
            path = os.path.join(folder, name)
            if name.endswith(".py") and not os.path.islink(path):
                yield path


def _compile_through_store(path: str, store: str) -> None:
    stored = os.path.join(store, hashlib.sha256(Path(path).read_bytes()).hexdigest())
    if not os.path.exists(stored):
        # Python puts in the file's real path when it imports it.
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(path, stored, dfile="<package>", doraise=True, invalidation_mode=unchecked)
    compiled = importlib.util.cache_from_source(path)
    os.makedirs(os.path.dirname(compiled), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(compiled)  # a wheel may hold one, to which other folders are linked
    try:
        os.link(stored, compiled)
    except OSError:
        shutil.copyfile(stored, compiled)


def _main(task: str, *paths: str) -> None:
    if task == "project":
        for path in _python_files(paths[0]):
            compileall.compile_file(path, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
    elif task == "packages":
        packages, store = paths
        for path in _python_files(packages, _NEVER_IMPORTED):
            with contextlib.suppress(OSError, py_compile.PyCompileError):
                _compile_through_store(path, store)
    else:
        for root in paths:
            for path in [root, *_python_files(root, _NEVER_IMPORTED)]:
                if not os.path.exists(importlib.util.cache_from_source(path)):
                    compileall.compile_file(path, quiet=2)


if __name__ == "__main__":
    _main(*sys.argv[1:])
