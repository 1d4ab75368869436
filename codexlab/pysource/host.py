"""Texts that tell of the machine, which must never reach a dataset."""

import os
import sys
from pathlib import PurePosixPath

_marks: set[str] = set()
_folders: set[str] = set()


def learn_host(*paths: str) -> None:
    """Python's own folders and codexlab's, the working folder, these paths, and the kernel's build."""
    for path in map(PurePosixPath, [*paths, __file__, *sys.path, sys.prefix, sys.base_prefix, os.getcwd()]):
        if path.is_absolute() and len(path.parts) > 1:
            _marks.add(str(PurePosixPath(*path.parts[:3])) if len(path.parts) > 2 else f"{path}/")
            _folders.add(f"/{path.parts[1]}")
    _marks.update(mark for mark in os.uname()[2:4] if len(mark) > 8)


def tells_of_host(text: str) -> bool:
    return text in _folders or any(mark in text for mark in _marks)
