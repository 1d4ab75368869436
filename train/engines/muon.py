"""Muon (Jordan et al. 2024) for the matrices of a model's blocks. The other parameters stay with AdamW."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from codexlab.io.errors import require
from codexlab.models.kernels.training import transformer_blocks
from codexlab.train.config import OptimConfig


class _StayInFp32(TorchFunctionMode):
    """Makes `tensor.bfloat16()` return a copy in fp32."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.Tensor.bfloat16:
            return args[0].to(torch.float32, copy=True)
        return function(*args, **kwargs or {})


class _CpuMuon(torch.optim.Muon):
    """Orthogonalises each update in fp32. torch always uses bf16, which is very slow on a CPU that must emulate it."""

    def step(self, closure: Any = None) -> Any:
        with _StayInFp32():
            return super().step(closure)  # type: ignore[no-untyped-call]


def make_muon(model: Any, optim: OptimConfig) -> torch.optim.Optimizer:
    """Its updates are scaled to the size of AdamW's (Liu et al. 2025), so that one learning rate serves both."""
    matrices = []
    for block in transformer_blocks(model):
        matrices += [parameter for parameter in block.parameters() if parameter.requires_grad and parameter.dim() == 2]
    require(matrices, "Muon trains the matrices of a model's blocks, and this run has none. Leave out optim.optimizer.")
    muon = _CpuMuon if matrices[0].is_cpu else torch.optim.Muon
    return muon(matrices, weight_decay=optim.weight_decay, adjust_lr_fn="match_rms_adamw")
