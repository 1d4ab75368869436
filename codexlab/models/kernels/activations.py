"""GPT-2 and GPT-Neo spell out GELU's tanh approximation in several operations, each with a result to store."""

from typing import Any

import torch

_UNFUSED_GELUS = ("NewGELUActivation", "FastGELUActivation")


def fuse_gelus(model: Any) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ in _UNFUSED_GELUS:
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))
