"""The fast decoder: a prompt's keys and values are held once, and branches of many prompts share one batch.

The model's own layers run unchanged; only attention is replaced, through transformers' attention interface.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from codexlab.models.kernels.attention import Pair, over_own, over_prompt
from codexlab.sampling import gpt_neo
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
    """A branch's state is its slot in buffers that are allocated once. Live branches fill the first slots.

    A fork that finds no free slot waits in its parent's, whose start holds all of its history.
    """

    def __init__(self, model: Any, slots: int, max_new_tokens: int) -> None:
        self._model = model
        self._slots = slots
        self._max_new_tokens = max_new_tokens
        self._own: dict[int, Pair] = {}  # by layer: keys and values as [slot, head, position, feature]
        self._last_logits_only = last_logits_only(model)
        self._neo_layers = gpt_neo.attention_layers(model)

    def prefill(self, ids: tuple[int, ...]) -> Prefix:
        layers: dict[int, Pair] = {}

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Any:
            layers[layer] = (key[0].contiguous(), value[0].contiguous())
            band = query.new_ones(len(ids), len(ids), dtype=torch.bool).tril().triu(1 - window) if window else None
            sdpa = torch.nn.functional.scaled_dot_product_attention
            return sdpa(query, key, value, band, is_causal=not window, scale=scale, enable_gqa=True).transpose(1, 2)

        logits = self._forward(self._tensor([ids]), self._tensor([range(len(ids))]), attend)
        return Prefix(ids, logits.clone(), layers)

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], Tensor]:
        placed = self._place(branches)
        slots_of: dict[Prefix, list[int]] = {}
        for slot, branch in enumerate(placed):
            slots_of.setdefault(branch.prefix, []).append(slot)
        by_prefix = self._tensor(list(itertools.chain.from_iterable(slots_of.values())))
        by_slot = by_prefix.argsort()
        sizes = [len(slots) for slots in slots_of.values()]
        count = len(placed)
        slot_ids = self._tensor(range(count))
        newest = self._tensor([len(branch.tokens) - 1 for branch in placed])
        positions = newest + self._tensor([len(branch.prefix.ids) for branch in placed])
        attend_own = functools.cache(functools.partial(over_own, newest + 1, self._model.dtype))

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Any:
            keys, values = self._buffers(layer, key, value)
            keys[slot_ids, :, newest] = key[:, :, 0]
            values[slot_ids, :, newest] = value[:, :, 0]
            heads = key.shape[1]
            query = (query * scale).reshape(count, heads, -1, query.shape[-1])  # queries that share a key head
            own, own_normaliser = attend_own(window)(query, keys, values)
            groups = query.transpose(0, 1).index_select(1, by_prefix).split(sizes, dim=1)
            firsts: Sequence[Tensor | None] = [None] * len(sizes)
            if window:
                opens = positions[by_prefix] + 1 - window
                firsts = [each.repeat_interleave(query.shape[2]) for each in opens.split(sizes)]
            parts = [
                over_prompt(group.flatten(1, 2), prefix.state[layer][0], prefix.state[layer][1], first)
                for prefix, group, first in zip(slots_of, groups, firsts, strict=True)
            ]
            shared, shared_normaliser = (
                torch.cat(each, dim=1).unflatten(1, (count, -1)).transpose(0, 1)[by_slot]
                for each in zip(*parts, strict=True)
            )
            share = torch.sigmoid(shared_normaliser - own_normaliser).to(own.dtype)
            return own.lerp_(shared, share).reshape(count, 1, -1, own.shape[-1])

        ids = self._tensor([branch.tokens[-1:] for branch in placed])
        return placed, self._forward(ids, positions[:, None], attend)

    def _place(self, branches: Sequence[Branch]) -> list[Branch]:
        """Choose each slot's branch. One stays where it is if it can, so only forks and moves into gaps are copied."""
        count = min(len(branches), self._slots)
        placed: dict[int, Branch] = {}
        for branch in branches:
            # Only the longest in a slot can write there without harm to the others.
            holder = placed.get(branch.state)
            if branch.state is not None and (holder is None or len(branch.tokens) > len(holder.tokens)):
                placed[branch.state] = branch
        placed = {slot: branch for slot, branch in placed.items() if slot < count}
        homeless = (branch for branch in branches if placed.get(branch.state) is not branch)
        # Slots beyond `count` are left only when there is room for every branch, so none waits in one.
        arrivals = list(zip((slot for slot in range(count) if slot not in placed), homeless, strict=False))
        if moves := [(slot, branch) for slot, branch in arrivals if branch.state is not None]:
            targets, sources = self._tensor([(slot, branch.state) for slot, branch in moves]).T
            length = max(len(branch.tokens) for _, branch in moves) - 1
            for buffer in itertools.chain.from_iterable(self._own.values()):
                buffer[targets, :, :length] = buffer[sources, :, :length]
        for slot, branch in arrivals:
            placed[slot] = branch
            branch.state = slot
        return [placed[slot] for slot in range(count)]

    def _buffers(self, layer: int, key: Tensor, value: Tensor) -> Pair:
        if layer not in self._own:
            keys, values = (
                x.new_zeros(self._slots, x.shape[1], self._max_new_tokens, x.shape[3]) for x in (key, value)
            )
            self._own[layer] = (keys, values)
        return self._own[layer]

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    def _forward(self, ids: Tensor, positions: Tensor, attend: Any) -> Tensor:
        config = self._model.config
        usual = config._attn_implementation
        config._attn_implementation = _NAME
        try:
            arguments = {"position_ids": positions, "use_cache": False, "attend": attend, **self._last_logits_only}
            with gpt_neo.attending_by(attend, self._neo_layers):
                logits: Tensor = self._model(input_ids=ids, **arguments).logits
        finally:
            config._attn_implementation = usual
        return logits[:, -1]


def fits(model: Any, longest_sequence: int) -> bool:
    """Whether this decoder gives the model's own logits: its config is read, then the two are compared."""
    config = model.config
    masked = ("sliding_window", "attention_chunk_size", "window_size")
    windows = [] if gpt_neo.attention_layers(model) else [getattr(config, name, None) for name in masked]
    rotary = str(getattr(config, "rope_parameters", ""))
    # Both show only on sequences longer than the one compared below.
    if any(window and window < longest_sequence for window in windows) or "dynamic" in rotary or "longrope" in rotary:
        return False
    ids = (11, 42, 7, 23, 5)
    expected = PlainDecoder(model).prefill(ids).logits.float()
    try:
        decoder = SharedPrefixDecoder(model, 1, 2)
        branch = Branch(decoder.prefill(ids[:3]), ids[3:4])
        decoder.step([branch])
        _, logits = decoder.step([Branch(branch.prefix, ids[3:], branch.state)])
    except Exception:  # an architecture that does not fit can fail in any way
        return False
    tolerance = 1e-4 if model.dtype == torch.float32 else 5e-2
    every_layer_was_reached = len(branch.prefix.state) == getattr(config, "num_hidden_layers", None)
    return every_layer_was_reached and bool((logits - expected).abs().max() <= tolerance * expected.abs().max())
