"""Exact nucleus (top-p) sampling.

A CPU uses rejection sampling, which saves sorting the vocabulary: it draws a token from the whole distribution, and
draws again if the likelier tokens already hold `top_p`. A GPU sorts, since to find out which samples must draw again
the host would have to wait for it.
"""

import bisect
import math
import random
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from codexlab.models.kernels.transfer import to_device

_BLOCK_SIZE = 256  # tokens
_NUCLEUS_CHECKS_AT_ONCE = 32
_LOGITS_AT_ONCE_ON_CPU = 2**19  # these stay in the CPU's cache, and their memory is reused rather than mapped afresh


def log_normalisers(logits: Tensor) -> Tensor:
    """Return each row's logsumexp. It goes through log_softmax, whose kernel is not slowed by very small weights."""
    normalisers = []
    for chunk in logits.split(_rows_per_chunk(logits)):
        normalisers.append(chunk.amax(dim=-1) - chunk.log_softmax(dim=-1).amax(dim=-1))
    return torch.cat(normalisers)


def draw(
    logits: Tensor, rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> Tensor:
    """Draw one token for each sample. Sample i uses `generators[i]` and `logits[rows[i]]`; `rows` must be sorted."""
    chunk_size = _rows_per_chunk(logits)
    tokens = []
    for first_row in range(0, len(logits), chunk_size):
        end_row = first_row + chunk_size
        samples = slice(bisect.bisect_left(rows, first_row), bisect.bisect_left(rows, end_row))
        chunk_rows = [row - first_row for row in rows[samples]]
        if chunk_rows:
            tokens.append(_draw_chunk(logits[first_row:end_row], chunk_rows, generators[samples], temperature, top_p))
    return torch.cat(tokens)


def _rows_per_chunk(logits: Tensor) -> int:
    if logits.is_cpu:
        return max(1, _LOGITS_AT_ONCE_ON_CPU // logits.shape[1])
    return len(logits)


def _draw_chunk(
    logits: Tensor, host_rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> Tensor:
    rows = to_device(host_rows, logits.device)
    if temperature == 0:
        return logits.argmax(dim=-1)[rows]
    weights = _sampling_weights(logits, temperature)
    if top_p < 1 and not logits.is_cpu:
        keep_nucleus(weights, top_p)
    distribution = _Categorical(weights, vocabulary=logits.shape[1])
    tokens = distribution.draw(rows, generators)

    if top_p < 1 and logits.is_cpu:
        pending = torch.arange(len(rows))  # the samples whose token has not been accepted yet
        while len(pending):
            pending = pending[distribution.is_outside_nucleus(rows[pending], tokens[pending], top_p)]
            if len(pending):
                pending_generators = [generators[index] for index in pending.tolist()]
                tokens[pending] = distribution.draw(rows[pending], pending_generators)
    return tokens


def _sampling_weights(logits: Tensor, temperature: float) -> Tensor:
    """Return unnormalised probabilities at this temperature, padded with zeros to whole blocks."""
    rows, vocabulary = logits.shape
    weights = logits.new_empty(rows, math.ceil(vocabulary / _BLOCK_SIZE) * _BLOCK_SIZE)
    torch.sub(logits, logits.amax(dim=-1, keepdim=True), out=weights[:, :vocabulary])
    weights[:, vocabulary:].fill_(-torch.inf)
    weights.div_(temperature)
    # exp is slow where it underflows, and weights this small are beyond the reach of a 53-bit random number.
    weights.clamp_(min=-61.0).exp_()
    torch.threshold_(weights, math.exp(-60), 0.0)
    return weights


def keep_nucleus(weights: Tensor, top_p: float) -> None:
    """Set the weights of the tokens outside each row's nucleus to zero, in place."""
    sorted_weights, order = weights.sort(dim=-1, descending=True, stable=True)
    running_sums = sorted_weights.cumsum(dim=-1)
    totals = running_sums[:, -1:]
    sorted_weights[:, 1:].masked_fill_(running_sums[:, :-1] >= top_p * totals, 0)
    weights.scatter_(1, order, sorted_weights)


class _Categorical:
    """A distribution over tokens for each row.

    It draws a block of tokens and then a token in that block: two short running sums are quicker and more precise than
    one long one.
    """

    def __init__(self, weights: Tensor, vocabulary: int) -> None:
        self._weights = weights
        self._vocabulary = vocabulary
        self._blocks = weights.view(len(weights), -1, _BLOCK_SIZE)
        self._block_running_sums = self._blocks.sum(dim=-1).double().cumsum(dim=-1)

    def draw(self, rows: Tensor, generators: Iterable[random.Random]) -> Tensor:
        host_uniform = np.array([(generator.random(), generator.random()) for generator in generators])
        uniform = to_device(host_uniform, self._weights.device)
        block = _inverse_cdf(self._block_running_sums[rows], uniform[:, :1])
        token_running_sums = self._blocks[rows, block].double().cumsum(dim=-1)
        tokens = block * _BLOCK_SIZE + _inverse_cdf(token_running_sums, uniform[:, 1:])
        return tokens.clamp_(max=self._vocabulary - 1)

    def is_outside_nucleus(self, rows: Tensor, tokens: Tensor, top_p: float) -> Tensor:
        """Return for each token whether the tokens ranked ahead of it already hold `top_p`."""
        totals = self._block_running_sums[rows, -1]
        token_weights = self._weights[rows, tokens]
        # A token that holds more than 1 - top_p is inside, whatever is ahead of it. Only the others need a check.
        is_outside = token_weights <= (1 - top_p) * totals
        ids = torch.arange(self._weights.shape[1], device=self._weights.device)
        for doubtful in is_outside.nonzero().squeeze(1).split(_NUCLEUS_CHECKS_AT_ONCE):
            row_weights = self._weights[rows[doubtful]]
            own_weight = token_weights[doubtful, None]
            wins_tie = (row_weights == own_weight) & (ids < tokens[doubtful, None])
            is_ahead = (row_weights > own_weight) | wins_tie
            is_outside[doubtful] = row_weights.mul_(is_ahead).sum(dim=-1) >= top_p * totals[doubtful]
        return is_outside


def _inverse_cdf(running_sums: Tensor, uniform: Tensor) -> Tensor:
    """Return an index for each row. It is in range even for NaN, which the scheduler finds in the log-probability."""
    indices = torch.searchsorted(running_sums, uniform * running_sums[:, -1:], right=True)
    return indices.squeeze(1).clamp_(max=running_sums.shape[1] - 1)
