"""What this process may compute on."""

import importlib.util
import os
import shutil
import warnings
from typing import TYPE_CHECKING

from codexlab.io.errors import CodexlabError, first_line

if TYPE_CHECKING:
    import torch


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cores_per_process() -> int:
    """Return this process's share of the cores, where a launcher has started several on this machine."""
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def host_memory_gib() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30


def is_launched_with(back_end: str) -> bool:
    """Return whether `accelerate launch` was told to use this back end, such as "CPU" or "DEEPSPEED"."""
    return os.environ.get(f"ACCELERATE_USE_{back_end}", "").lower() in ("true", "1", "yes", "on")


def usable_gpus() -> int:
    """Return the number of GPUs, or 0 if the CPU was asked for. Raise if torch can count GPUs but not start them."""
    import torch

    if is_launched_with("CPU"):
        return 0
    with warnings.catch_warnings(action="ignore"):  # the error below says the same
        count = torch.cuda.device_count()
        if not count or torch.cuda.is_available():
            return count

    # Start CUDA only to learn why it fails.
    cause = ""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = f" It says: {first_line(error)}"
    raise CodexlabError(
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use this machine's {count} GPU(s). "
        "Most often the NVIDIA driver is too old: update it, or install a torch built for the CUDA version that "
        f"nvidia-smi shows. To run on the CPU instead, set ACCELERATE_USE_CPU=true.{cause}"
    )


def has_triton(device: "torch.device") -> bool:
    """Return whether Triton's kernels can be built for this device, which takes a C compiler and an A100 or newer."""
    import torch

    compilers = (os.environ.get("CC", "cc"), "gcc", "clang")
    if device.type != "cuda" or not any(map(shutil.which, compilers)):
        return False
    return importlib.util.find_spec("triton") is not None and torch.cuda.get_device_capability(device) >= (8, 0)
