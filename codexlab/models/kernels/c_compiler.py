"""Compiles a kernel in C for this processor, which takes under a second."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any

from torch import Tensor

from codexlab.io.scratch import scratch_folder


@functools.cache
def compiled(name: str, **constants: int) -> ctypes.CDLL | None:
    """Return the library of this folder's `name`.c, or None if there is no C compiler with OpenMP."""
    source = Path(__file__).with_name(f"{name}.c")
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp", "-fPIC"]
    flags += [f"-D{constant}={value}" for constant, value in constants.items()]
    if platform.machine() == "x86_64":
        flags.append("-mprefer-vector-width=512")
    with scratch_folder() as scratch:
        run = functools.partial(subprocess.run, cwd=scratch, check=True, capture_output=True)
        try:
            run([*compiler, *flags, "-c", str(source), "-o", "kernel.o"])
            # Linked without those flags, it uses torch's own threads and leaves the process's rounding alone.
            run([*compiler, "-shared", "kernel.o", "-lm", "-o", "kernel.so"])
            return ctypes.CDLL(str(scratch / "kernel.so"))
        except (OSError, subprocess.CalledProcessError):
            return None


def call(function: Any, tensors: tuple[Tensor, ...], integers: tuple[int, ...], floats: tuple[float, ...] = ()) -> None:
    """Call a function that takes pointers to these tensors' memory, then values of int64_t, and then floats."""
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    function(*pointers, *map(ctypes.c_int64, integers), *map(ctypes.c_float, floats))
