"""Start-up trials. The fast decoder, and its kernel for a GPU, are used only if they give the model's own logits."""

import functools
from typing import Any, NamedTuple

import torch

from codexlab.distributed.devices import has_triton
from codexlab.io.progress import warn_once
from codexlab.models.kernels.custom_attention import trial_failure, why_attention_cannot_be_replaced
from codexlab.sampling.decoder import Branch
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.shared_prefix import SharedPrefixDecoder

_DECODED_TOKENS = 2
_SHORT_TRIAL_TOKENS = 5
_TRITON_TRIAL_TOKENS = 80  # so that the kernel reads several blocks of keys
_TRITON_TRIAL_ROWS = 4  # so that it also runs as for rows that share their prompt


class FastPath(NamedTuple):
    uses_triton: bool
    packs_prompts: bool


def find_fast_path(model: Any, longest_sequence: int) -> FastPath | None:
    """Return how the fast decoder serves sequences of up to this length. If it cannot, say why and return None."""
    obstacle = why_attention_cannot_be_replaced(model, longest_sequence)
    obstacle = (
        obstacle or _prefill_failure(model) or _decoding_failure(model, _SHORT_TRIAL_TOKENS, rows=1, uses_triton=False)
    )
    if obstacle:
        warn_once(f"this model is sampled one prompt at a time, with its own KV cache, which is slower: {obstacle}")
        return None

    packs_prompts = not _packing_failure(model)
    if has_triton(model.device):
        tokens = max(min(_TRITON_TRIAL_TOKENS, longest_sequence), _SHORT_TRIAL_TOKENS)
        obstacle = _decoding_failure(model, tokens, _TRITON_TRIAL_ROWS, uses_triton=True)
        if not obstacle:
            return FastPath(uses_triton=True, packs_prompts=packs_prompts)
    elif model.device.type == "cuda":
        obstacle = "it needs Triton, a C compiler, and an A100 or newer"
    if obstacle:
        warn_once(f"sampling goes without codexlab's attention kernel, which is slower: {obstacle}")
    return FastPath(uses_triton=False, packs_prompts=packs_prompts)


def _trial_ids(tokens: int) -> tuple[int, ...]:
    return tuple(7 + 31 * position % 89 for position in range(tokens))  # these are in even the smallest vocabulary


def _prefill_failure(model: Any) -> str | None:
    """A model may take a shorter way to a prompt's last logits, which no later step would show."""
    ids = _trial_ids(_SHORT_TRIAL_TOKENS)
    return trial_failure(model, ids, lambda: SharedPrefixDecoder(model, 1, KVCache(1, 1)).prefill(ids).logits)


def _packing_failure(model: Any) -> str | None:
    """A model may give the logits of a row's end alone, or take a token's place in the row for its position."""
    ids = _trial_ids(_SHORT_TRIAL_TOKENS)
    prompts = [(ids[0], *reversed(ids)), ids, ids[1:]]
    decoder = SharedPrefixDecoder(model, 1, KVCache(1, 1), packs_prompts=True)
    return trial_failure(model, ids, lambda: list(decoder.prefill_all(prompts))[1].logits)


def _decoding_failure(model: Any, tokens: int, rows: int, uses_triton: bool) -> str | None:
    ids = _trial_ids(tokens)
    return trial_failure(model, ids, functools.partial(_decoded_logits, model, ids, rows, uses_triton))


def _decoded_logits(model: Any, ids: tuple[int, ...], rows: int, uses_triton: bool) -> torch.Tensor:
    """Prefill all but the last ids, decode those in every row, and return the rows' last logits."""
    decoder = SharedPrefixDecoder(model, rows, KVCache(4 * rows * _DECODED_TOKENS, _DECODED_TOKENS), uses_triton)
    prefix = decoder.prefill(ids[:-_DECODED_TOKENS])
    branches = [Branch(prefix, ()) for _ in range(rows)]
    for token in ids[-_DECODED_TOKENS:]:
        branches, logits = decoder.step([Branch(prefix, (*branch.tokens, token), branch.state) for branch in branches])
    return logits
