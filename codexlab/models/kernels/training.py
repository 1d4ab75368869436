"""The kernels that a model trains with."""

import contextlib
import functools
import importlib.util
import os
import shutil
from collections.abc import Iterator
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from codexlab.distributed.devices import is_launched_with
from codexlab.models.kernels.attention import without_planning
from codexlab.models.kernels.matmul import allowing_tf32, linear_layer
from codexlab.models.kernels.patches import fuse_gelus, keep_freed_memory

_SECONDS_THAT_REPAY_COMPILING = 120
_MOST_COMPILED_SHAPES = 32


def repays_compiling(model: Any, device: torch.device, seconds_at_peak: float) -> bool:
    """For a run whose sequences have one length. Experts' shapes vary all the same, and DeepSpeed hooks every layer."""
    has_experts = any(name.endswith("experts") for name, _ in model.named_modules())
    is_plain = not (has_experts or is_launched_with("DEEPSPEED"))
    return is_plain and seconds_at_peak >= _SECONDS_THAT_REPAY_COMPILING and _has_triton(device)


def _has_triton(device: torch.device) -> bool:
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang")))
    is_installed = device.type == "cuda" and has_compiler and importlib.util.find_spec("triton") is not None
    return is_installed and torch.cuda.get_device_capability(device) >= (8, 0)


class Kernels:
    def __init__(self, model: Any, device: torch.device, *, gradient_checkpointing: bool, compile: bool) -> None:
        self.is_compiled = compile
        fuse_gelus(model)
        if device.type == "cpu":
            keep_freed_memory()
        if device.type == "cpu" and not (compile or is_launched_with("DEEPSPEED")):
            for layer in model.modules():
                if type(layer) in (torch.nn.Linear, Conv1D):
                    layer.forward = functools.partial(linear_layer, layer)
        if gradient_checkpointing:
            # transformers is renaming this method.
            (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
        if compile:
            # The blocks are alike, so that one is compiled and all share it.
            names = model._no_split_modules or ()
            blocks = [module for module in model.modules() if type(module).__name__ in names]
            for block in blocks or [model.base_model]:
                block.compile()

    @contextlib.contextmanager
    def learning(self, *, tf32: bool, has_one_length: bool, must_compile: bool) -> Iterator[None]:
        """For the forward and backward passes of a step."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(allowing_tf32(tf32))
            if self.is_compiled:
                static = {"automatic_dynamic_shapes": False, "recompile_limit": _MOST_COMPILED_SHAPES}
                stack.enter_context(torch._dynamo.config.patch(static | {"suppress_errors": not must_compile}))
            elif not has_one_length:
                stack.enter_context(without_planning())
            yield

    @contextlib.contextmanager
    def uncompiled(self) -> Iterator[None]:
        """For passes that are too few to repay compiling or planning, such as those over held-out data."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(without_planning())
            if self.is_compiled:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield
