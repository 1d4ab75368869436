"""The ways in which models' attention differs, and that attention over a whole sequence."""

import contextlib
import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

_QUERIES_AT_ONCE = 512  # where the scores or a mask must be stored


class AttentionForm(NamedTuple):
    """How one layer weighs its keys."""

    scale: float
    window: int | None = None  # a query sees only so many of the latest keys, its own included
    softcap: float | None = None  # tanh keeps the scores within this bound, as in Gemma 2
    sinks: Tensor | None = None  # [head]: the score of an extra key whose value is zero, as in gpt-oss
    dropout: float = 0.0  # of the weights, in training

    @property
    def is_plain_softmax(self) -> bool:
        return self.softcap is None and self.sinks is None

    def scores(self, products: Tensor) -> Tensor:
        if self.softcap is None:
            return products * self.scale
        return (products * (self.scale / self.softcap)).tanh() * self.softcap


def without_cudnn_attention() -> contextlib.AbstractContextManager[object]:
    """Use this where lengths vary: cuDNN, which torch prefers on an H100, builds a plan for each new length."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def causal_attention(query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
    """Attend from each token to those up to itself. All the tensors are [batch, head, token, feature].

    There may be queries for only the last tokens, as in the layers of Gemma 4 that share an earlier layer's keys.
    """
    length = key.shape[2]
    first_query = length - query.shape[2]
    window = min(form.window or length, length)
    if form.is_plain_softmax and window == length and first_query == 0:
        return scaled_dot_product_attention(
            query, key, value, dropout_p=form.dropout, is_causal=True, scale=form.scale, enable_gqa=True
        )

    positions = torch.arange(length, device=query.device)
    outputs = []
    for start, queries in zip(itertools.count(first_query, _QUERIES_AT_ONCE), query.split(_QUERIES_AT_ONCE, dim=2)):
        end = start + _QUERIES_AT_ONCE
        keys = slice(max(0, start - window), end)
        distances = positions[start:end, None] - positions[keys]
        mask = (distances >= 0) & (distances < window)
        outputs.append(masked_attention(queries, key[:, :, keys], value[:, :, keys], mask, form))
    return torch.cat(outputs, dim=2)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, form: AttentionForm) -> Tensor:
    """Attend wherever `mask`, which is [query, key], is true. The mask must already hold the form's window."""
    group = query.shape[1] // key.shape[1]
    if form.is_plain_softmax and query.is_cpu:
        return scaled_dot_product_attention(query, key, value, mask, form.dropout, scale=form.scale, enable_gqa=True)

    # A GPU's kernel for masks takes no grouped heads, so each query head gets a copy of its keys.
    key = key.repeat_interleave(group, dim=1)
    value = value.repeat_interleave(group, dim=1)
    if form.is_plain_softmax:
        return scaled_dot_product_attention(query, key, value, mask, form.dropout, scale=form.scale)

    scores = form.scores((query @ key.mT).float()).masked_fill(~mask, -torch.inf)
    logsumexp = scores.logsumexp(dim=-1, keepdim=True)
    if form.sinks is not None:
        logsumexp = logsumexp.logaddexp(form.sinks.view(-1, 1, 1))
    weights = (scores - logsumexp).exp().to(value.dtype)
    return torch.nn.functional.dropout(weights, form.dropout) @ value
