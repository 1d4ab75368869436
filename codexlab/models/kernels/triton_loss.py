"""The cross-entropy and its gradient as one Triton kernel. torch's kernels store the logits twice more, in fp32."""

import torch
import triton
import triton.language as tl

_BLOCK = tl.constexpr(4096)


def cross_entropy_in_place(logits: torch.Tensor, labels: torch.Tensor, vocabulary: int) -> torch.Tensor:
    """Each row's loss. The logits become its gradient."""
    losses = logits.new_empty(len(logits), dtype=torch.float32)
    _cross_entropy[(len(logits),)](logits, labels.contiguous(), losses, vocabulary, logits.shape[1], num_warps=16)
    return losses


@triton.jit  # type: ignore[untyped-decorator]
def _cross_entropy(
    logits: tl.tensor, labels: tl.tensor, losses: tl.tensor, vocabulary: tl.tensor, width: tl.tensor
) -> None:
    row = tl.program_id(0).to(tl.int64)
    own = logits + row * width
    label = tl.load(labels + row)
    peak = -float("inf")
    total = 0.0
    chosen = 0.0
    for start in range(0, vocabulary, _BLOCK):
        token = start + tl.arange(0, _BLOCK)
        values = tl.where(token < vocabulary, tl.load(own + token, token < width).to(tl.float32), -float("inf"))
        higher = tl.maximum(peak, tl.max(values))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher))
        chosen += tl.sum(tl.where(token == label, values, 0.0))
        peak = higher
    normaliser = peak + tl.log(total)
    tl.store(losses + row, normaliser - chosen)
    for start in range(0, width, _BLOCK):
        token = start + tl.arange(0, _BLOCK)
        probabilities = tl.exp(tl.load(own + token, token < width).to(tl.float32) - normaliser)
        errors = tl.where(token < vocabulary, probabilities - (token == label).to(tl.float32), 0.0)
        tl.store(own + token, errors, token < width)
