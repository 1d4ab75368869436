"""A fused linear cross-entropy: the output layer and the loss in one.

The forward pass works through the tokens in chunks and computes the gradients as it goes, so no logits are kept.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from codexlab.models.kernels.matmul import matmul, pad_vocabulary, suits_onednn

LOGITS_AT_ONCE = {"cpu": 2**26, "gpu": 2**27}
BLOCK_LOGITS = 2**21  # as many as stay in a CPU's cache


def head_loss(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the summed cross-entropy of the logits `hidden @ weight.T`."""
    loss: torch.Tensor = _HeadLoss.apply(hidden, weight, labels, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return loss


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, needs_grad: bool) -> Any:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        loss = torch.zeros((), device=hidden.device)
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = None
        if needs_grad and weight.requires_grad:
            weight_gradient = torch.zeros_like(weight, dtype=torch.float32)

        chunk_loss: Callable[..., torch.Tensor]
        if suits_onednn(hidden, weight):
            chunk_loss = _blockwise_loss
            matrix = weight
        else:
            chunk_loss = functools.partial(_dense_loss, len(weight))
            matrix = pad_vocabulary(weight, dtype)

        max_logits = LOGITS_AT_ONCE["cpu" if device == "cpu" else "gpu"]
        count = math.ceil(len(hidden) * len(weight) / max_logits)
        chunks = zip(hidden.chunk(count), labels.chunk(count), hidden_gradient.chunk(count), strict=True)
        for hidden_chunk, label_chunk, gradient_chunk in chunks:
            wanted_gradient = gradient_chunk if needs_grad else None
            loss += chunk_loss(hidden_chunk.to(dtype), matrix, label_chunk, wanted_gradient, weight_gradient)
        ctx.gradients = hidden_gradient, weight_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> Any:
        hidden_gradient, weight_gradient = ctx.gradients
        ctx.gradients = None
        hidden_gradient.mul_(scale)
        if weight_gradient is not None:
            weight_gradient.mul_(scale)
        return hidden_gradient, weight_gradient, None, None


def _dense_loss(
    vocabulary: int,
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """Return the summed loss. Write `hidden_gradient` and add to `weight_gradient`, where they are wanted."""
    logits = hidden @ weight.T
    logits[:, vocabulary:].fill_(-torch.inf)  # the weight's padding
    logprobs = logits.log_softmax(dim=1, dtype=torch.float32)
    label_logprobs = logprobs.gather(1, labels[:, None])
    if hidden_gradient is not None:
        # The logits' gradient is the probabilities, less 1 at each label. It reuses the logits' memory.
        logits_gradient = torch.exp(logprobs, out=logits)
        logits_gradient.scatter_(1, labels[:, None], label_logprobs.expm1().to(logits))
        hidden_gradient.copy_(logits_gradient @ weight)
        if weight_gradient is not None:
            weight_gradient += (logits_gradient.T @ hidden)[:vocabulary]
    return -label_logprobs.sum()


def _blockwise_loss(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """Do as `_dense_loss` on a CPU, in blocks of the vocabulary, each exponentiated while it is in the CPU's cache."""
    block_size = max(1, BLOCK_LOGITS // len(hidden))
    label_weights = weight[labels]
    exponentials = []
    maxima = []
    sums = []
    for weight_block in weight.split(block_size):
        logits = matmul(hidden, weight_block)
        maximum = logits.amax(dim=1, keepdim=True)
        # Smaller values would be subnormal in the matmuls below, which is very slow.
        exponential = logits.sub_(maximum).clamp_(min=-40).exp_()
        maxima.append(maximum)
        exponentials.append(exponential)
        sums.append(exponential.sum(dim=1, keepdim=True))
    block_logsumexps = torch.cat(maxima, dim=1) + torch.cat(sums, dim=1).log()
    logsumexp = block_logsumexps.logsumexp(dim=1, keepdim=True)

    # A block's probabilities are its exponentials times its scale. Each gradient is their term, less the labels'.
    scales = [(maximum - logsumexp).clamp_(min=-30).exp_() for maximum in maxima]
    if hidden_gradient is not None:
        torch.neg(label_weights, out=hidden_gradient)
        for exponential, scale, weight_block in zip(exponentials, scales, weight.split(block_size), strict=True):
            hidden_gradient.addcmul_(matmul(exponential, weight_block.T), scale)
    if weight_gradient is not None:
        weight_gradient.index_add_(0, labels, hidden, alpha=-1)
        gradient_blocks = weight_gradient.split(block_size)
        for exponential, scale, gradient_block in zip(exponentials, scales, gradient_blocks, strict=True):
            gradient_block.addmm_(exponential.T, hidden * scale)
    label_logits = (hidden * label_weights).sum(dim=1)
    return (logsumexp[:, 0] - label_logits).sum()
