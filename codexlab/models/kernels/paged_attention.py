"""Paged attention for a CPU, as one kernel in C. torch's kernels take several passes, and copy the keys first."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from codexlab.io.scratch import scratch_folder

_SOURCE = Path(__file__).with_suffix(".c")


@functools.cache
def compiled_kernel(group: int, features: int) -> Any:
    """Compile the kernel for this processor, in under a second. Return None if there is no C compiler with OpenMP."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp", "-fPIC", f"-DGROUP={group}", f"-DFEATURES={features}"]
    if platform.machine() == "x86_64":
        flags.append("-mprefer-vector-width=512")
    with scratch_folder() as scratch:
        run = functools.partial(subprocess.run, cwd=scratch, check=True, capture_output=True)
        try:
            run([*compiler, *flags, "-c", str(_SOURCE), "-o", "kernel.o"])
            # Linked without those flags, it uses torch's own threads and leaves the process's rounding alone.
            run([*compiler, "-shared", "kernel.o", "-lm", "-o", "kernel.so"])
            kernel = ctypes.CDLL(str(scratch / "kernel.so")).paged_attention
        except (OSError, subprocess.CalledProcessError):
            return None
    kernel.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int64] * 4 + [ctypes.c_float]
    kernel.restype = None
    return kernel


def has_paged_kernel(query: Tensor, values: Tensor) -> bool:
    if not query.is_cpu or query.dtype != torch.float32 or values.dtype != torch.float32:
        return False
    _, _, group, features = query.shape
    return features == values.shape[2] and compiled_kernel(group, features) is not None


class PagedAttention:
    """Calls the kernel. `slots` is [row, key], with 0 for the keys that a row does not see."""

    def __init__(self, slots: Tensor) -> None:
        is_visible = slots > 0
        self._slots = slots[is_visible]  # all rows' slots, end to end
        self._row_starts = torch.nn.functional.pad(is_visible.sum(dim=1).cumsum(0), (1, 0))
        self._max_keys = slots.shape[1]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        queries = query.transpose(0, 1).contiguous()
        rows, _, group, features = queries.shape
        heads, cache_size, _ = keys.shape
        outputs = torch.empty_like(queries)
        arrays = (queries, keys.contiguous(), values.contiguous(), self._slots, self._row_starts, outputs)
        kernel = compiled_kernel(group, features)
        kernel(*map(Tensor.data_ptr, arrays), rows, heads, cache_size, self._max_keys, scale)
        return outputs.transpose(0, 1)
