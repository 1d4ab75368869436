"""One step's attention, in two parts: over a prompt's keys, which rows share, and over each row's own.

Queries are [row, key head, query of that head, feature], already scaled. A part gives its result and the logarithm of
its normaliser, so that the two can be joined.
"""

import functools
import warnings
from collections.abc import Callable

import torch

Pair = tuple[torch.Tensor, torch.Tensor]
OwnAttention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], Pair]
_FUSED_ON_CPU = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)


def over_prompt(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, first: torch.Tensor | None) -> Pair:
    """The first three are [key head, position, feature]. `first` is where each query's window opens, if it has one."""
    if first is not None:
        is_seen = torch.arange(keys.shape[1], device=keys.device) >= first[:, None]
        # Finite, so that a window which has left the prompt gives this part no share, rather than NaN.
        return _softmax_part((query @ keys.mT).float().where(is_seen, -1e30), values)
    if _FUSED_ON_CPU and query.is_cpu and keys.shape == values.shape:
        result, normaliser = _FUSED_ON_CPU(query[None], keys[None], values[None], scale=1.0)
        return result[0], normaliser[0, ..., None]
    return _softmax_part((query @ keys.mT).float(), values)


def over_own(lengths: torch.Tensor, dtype: torch.dtype, window: int | None) -> OwnAttention:
    """The attention of rows of these lengths over buffers of [slot, key head, position, feature]."""
    first = (lengths - window).clamp(min=0) if window else torch.zeros_like(lengths)
    return _Ragged(first, lengths) if lengths.is_cpu and dtype == torch.float32 else _Padded(first, lengths)


def _softmax_part(scores: torch.Tensor, values: torch.Tensor) -> Pair:
    weights, normaliser = _softmax(scores)
    return weights.to(values.dtype) @ values, normaliser


def _softmax(scores: torch.Tensor) -> Pair:
    weights = scores.softmax(dim=-1)
    return weights, scores.amax(dim=-1, keepdim=True) - weights.amax(dim=-1, keepdim=True).log()


class _Padded:
    def __init__(self, first: torch.Tensor, ends: torch.Tensor) -> None:
        positions = torch.arange(int(ends.max()), device=ends.device)
        is_seen = (first[:, None] <= positions) & (positions < ends[:, None])
        self._mask = torch.where(is_seen, 0.0, -torch.inf)[:, None, None]

    def __call__(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Pair:
        used = (slice(len(query)), slice(None), slice(self._mask.shape[-1]))
        return _softmax_part((query @ keys[used].mT).float() + self._mask, values[used])


class _Ragged:
    """A CPU is slow at many tiny matrix products, half of them padding. Sparse kernels visit only what is there."""

    def __init__(self, first: torch.Tensor, ends: torch.Tensor) -> None:
        self._first = first
        self._lengths = ends - first
        self._longest = int(self._lengths.max())
        self._layout = functools.cache(self._lay_out)  # the same for every layer

    def __call__(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Pair:
        pattern, places, scores = self._layout(query.shape[2], keys.shape[:3])
        products = torch.sparse.sampled_addmm(pattern, query.flatten(0, 2), keys.flatten(0, 2).T, beta=0.0)
        weights, normaliser = _softmax(scores.put_(places, products.values()))
        result = torch.nn.functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 2),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights.take(places),
            include_last_offset=True,
        )
        return result.view(*query.shape[:3], -1), normaliser.view(*query.shape[:3], 1)

    def _lay_out(self, group: int, buffer: torch.Size) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Which keys each query meets, where those scores go in a padded matrix, and that matrix."""
        slots, heads, room = buffer
        counts = self._lengths.repeat_interleave(heads * group)
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        queries = torch.repeat_interleave(counts)
        positions = torch.arange(len(queries)) - starts[queries]
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            pattern = torch.sparse_csr_tensor(
                starts,
                queries // group * room + self._first[queries // (heads * group)] + positions,
                torch.zeros(len(queries)),
                (len(counts), slots * heads * room),
                check_invariants=False,
            )
        return pattern, queries * self._longest + positions, torch.full((len(counts), self._longest), -torch.inf)
