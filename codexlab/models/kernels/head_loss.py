"""The output layer and the cross-entropy in one. Gradients are taken on the way, so that no logits are kept."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from codexlab.models.kernels.matmul import aligned, matmul, suits_onednn

LOGITS_AT_ONCE = {"cpu": 2**26, "gpu": 2**27}
BLOCK_LOGITS = 2**21  # as many as stay in a CPU's cache


def head_loss(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    loss: torch.Tensor = _HeadLoss.apply(hidden, weight, labels, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return loss


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, learns: bool) -> Any:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        loss = torch.zeros((), device=hidden.device)
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32) if learns and weight.requires_grad else None
        chunks = -(-len(hidden) * len(weight) // LOGITS_AT_ONCE["cpu" if device == "cpu" else "gpu"])
        if suits_onednn(hidden, weight):
            compute: Callable[..., torch.Tensor] = _in_blocks
            matrix = weight
        else:
            compute = functools.partial(_at_once, len(weight))
            matrix = aligned(weight, dtype)
        for chunk, targets, gradient in zip(*(x.chunk(chunks) for x in (hidden, labels, hidden_gradient)), strict=True):
            loss += compute(chunk.to(dtype), matrix, targets, gradient if learns else None, weight_gradient)
        ctx.gradients = hidden_gradient, weight_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> Any:
        (hidden_gradient, weight_gradient) = ctx.gradients
        ctx.gradients = None
        return hidden_gradient.mul_(scale), None if weight_gradient is None else weight_gradient.mul_(scale), None, None


def _at_once(
    vocabulary: int,
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """Return the summed loss. Write `hidden_gradient` and add to `weight_gradient`, where they are wanted."""
    logits = hidden @ weight.T
    logits[:, vocabulary:].fill_(-torch.inf)
    log_probabilities = logits.log_softmax(dim=1, dtype=torch.float32)
    chosen = log_probabilities.gather(1, labels[:, None])
    if hidden_gradient is not None:
        error = torch.exp(log_probabilities, out=logits).scatter_(1, labels[:, None], chosen.expm1().to(logits))
        hidden_gradient.copy_(error @ weight)
        if weight_gradient is not None:
            weight_gradient += (error.T @ hidden)[:vocabulary]
    return -chosen.sum()


def _in_blocks(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """The same for a CPU, over blocks of the vocabulary, each of which is exponentiated while it is in the cache."""
    size = max(1, BLOCK_LOGITS // len(hidden))
    wanted = weight[labels]
    blocks = []
    peaks = []
    sums = []
    for part in weight.split(size):
        logits = matmul(hidden, part)
        peaks.append(logits.amax(dim=1, keepdim=True))
        # Smaller values would be subnormal in the matmuls below, which is very slow.
        blocks.append(logits.sub_(peaks[-1]).clamp_(min=-40).exp_())
        sums.append(blocks[-1].sum(dim=1, keepdim=True))
    normaliser = (torch.cat(peaks, dim=1) + torch.cat(sums, dim=1).log()).logsumexp(dim=1, keepdim=True)
    shares = [(peak - normaliser).clamp_(min=-30).exp_() for peak in peaks]  # times its block, the probabilities
    if hidden_gradient is not None:
        torch.neg(wanted, out=hidden_gradient)
        for block, share, part in zip(blocks, shares, weight.split(size), strict=True):
            hidden_gradient.addcmul_(matmul(block, part.T), share)
    if weight_gradient is not None:
        weight_gradient.index_add_(0, labels, hidden, alpha=-1)
        for block, share, part_gradient in zip(blocks, shares, weight_gradient.split(size), strict=True):
            part_gradient.addmm_(block.T, hidden * share)
    return (normaliser[:, 0] - (hidden * wanted).sum(dim=1)).sum()
