"""Paged attention for a CPU, as one kernel in C. torch's kernels take several passes, and copy the keys first."""

import ctypes

import torch
from torch import Tensor

from codexlab.models.kernels import c_compiler
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.tiles import Bands


def suits(query: Tensor, values: Tensor) -> bool:
    if not query.is_cpu or query.dtype != torch.float32 or values.dtype != torch.float32:
        return False
    return query.shape[3] == values.shape[2] and _library(query) is not None


def attend(
    bands: Bands,
    positions: Tensor,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    form: AttentionForm,
    outputs: Tensor,
    logsumexps: Tensor,
) -> None:
    """This is a `PagedKernel`."""
    library = _library(query)
    assert library
    heads, cache_size, _ = keys.shape
    c_compiler.call(
        library.paged_attention,
        (*bands, positions, query, keys, values, outputs, logsumexps),
        (len(query), heads, cache_size, bands.rows.shape[1], bands.slots.shape[1], form.window or 0),
        (form.scale, form.softcap or 0),
    )


def _library(query: Tensor) -> ctypes.CDLL | None:
    _, _, group, features = query.shape
    return c_compiler.compiled("c_attention", GROUP=group, FEATURES=features)
