"""Logits in fp32 from a bf16 model. bf16 keeps 8 bits, so it rounds large logits by more than they differ."""

import functools
from typing import Any

import torch

from codexlab.models.kernels.matmul import aligned, product_in_fp32


def unround_logits(model: Any) -> None:
    """The model can no longer be trained or moved."""
    head = model.get_output_embeddings()
    is_plain = type(head) is torch.nn.Linear
    if is_plain and head.weight.dtype != torch.float32:
        weight = head.weight.detach()
        matrix = aligned(weight, torch.float32 if weight.is_cpu else weight.dtype)
        head.forward = functools.partial(_logits, matrix, len(weight), head.bias)


def _logits(matrix: torch.Tensor, vocabulary: int, bias: torch.Tensor | None, hidden: torch.Tensor) -> torch.Tensor:
    logits = product_in_fp32(hidden.flatten(0, -2), matrix.T).view(*hidden.shape[:-1], -1)[..., :vocabulary]
    return logits if bias is None else logits + bias
