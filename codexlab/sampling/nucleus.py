"""Exact draws from the nucleus.

A CPU draws a token from the whole distribution, and again if the tokens ahead of it already hold `top_p`, which saves
sorting the vocabulary. A GPU sorts, since asking who must draw again would make the host wait for it.
"""

import itertools
import math
import random
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from codexlab.models.kernels.transfer import to_device

_BLOCK = 256
_CHECKS_AT_ONCE = 32
_VALUES_AT_ONCE_ON_CPU = 2**19  # these stay in the cache, and their memory is reused rather than mapped afresh


def _rows_at_once(logits: torch.Tensor) -> int:
    return max(1, _VALUES_AT_ONCE_ON_CPU // logits.shape[1]) if logits.is_cpu else len(logits)


def log_normalisers(logits: torch.Tensor) -> torch.Tensor:
    """As logsumexp, by the fused kernel, which is not slowed by very small weights."""
    parts = logits.split(_rows_at_once(logits))
    return torch.cat([part.amax(dim=-1) - part.log_softmax(dim=-1).amax(dim=-1) for part in parts])


def draw(
    logits: torch.Tensor, rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> torch.Tensor:
    """Draw one token for each generator, from the row of `logits` at the same place in `rows`, which ascend."""
    size = _rows_at_once(logits)
    tokens = []
    for part, members in itertools.groupby(zip(rows, generators, strict=True), key=lambda pair: pair[0] // size):
        own_rows, own_generators = zip(*members, strict=True)
        own_logits = logits[part * size : (part + 1) * size]
        tokens.append(_draw(own_logits, [row % size for row in own_rows], own_generators, temperature, top_p))
    return torch.cat(tokens)


def _draw(
    logits: torch.Tensor, rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> torch.Tensor:
    row_of = to_device(rows, logits.device)
    if temperature == 0:
        return logits.argmax(dim=-1)[row_of]
    count, vocabulary = logits.shape
    weights = logits.new_empty(count, -(-vocabulary // _BLOCK) * _BLOCK)
    torch.sub(logits, logits.amax(dim=-1, keepdim=True), out=weights[:, :vocabulary])
    weights[:, vocabulary:].fill_(-torch.inf)
    # exp is slow where it underflows, and weights this small are beyond the reach of a 53-bit random number.
    torch.threshold_(weights.div_(temperature).clamp_(min=-61.0).exp_(), math.exp(-60), 0.0)
    if top_p < 1 and not logits.is_cpu:
        keep_nucleus(weights, top_p)
    # A block and then a token within it: two short running sums are quicker and more precise than one long one.
    blocks = weights.view(count, -1, _BLOCK)
    block_ends = blocks.sum(dim=-1).double().cumsum(dim=-1)

    def attempt(row: torch.Tensor, drawing: Iterable[random.Random]) -> torch.Tensor:
        uniform = to_device(np.array([(each.random(), each.random()) for each in drawing]), logits.device)
        block = _invert(block_ends[row], uniform[:, :1])
        token = block * _BLOCK + _invert(blocks[row, block].double().cumsum(dim=-1), uniform[:, 1:])
        return token.clamp_(max=vocabulary - 1)

    tokens = attempt(row_of, generators)
    waiting = torch.arange(len(rows) if top_p < 1 and logits.is_cpu else 0)
    while len(waiting):
        row = row_of[waiting]
        waiting = waiting[_outside_nucleus(weights, block_ends[row, -1], row, tokens[waiting], top_p)]
        if len(waiting):
            tokens[waiting] = attempt(row_of[waiting], [generators[index] for index in waiting.tolist()])
    return tokens


def _invert(running_sums: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    """In range even for NaN, which the caller finds in the token's log-probability."""
    found = torch.searchsorted(running_sums, uniform * running_sums[:, -1:], right=True)
    return found.squeeze(1).clamp_(max=running_sums.shape[1] - 1)


def keep_nucleus(weights: torch.Tensor, top_p: float) -> None:
    ordered, order = weights.sort(dim=-1, descending=True, stable=True)
    running_sums = ordered.cumsum(dim=-1)
    ordered[:, 1:].masked_fill_(running_sums[:, :-1] >= top_p * running_sums[:, -1:], 0)
    weights.scatter_(1, order, ordered)


def _outside_nucleus(
    weights: torch.Tensor, total: torch.Tensor, row: torch.Tensor, token: torch.Tensor, top_p: float
) -> torch.Tensor:
    weight = weights[row, token]
    outside = weight <= (1 - top_p) * total  # a likelier token is inside, whatever is ahead of it
    ids = torch.arange(weights.shape[1], device=weights.device)
    for doubtful in outside.nonzero().squeeze(1).split(_CHECKS_AT_ONCE):
        others = weights[row[doubtful]]
        own = weight[doubtful, None]
        ahead = (others > own) | ((others == own) & (ids < token[doubtful, None]))
        outside[doubtful] = others.mul_(ahead).sum(dim=-1) >= top_p * total[doubtful]
    return outside
