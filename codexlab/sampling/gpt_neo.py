"""GPT-Neo predates transformers' attention interface, so the fast decoder enters through its layers' own method."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch


def attention_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ == "GPTNeoSelfAttention"]


@contextlib.contextmanager
def attending_by(attend: Any, layers: Sequence[Any]) -> Iterator[None]:
    for layer in layers:
        layer._attn = functools.partial(_attention, attend, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer._attn


def _attention(attend: Any, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> Any:
    window = layer.config.window_size if layer.attention_type == "local" else None
    return attend(layer.layer_id, query, key, value, 1.0, window).transpose(1, 2), None
