"""Runs code as `python program.py` would."""

import contextlib
import os
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

from .assignment import Assignment

PROGRAM_FILE = "<program>"
_ON_DISK = "program.py"


def run_script(assignment: Assignment) -> None:
    code = assignment.request["code"]
    seed_generators(assignment.request["seed"])
    with as_main_program():
        exec(compile(code, PROGRAM_FILE, "exec", dont_inherit=True), program_module("__main__", code))


def seed_generators(seed: int) -> None:
    """Seed `random`, and the generators of NumPy and torch if they are loaded."""
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)


def new_module(name: str) -> dict[str, Any]:
    """Create an empty module, and return its globals."""
    # Registered, so that the program's own classes can be pickled.
    sys.modules[name] = types.ModuleType(name)
    return vars(sys.modules[name])


def program_module(name: str, code: str) -> dict[str, Any]:
    """Create the module that `code` will run in, and return its globals."""
    namespace = new_module(name)
    namespace["__file__"] = os.path.abspath(_ON_DISK)
    if "__file__" in code:  # only then, since a folder that is written to must be made anew for the next job
        with open(_ON_DISK, "w", encoding="utf-8", errors="replace") as file:
            file.write(code)
    return namespace


@contextlib.contextmanager
def as_main_program() -> Iterator[None]:
    """Run a block as Python runs a main program.

    The block has real streams and may exit with status 0. Its threads and exit handlers finish before this returns.
    """
    # The worker's own streams were opened on pipes; these suit the files that have replaced them.
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    streams = [sys.stdout, sys.__stdout__]
    try:
        yield
    except SystemExit as exit_request:
        if exit_request.code not in (None, 0):
            raise
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    if "atexit" in sys.modules:
        sys.modules["atexit"]._run_exitfuncs()
    for stream in [sys.stdout, *streams]:
        if stream and not getattr(stream, "closed", False):
            stream.flush()
