"""Sums over a softmax of the whole vocabulary. The logits are a step's largest tensor, so each pass counts."""

import math

import torch
from torch import Tensor

from codexlab.models.kernels import c_compiler

BLOCK_SIZE = 256  # tokens


def log_normalisers(logits: Tensor) -> Tensor:
    """Return each row's logsumexp."""
    if _suits_c(logits):
        peaks, sums = _peaks_and_block_sums(logits, temperature=1)
        return peaks + sums.sum(dim=1).log()
    # log_softmax is one kernel, where logsumexp is four. Any token then shows what it took off.
    return logits[:, :BLOCK_SIZE].amax(dim=1) - logits.log_softmax(dim=1)[:, :BLOCK_SIZE].amax(dim=1)


def block_probabilities(logits: Tensor, temperature: float) -> Tensor:
    """Return the probability of each block of tokens, as [row, block] in fp64. The last block may be shorter."""
    if _suits_c(logits):
        _, sums = _peaks_and_block_sums(logits, temperature)
    else:
        weights = probabilities(logits, temperature)
        whole_blocks, rest = divmod(logits.shape[1], BLOCK_SIZE)
        blocks, last_block = weights.split([whole_blocks * BLOCK_SIZE, rest], dim=1)
        sums = torch.unflatten(blocks, 1, (whole_blocks, BLOCK_SIZE)).sum(dim=2)
        if rest:
            sums = torch.cat([sums, last_block.sum(dim=1, keepdim=True)], dim=1)
    sums = sums.double()
    return sums / sums.sum(dim=1, keepdim=True)


def probabilities(logits: Tensor, temperature: float) -> Tensor:
    return (logits if temperature == 1 else logits / temperature).softmax(dim=1)


def _suits_c(logits: Tensor) -> bool:
    if not logits.is_cpu or logits.dtype != torch.float32 or logits.stride(1) != 1:
        return False
    return c_compiler.compiled("softmax_sums", BLOCK=BLOCK_SIZE) is not None


def _peaks_and_block_sums(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    library = c_compiler.compiled("softmax_sums", BLOCK=BLOCK_SIZE)
    assert library
    rows, tokens = logits.shape
    peaks = logits.amax(dim=1)  # torch's maximum keeps a NaN, which the kernel's arithmetic need not
    sums = logits.new_empty(rows, math.ceil(tokens / BLOCK_SIZE))
    c_compiler.call(library.block_sums, (logits, peaks, sums), (rows, logits.stride(0), tokens), (temperature,))
    return peaks, sums
