"""A CPU's attention as one kernel in C. torch's kernels take several passes, and copy the keys first."""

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
    """For this processor, in under a second. None where there is no C compiler with OpenMP."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp", "-fPIC", f"-DGROUP={group}", f"-DFEATURES={features}"]
    flags += ["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []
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


def can_attend(query: Tensor, values: Tensor) -> bool:
    is_plain = query.is_cpu and query.dtype == values.dtype == torch.float32 and query.shape[3] == values.shape[2]
    return is_plain and compiled_kernel(*query.shape[2:]) is not None


class PagedAttention:
    """`slots` is [row, key], with 0 for those that a row does not see."""

    def __init__(self, slots: Tensor) -> None:
        is_seen = slots > 0
        self._slots = slots[is_seen]
        self._starts = torch.nn.functional.pad(is_seen.sum(dim=1).cumsum(0), (1, 0))
        self._longest = slots.shape[1]

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        queries = query.transpose(0, 1).contiguous()
        results = torch.empty_like(queries)
        arrays = (queries, keys.contiguous(), values.contiguous(), self._slots, self._starts, results)
        sizes = (len(queries), *keys.shape[:2], self._longest)
        compiled_kernel(*query.shape[2:])(*map(Tensor.data_ptr, arrays), *sizes, scale)
        return results.transpose(0, 1)
