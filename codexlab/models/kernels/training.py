"""The kernels that a model trains with."""

import functools
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from codexlab.distributed.accelerator import is_launched_with
from codexlab.models.kernels.activations import fuse_gelus
from codexlab.models.kernels.allocator import keep_freed_memory
from codexlab.models.kernels.matmul import linear_layer


def speed_up(model: Any, device: torch.device, *, gradient_checkpointing: bool, compile: bool) -> None:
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
        for block in [module for module in model.modules() if type(module).__name__ in names] or [model.base_model]:
            block.compile()
