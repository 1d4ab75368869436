"""Attention over one row of sequences that stand end to end, for a CPU.

transformers would hide them from one another with a mask, whose cost is the square of the whole row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from codexlab.models.kernels.attention_form import AttentionForm, causal_attention


class PackedAttention:
    """An `Attend` that takes each sequence by itself."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = list(lengths)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
        queries, keys, values = (tensor.split(self._lengths, dim=2) for tensor in (query, key, value))
        outputs = []
        for sequence_query, sequence_key, sequence_value in zip(queries, keys, values, strict=True):
            outputs.append(causal_attention(sequence_query, sequence_key, sequence_value, form).transpose(1, 2))
        return torch.cat(outputs, dim=1)
