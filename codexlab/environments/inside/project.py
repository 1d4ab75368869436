"""Working in a built environment, whose files are read-only."""

import collections
import os
import sys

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
