"""Exact draws from the nucleus, without sorting the vocabulary.

A token is drawn from the whole distribution, and drawn again if the tokens ahead of it already hold `top_p`.
"""

import itertools
import math
import random
from collections.abc import Sequence

import torch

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
) -> list[int]:
    """Draw one token for each generator, from the row of `logits` at the same place in `rows`, which ascend."""
    size = _rows_at_once(logits)
    tokens = []
    for part, members in itertools.groupby(zip(rows, generators, strict=True), key=lambda pair: pair[0] // size):
        own_rows, own_generators = zip(*members, strict=True)
        own_logits = logits[part * size : (part + 1) * size]
        tokens += _draw(own_logits, [row % size for row in own_rows], own_generators, temperature, top_p)
    return tokens


def _draw(
    logits: torch.Tensor, rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> list[int]:
    row_of = torch.tensor(rows, device=logits.device)
    if temperature == 0:
        return logits.argmax(dim=-1)[row_of].tolist()
    count, vocabulary = logits.shape
    weights = logits.new_empty(count, -(-vocabulary // _BLOCK) * _BLOCK)
    torch.sub(logits, logits.amax(dim=-1, keepdim=True), out=weights[:, :vocabulary])
    weights[:, vocabulary:] = -torch.inf
    # exp is slow where it underflows, and weights this small are beyond the reach of a 53-bit random number.
    torch.threshold_(weights.div_(temperature).clamp_(min=-61.0).exp_(), math.exp(-60), 0.0)
    # A block and then a token within it: two short running sums are quicker and more precise than one long one.
    blocks = weights.view(count, -1, _BLOCK)
    block_ends = blocks.sum(dim=-1).double().cumsum(dim=-1)

    tokens = torch.empty_like(row_of)
    waiting = torch.arange(len(rows), device=logits.device)
    while len(waiting):
        drawn = [(generators[index].random(), generators[index].random()) for index in waiting.tolist()]
        uniform = torch.tensor(drawn, dtype=torch.float64, device=logits.device)
        row = row_of[waiting]
        block = _invert(block_ends[row], uniform[:, :1])
        token = block * _BLOCK + _invert(blocks[row, block].double().cumsum(dim=-1), uniform[:, 1:])
        tokens[waiting] = token
        if top_p == 1:
            break
        waiting = waiting[_outside_nucleus(weights, block_ends[row, -1], row, token, top_p)]
    return tokens.tolist()


def _invert(running_sums: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    return torch.searchsorted(running_sums, uniform * running_sums[:, -1:], right=True).squeeze(1)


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
