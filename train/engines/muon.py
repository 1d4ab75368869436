"""Muon (Jordan et al. 2024) for the matrices of a model's blocks. The other parameters stay with AdamW."""

from typing import Any

import torch

from codexlab.models.kernels.training import transformer_blocks
from codexlab.train.config import OptimConfig


def make_muon(model: Any, optim: OptimConfig) -> torch.optim.Optimizer:
    """Its updates are scaled to the size of AdamW's (Liu et al. 2025), so that one learning rate serves both."""
    matrices = []
    for block in transformer_blocks(model):
        matrices += [parameter for parameter in block.parameters() if parameter.requires_grad and parameter.dim() == 2]
    return torch.optim.Muon(matrices, weight_decay=optim.weight_decay, adjust_lr_fn="match_rms_adamw")
