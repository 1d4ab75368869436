"""The fast decoder: each prompt is in the KV cache once, and sequences of many prompts share one batch.

The model's own layers run unchanged; only attention is replaced, through transformers' attention interface.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from codexlab.models.kernels.attention import DecodeAttention, without_cudnn_attention
from codexlab.models.kernels.custom_attention import (
    Attend,
    CustomAttention,
    agrees_within_rounding,
    changes_with_length,
)
from codexlab.models.kernels.graphs import CudaGraphs
from codexlab.models.kernels.transfer import to_device
from codexlab.sampling import layout
from codexlab.sampling.decoder import Branch, PlainDecoder, Prefix, last_logits_only
from codexlab.sampling.kv_cache import KVCache

_PROBE_IDS = (11, 42, 7, 23, 5)


class SharedPrefixDecoder:
    """A step decodes at most `rows` branches, and takes as many tensor operations for one prompt as for a thousand."""

    def __init__(self, model: Any, rows: int, cache: KVCache) -> None:
        self._model = model
        self._device = model.device
        self._max_rows = rows
        self._cache = cache
        self._last_logits_only = last_logits_only(model)
        self._attention = CustomAttention(model)
        on_cpu = self._device.type == "cpu"
        self._tile_sizes = layout.TILE_SIZES["cpu" if on_cpu else "gpu"]
        self._buckets = None if on_cpu else layout.ShapeBuckets()  # on a CPU, padding only takes time
        self._graphs = CudaGraphs(self._device)
        self._cache_size_in_graphs = 0

    def prefill(self, ids: tuple[int, ...]) -> Prefix:
        slots = self._cache.allocate(len(ids))
        tokens, positions, new_slots = to_device([ids, range(len(ids)), slots], self._device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            self._cache.write(layer, new_slots, key[0], value[0])
            window_mask = None
            if window:
                window_mask = query.new_ones(len(ids), len(ids), dtype=torch.bool).tril().triu(1 - window)
            output = scaled_dot_product_attention(
                query, key, value, window_mask, is_causal=not window, scale=scale, enable_gqa=True
            )
            return output.transpose(1, 2)

        with without_cudnn_attention():
            logits = self._forward(tokens[None], positions[None], attend).clone()
        prefix = Prefix(ids, logits, slots)
        self._cache.prefixes.add(prefix)
        return prefix

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], Tensor]:
        batch = self._cache.append_slots(branches, self._max_rows)
        arrays = layout.build_step_arrays(batch, self._cache.block_table, self._tile_sizes)
        shape = tuple(array.shape for array in arrays)
        if self._buckets:
            shape = self._buckets.round_up(shape)
        # A cache that has grown has moved in memory, and the graphs still point to the old one.
        if self._cache_size_in_graphs != self._cache.size:
            self._cache_size_in_graphs = self._cache.size
            self._graphs.clear()
        packed = to_device(layout.pack(arrays, shape), self._device)
        padded_logits = self._graphs.run(shape, functools.partial(self._decode, shape), packed)
        return batch, padded_logits[: len(batch)]

    def _decode(self, shape: layout.StepShape, packed: Tensor) -> Tensor:
        """Return a step's logits. This is captured as a CUDA graph, so it must not depend on the host's state."""
        inputs = layout.unpack(packed, shape)
        attention = DecodeAttention([inputs.prompt_tiles, inputs.branch_tiles], inputs.positions)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            new_keys = key[:, :, 0].transpose(0, 1)
            new_values = value[:, :, 0].transpose(0, 1)
            keys, values = self._cache.write(layer, inputs.new_slots, new_keys, new_values)
            # Group the query heads by the key head that they share: [key head, row, group, feature].
            grouped_query = query[:, :, 0].unflatten(1, (len(keys), -1)).transpose(0, 1)
            output = attention(grouped_query, keys, values, scale, window)
            return output.transpose(0, 1).reshape(len(inputs.ids), 1, -1, output.shape[-1])

        return self._forward(inputs.ids[:, None], inputs.positions[:, None], attend)

    def _forward(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Run the model with `attend` in place of its attention, and return the last position's logits."""
        with self._attention.using(attend):
            logits: Tensor = self._model(
                input_ids=ids, position_ids=positions, use_cache=False, attend=attend, **self._last_logits_only
            ).logits
        return logits[:, -1]


def fits(model: Any, longest_sequence: int) -> bool:
    """Return whether this decoder gives the model's own logits, on sequences of up to this length."""
    return not changes_with_length(model, longest_sequence) and _matches_plain_decoder(model)


def _matches_plain_decoder(model: Any) -> bool:
    """Prefill three tokens and decode two more, and compare the logits with the model's own."""
    expected = PlainDecoder(model).prefill(_PROBE_IDS).logits.float()
    try:
        cache = KVCache(budget=2, max_new_tokens=2)
        decoder = SharedPrefixDecoder(model, 1, cache)
        prefix = decoder.prefill(_PROBE_IDS[:3])
        branch = Branch(prefix, _PROBE_IDS[3:4])
        decoder.step([branch])
        _, logits = decoder.step([Branch(prefix, _PROBE_IDS[3:], branch.state)])
    except Exception:  # an architecture that does not fit can fail in any way
        return False
    layers = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    if len(cache.layers) != layers:  # some layers never called our attention
        return False
    return agrees_within_rounding(model, logits, expected)
