"""The fast decoder: a prompt's keys and values are held once, and branches of many prompts share one batch.

The model's own layers run unchanged; only attention is replaced, through transformers' attention interface.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from codexlab.models.kernels.attention import StepAttention, without_planning
from codexlab.models.kernels.graphs import Graphs
from codexlab.models.kernels.transfer import to_device
from codexlab.sampling import layout
from codexlab.sampling.cache import Cache
from codexlab.sampling.decoder import Branch, PlainDecoder, Prefix, last_logits_only

_NAME = "codexlab_shared_prefix"


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("this attention is more than a softmax over scaled products")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return options["attend"](module.layer_idx, query, key, value, scale, None), None


AttentionInterface.register(_NAME, _attention)


class SharedPrefixDecoder:
    """A step takes at most `rows` branches, and as many tensor operations for one prompt as for a thousand."""

    def __init__(self, model: Any, rows: int, cache: Cache) -> None:
        self._model = model
        self._device = model.device
        self._rows = rows
        self._cache = cache
        self._last_logits_only = last_logits_only(model)
        self._neo_layers = attention_layers(model)
        self._tiling = layout.TILINGS["cpu" if self._device.type == "cpu" else "gpu"]
        self._shapes = None if self._device.type == "cpu" else layout.FewShapes()  # on a CPU, padding takes time
        self._graphs = Graphs(self._device)
        self._captured_size = 0

    def prefill(self, ids: tuple[int, ...]) -> Prefix:
        slots = self._cache.allocate(len(ids))
        tokens, positions, written = to_device([ids, range(len(ids)), slots], self._device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Any:
            self._cache.write(layer, written, key[0], value[0])
            band = query.new_ones(len(ids), len(ids), dtype=torch.bool).tril().triu(1 - window) if window else None
            sdpa = torch.nn.functional.scaled_dot_product_attention
            return sdpa(query, key, value, band, is_causal=not window, scale=scale, enable_gqa=True).transpose(1, 2)

        with without_planning():
            prefix = Prefix(ids, self._forward(tokens[None], positions[None], attend).clone(), slots)
        self._cache.prefixes.add(prefix)
        return prefix

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], Tensor]:
        placed = self._cache.extend(branches, self._rows)
        arrays = layout.lay_out(placed, self._cache.table, self._tiling)
        shape = tuple(array.shape for array in arrays)
        if self._shapes:
            shape = self._shapes.holding(shape)
        if self._captured_size != self._cache.size:
            self._captured_size = self._cache.size
            self._graphs.clear()
        packed = to_device(layout.pack(arrays, shape), self._device)
        return placed, self._graphs.run(shape, functools.partial(self._step, shape), packed)[: len(placed)]

    def _step(self, shape: layout.Shape, packed: Tensor) -> Tensor:
        """Nothing here may depend on the host's state, since it is captured once for each shape."""
        (ids, positions, written), tilings = layout.unpack(packed, shape)
        attention = StepAttention(tilings, positions)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Any:
            key, value = (each[:, :, 0].transpose(0, 1) for each in (key, value))
            keys, values = self._cache.write(layer, written, key, value)
            query = query[:, :, 0].unflatten(1, (len(keys), -1)).transpose(0, 1)  # queries that share a key head
            result = attention(query, keys, values, scale, window)
            return result.transpose(0, 1).reshape(len(ids), 1, -1, result.shape[-1])

        return self._forward(ids[:, None], positions[:, None], attend)

    def _forward(self, ids: Tensor, positions: Tensor, attend: Any) -> Tensor:
        config = self._model.config.get_text_config()
        usual = config._attn_implementation
        config._attn_implementation = _NAME
        try:
            arguments = {"position_ids": positions, "use_cache": False, "attend": attend, **self._last_logits_only}
            with attending_by(attend, self._neo_layers):
                logits: Tensor = self._model(input_ids=ids, **arguments).logits
        finally:
            config._attn_implementation = usual
        return logits[:, -1]


def fits(model: Any, longest_sequence: int) -> bool:
    """Whether this decoder gives the model's own logits: its config is read, then the two are compared."""
    config = model.config.get_text_config()
    masked = ("sliding_window", "attention_chunk_size", "window_size")
    windows = [] if attention_layers(model) else [getattr(config, name, None) for name in masked]
    rotary = str(getattr(config, "rope_parameters", ""))
    # Both show only on sequences longer than the one compared below.
    if any(window and window < longest_sequence for window in windows) or "dynamic" in rotary or "longrope" in rotary:
        return False
    ids = (11, 42, 7, 23, 5)
    expected = PlainDecoder(model).prefill(ids).logits.float()
    try:
        cache = Cache(2, 2)
        decoder = SharedPrefixDecoder(model, 1, cache)
        branch = Branch(decoder.prefill(ids[:3]), ids[3:4])
        decoder.step([branch])
        _, logits = decoder.step([Branch(branch.prefix, ids[3:], branch.state)])
    except Exception:  # an architecture that does not fit can fail in any way
        return False
    tolerance = 1e-4 if model.dtype == torch.float32 else 5e-2
    every_layer_was_reached = len(cache.layers) == getattr(config, "num_hidden_layers", None)
    return every_layer_was_reached and bool((logits - expected).abs().max() <= tolerance * expected.abs().max())


def attention_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ == "GPTNeoSelfAttention"]


@contextlib.contextmanager
def attending_by(attend: Any, layers: Sequence[Any]) -> Iterator[None]:
    for layer in layers:
        layer._attn = functools.partial(_neo_attention, attend, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer._attn


def _neo_attention(
    attend: Any, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any
) -> Any:
    window = layer.config.window_size if layer.attention_type == "local" else None
    return attend(layer.layer_id, query, key, value, 1.0, window).transpose(1, 2), None
