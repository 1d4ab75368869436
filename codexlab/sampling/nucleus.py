"""Exact nucleus (top-p) sampling, without sorting the vocabulary.

This is rejection sampling: it draws a token from the whole distribution, and draws again if the likelier tokens already
hold `top_p`. Of two equally likely tokens, the one with the lower id counts as likelier.
"""

import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from codexlab.models.kernels.softmax_sums import BLOCK_SIZE, block_probabilities, probabilities
from codexlab.models.kernels.transfer import to_device

_LOGITS_CHECKED_AT_ONCE = {"cpu": 2**19, "gpu": 2**26}  # on a CPU, these stay in the cache


def draw(
    logits: Tensor, host_rows: Sequence[int], generators: Sequence[random.Random], temperature: float, top_p: float
) -> Tensor:
    """Draw one token for each sample. Sample i uses `generators[i]` and `logits[host_rows[i]]`."""
    rows = to_device(host_rows, logits.device)
    if temperature == 0:
        return logits.argmax(dim=-1)[rows]
    distribution = _Categorical(logits, temperature)
    tokens, chances = distribution.draw(rows, generators)
    if top_p == 1:
        return tokens

    pending = torch.arange(len(rows), device=logits.device)  # the samples whose token has not been accepted yet
    while True:
        pending = pending[distribution.is_outside_nucleus(rows[pending], tokens[pending], chances, top_p)]
        if not len(pending):
            return tokens
        pending_generators = [generators[index] for index in pending.tolist()]
        tokens[pending], chances = distribution.draw(rows[pending], pending_generators)


class _Categorical:
    """A distribution over tokens for each row.

    It draws a block of tokens and then a token in that block: two short running sums are quicker and more precise than
    one long one.
    """

    def __init__(self, logits: Tensor, temperature: float) -> None:
        self._logits = logits
        self._temperature = temperature
        self._block_chances = block_probabilities(logits, temperature)

    def draw(self, rows: Tensor, generators: Sequence[random.Random]) -> tuple[Tensor, Tensor]:
        """Return a token from each of these rows, and its probability."""
        vocabulary = self._logits.shape[1]
        host_uniform = np.array([(generator.random(), generator.random()) for generator in generators])
        uniform = to_device(host_uniform, rows.device)
        block, block_chance = _inverse_cdf(self._block_chances[rows], uniform[:, :1])

        ids = block * BLOCK_SIZE + torch.arange(BLOCK_SIZE, device=rows.device)
        block_logits = self._logits[rows[:, None], ids.clamp(max=vocabulary - 1)].double()
        block_logits.masked_fill_(ids >= vocabulary, -torch.inf)
        offset, chance_in_block = _inverse_cdf(probabilities(block_logits, self._temperature), uniform[:, 1:])
        tokens = (block * BLOCK_SIZE + offset).clamp_(max=vocabulary - 1)
        return tokens[:, 0], (block_chance * chance_in_block)[:, 0]

    def is_outside_nucleus(self, rows: Tensor, tokens: Tensor, chances: Tensor, top_p: float) -> Tensor:
        """Return for each token whether the tokens ranked ahead of it already hold `top_p`."""
        # A token is inside if it and the tokens behind it hold more than 1 - top_p. A whole block that is much less
        # likely than the token is behind it. That settles most tokens, with no pass over their row.
        block_chances = self._block_chances[rows]
        surely_behind = (block_chances * (block_chances < 0.99 * chances[:, None])).sum(dim=1)
        is_outside = chances + surely_behind <= 1 - top_p

        vocabulary = self._logits.shape[1]
        ids = torch.arange(vocabulary, device=rows.device)
        rows_at_once = max(1, _LOGITS_CHECKED_AT_ONCE["cpu" if rows.is_cpu else "gpu"] // vocabulary)
        for doubtful in is_outside.nonzero()[:, 0].split(rows_at_once):
            logits = self._logits[rows[doubtful]]
            own_token = tokens[doubtful, None]
            own_logit = logits.gather(1, own_token)
            is_ahead = (logits > own_logit) | ((logits == own_logit) & (ids < own_token))
            is_outside[doubtful] = probabilities(logits, self._temperature).mul_(is_ahead).sum(dim=1) >= top_p
        return is_outside


def _inverse_cdf(chances: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Return an index for each row and its chance, as columns.

    The index is in range even for NaN, which the scheduler finds in the log-probability.
    """
    running_sums = chances.cumsum(dim=1)
    indices = torch.searchsorted(running_sums, uniform * running_sums[:, -1:], right=True)
    indices.clamp_(max=chances.shape[1] - 1)
    return indices, chances.gather(1, indices)
