"""Whether a GPU's kernels can be compiled here."""

import functools
import importlib.util
import os
import shutil

import torch


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Triton builds its launchers with a C compiler, and its bf16 needs an A100 or newer."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang")))
    is_installed = device.type == "cuda" and has_compiler and importlib.util.find_spec("triton") is not None
    return is_installed and torch.cuda.get_device_capability(device) >= (8, 0)
