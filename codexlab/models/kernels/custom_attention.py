"""Runs a model's own layers with another function in place of their attention, through transformers' interface."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

# Takes a layer's index, its query, key and value as [batch, head, token, feature], the scale and the sliding window.
# Returns [batch, token, head, feature].
Attend = Callable[[int, Tensor, Tensor, Tensor, float, int | None], Tensor]
_IMPLEMENTATION = "codexlab_custom"


class CustomAttention:
    """Replaces the attention of one model."""

    def __init__(self, model: Any) -> None:
        self._config = model.config.get_text_config()
        self._own_implementation = self._config._attn_implementation
        self._gpt_neo_layers = _gpt_neo_attention_layers(model)

    def install(self, attend: Attend) -> None:
        """Use `attend` until `remove` is called. The model must also be given it, as the keyword `attend`."""
        self._config._attn_implementation = _IMPLEMENTATION
        # GPT-Neo predates transformers' attention interface, so its layers' own attention method is replaced.
        for layer in self._gpt_neo_layers:
            layer._attn = functools.partial(_gpt_neo_attention, attend, layer)

    def remove(self) -> None:
        self._config._attn_implementation = self._own_implementation
        for layer in self._gpt_neo_layers:
            vars(layer).pop("_attn", None)

    @contextlib.contextmanager
    def using(self, attend: Attend) -> Iterator[None]:
        self.install(attend)
        try:
            yield
        finally:
            self.remove()


def changes_with_length(model: Any, longest_sequence: int) -> bool:
    """Look in the config for sliding windows and dynamic RoPE scaling, which a short probe would not show."""
    config = model.config.get_text_config()
    if not _gpt_neo_attention_layers(model):  # GPT-Neo's windows are supported
        for name in ("sliding_window", "attention_chunk_size", "window_size"):
            window = getattr(config, name, None)
            if window and window < longest_sequence:
                return True
    rope = str(getattr(config, "rope_parameters", ""))
    return "dynamic" in rope or "longrope" in rope


def agrees_within_rounding(model: Any, logits: Tensor, own_logits: Tensor) -> bool:
    """Return whether the logits that another attention gave are the model's own, as far as its precision can tell."""
    uses_tf32 = logits.is_cuda and torch.backends.cuda.matmul.allow_tf32
    tolerance = 1e-4 if model.dtype == torch.float32 and not uses_tf32 else 5e-2
    return bool((logits - own_logits).abs().max() <= tolerance * own_logits.abs().max())


def _attention_hook(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer, and passes on the `attend` that the model was called with."""
    for name in ("softcap", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise NotImplementedError("this attention is more than a softmax over scaled products")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return options["attend"](module.layer_idx, query, key, value, scale, None), None


AttentionInterface.register(_IMPLEMENTATION, _attention_hook)


def _gpt_neo_attention_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ == "GPTNeoSelfAttention"]


def _gpt_neo_attention(attend: Attend, layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Any:
    window = layer.config.window_size if layer.attention_type == "local" else None
    return attend(layer.layer_id, query, key, value, 1.0, window).transpose(1, 2), None
