"""The fast decoder: each prompt is in the KV cache once, and sequences of many prompts share one batch.

The model's own layers run unchanged; only attention is replaced, through transformers' attention interface.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from codexlab.models.kernels.attention import DecodeAttention
from codexlab.models.kernels.attention_form import AttentionForm, causal_attention, without_cudnn_attention
from codexlab.models.kernels.custom_attention import Attend, CustomAttention
from codexlab.models.kernels.graphs import CudaGraphs
from codexlab.models.kernels.transfer import to_device
from codexlab.sampling import layout
from codexlab.sampling.decoder import Branch, Decoder, PlannedStep, Prefix, last_logits_only
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.prompt_packs import Ids, in_groups, pack_prompts


class SharedPrefixDecoder(Decoder):
    """A step decodes at most `rows` branches, and takes as many tensor operations for one prompt as for a thousand."""

    def __init__(
        self, model: Any, rows: int, cache: KVCache, uses_triton: bool = False, packs_prompts: bool = False
    ) -> None:
        self._model = model
        self._packs_prompts = packs_prompts
        self._uses_triton = uses_triton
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

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
            self._cache.write(layer, new_slots, key[0], value[0])
            return causal_attention(query, key, value, form).transpose(1, 2)

        with without_cudnn_attention():
            logits = self._last_logits(tokens[None], positions[None], attend).clone()
        prefix = Prefix(ids, logits, slots)
        self._cache.prefixes.add(prefix)
        return prefix

    def prefill_all(self, prompts: Iterable[Ids]) -> Iterator[Prefix]:
        if not self._packs_prompts:
            yield from super().prefill_all(prompts)
            return
        for group in in_groups(prompts):
            yield from self._prefill_pack(group) if len(group) > 1 else map(self.prefill, group)

    def _prefill_pack(self, prompts: Sequence[Ids]) -> list[Prefix]:
        pack = pack_prompts(prompts)
        slots = self._cache.allocate(len(pack.ids))
        by_place = [pack.ids, pack.positions, pack.first_prompts, slots]
        tokens, positions, first_prompts, new_slots = to_device(by_place, self._device)
        places = to_device(pack.places, self._device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
            self._cache.write(layer, new_slots, key[0], value[0])
            # For attention alone, each prompt has a row of its own. No token looks ahead to the row's padding.
            queries, keys, values = (part[0].transpose(0, 1)[places].transpose(1, 2) for part in (query, key, value))
            return causal_attention(queries, keys, values, form)[first_prompts, :, positions][None]

        last_places = to_device(pack.last_places, self._device)
        with without_cudnn_attention():
            (all_logits,) = self._forward(tokens[None], positions[None], attend, logits_to_keep=last_places)
        prefixes = []
        for ids, own_places, logits in zip(prompts, pack.places, all_logits.split(1), strict=True):
            prefixes.append(Prefix(ids, logits.clone(), slots[own_places[: len(ids)]]))
        self._cache.prefixes.update(prefixes)
        return prefixes

    def plan(self, branches: Sequence[Branch], most: int, in_flight: Sequence[Branch] = ()) -> PlannedStep:
        batch = self._cache.append_slots(branches, min(most, self._max_rows), in_flight)
        if not batch:
            return PlannedStep([], functools.partial(torch.empty, 0))
        arrays = layout.build_step_arrays(batch, self._cache.block_table, self._tile_sizes)
        shape = tuple(array.shape for array in arrays)
        if self._buckets:
            shape = self._buckets.round_up(shape)
        packed = to_device(layout.pack(arrays, shape), self._device)
        return PlannedStep(batch, lambda: self._run(shape, packed)[: len(batch)])

    def _run(self, shape: layout.StepShape, packed: Tensor) -> Tensor:
        # A cache that has grown has moved in memory, and the graphs still point to the old one.
        if self._cache_size_in_graphs != self._cache.size:
            self._cache_size_in_graphs = self._cache.size
            self._graphs.clear()
        return self._graphs.run(shape, functools.partial(self._decode, shape), packed)

    def _decode(self, shape: layout.StepShape, packed: Tensor) -> Tensor:
        """Return a step's logits. This is captured as a CUDA graph, so it must not depend on the host's state."""
        inputs = layout.unpack(packed, shape)
        attention = DecodeAttention([inputs.prompt_tiles, inputs.branch_tiles], inputs.positions, self._uses_triton)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
            new_keys = key[:, :, 0].transpose(0, 1)
            new_values = value[:, :, 0].transpose(0, 1)
            keys, values = self._cache.write(layer, inputs.new_slots, new_keys, new_values)
            # Group the query heads by the key head that they share: [row, key head, group, feature].
            grouped_query = query[:, :, 0].unflatten(1, (len(keys), -1))
            output = attention(grouped_query, keys, values, form)
            return output.reshape(len(inputs.ids), 1, -1, output.shape[-1])

        return self._last_logits(inputs.ids[:, None], inputs.positions[:, None], attend)

    def _last_logits(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self._forward(ids, positions, attend, **self._last_logits_only)[:, -1]

    def _forward(self, ids: Tensor, positions: Tensor, attend: Attend, **options: Any) -> Tensor:
        """Run the model with `attend` in place of its attention, and return its logits."""
        with self._attention.using(attend):
            output = self._model(input_ids=ids, position_ids=positions, use_cache=False, attend=attend, **options)
        logits: Tensor = output.logits
        return logits
