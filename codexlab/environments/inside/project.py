"""Working in a built environment, whose files are read-only."""

import collections
import contextlib
import importlib
import io
import os
import sys
import types
from pathlib import PurePath

from .pytest_runs import run_pytest
from .workspace import use_only

_MOST_LINKS = 4000  # each takes about ten microseconds, in every run
_LINKED_WHOLE = ("__pycache__", "node_modules")


def enter_project(source: str, own_path: list[str], installed: list[str]) -> None:
    """Move into a writable image of the project's folder, and import only from there and from `installed`."""
    image = os.path.join(os.getcwd(), "project", os.path.basename(source))
    _link_tree(source, image)
    os.chdir(image)
    # A project that is itself a package is imported from the folder above it.
    image_path = [os.path.normpath(os.path.join(image, os.path.relpath(folder, source))) for folder in own_path]
    use_only(image_path, installed)
    _forget_shadowed_modules(image_path)


def import_own_module(module: str, path: str, pytest_options: list[str]) -> types.ModuleType:
    """Import a module of the project that was entered. If it needs what its tests set up first, that is done."""
    # Django reads its settings only when they are used, so an import that works shows nothing.
    if not any(option.startswith("--ds=") for option in pytest_options):
        with contextlib.suppress(Exception, SystemExit):
            return importlib.import_module(module)
        _forget_own_modules()  # they may have read variables that were not set yet

    # pytest loads the conftest.py of each folder that it is given, and those of that folder's tests.
    folders = [os.path.join(os.curdir, folder) for folder in reversed(PurePath(path).parents)]
    set_up = _OnlySetUp()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Exception):  # the import may work without it
        run_pytest(os.getcwd(), [*pytest_options, *folders], set_up)
    sys.path[:] = [*set_up.import_path, _import_root(module, path)]
    return importlib.import_module(module)


class _OnlySetUp:
    """A pytest plugin that collects no test, and keeps the import path, which pytest restores when it ends."""

    def __init__(self) -> None:
        self.import_path = list(sys.path)

    def pytest_collection(self) -> bool:
        self.import_path = list(sys.path)
        return True


def _import_root(module: str, path: str) -> str:
    """Return the folder from which the file has this module's name. A test file may itself add it to the path."""
    depth = module.count(".") + 1 + (os.path.basename(path) == "__init__.py")
    return os.path.abspath(os.path.join(path, *[os.pardir] * depth))


def _forget_own_modules() -> None:
    root = os.getcwd() + os.sep
    for name, module in list(sys.modules.items()):
        if isinstance(module, types.ModuleType) and str(vars(module).get("__file__")).startswith(root):
            del sys.modules[name]


def _link_tree(source: str, image: str) -> None:
    """Make the folders anew and link the files, since tests write beside themselves and a copy would be slow."""
    os.makedirs(image)
    pending = collections.deque([(source, image)])
    links = 0
    while pending:
        folder, folder_image = pending.popleft()
        for entry in os.scandir(folder):
            target = os.path.join(folder_image, entry.name)
            if entry.is_dir(follow_symlinks=False) and entry.name not in _LINKED_WHOLE and links < _MOST_LINKS:
                os.mkdir(target)
                pending.append((entry.path, target))
            else:
                os.symlink(entry.path, target)
                links += 1


def _forget_shadowed_modules(own_path: list[str]) -> None:
    """Let the project have its own `queue.py`, though the worker has already loaded the standard one."""
    own_names = set()
    for folder in filter(os.path.isdir, own_path):
        for entry in os.scandir(folder):
            if entry.name.endswith(".py") or os.path.exists(os.path.join(entry.path, "__init__.py")):
                own_names.add(entry.name.removesuffix(".py"))
    own_names -= {"__main__", *sys.builtin_module_names}
    for name in list(sys.modules):
        if name.partition(".")[0] in own_names:
            del sys.modules[name]
