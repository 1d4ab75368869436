"""A fused linear cross-entropy: the output layer and the loss in one.

The forward pass works through the tokens in chunks and computes the gradients as it goes, so no logits are kept.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from codexlab.models.kernels.matmul import matmul, pad_vocabulary, suits_onednn, sum_of_outer_products

LOGITS_AT_ONCE = {"cpu": 2**26, "gpu": 2**27}
BLOCK_LOGITS = 2**21  # as many as stay in a CPU's cache


# Takes some tokens' log-probabilities and their place among all the tokens, and returns their weights in the loss.
Weigh = Callable[[torch.Tensor, slice], torch.Tensor]
_WeighChunk = Callable[[torch.Tensor], torch.Tensor]


def equal_weights(logprobs: torch.Tensor, rows: slice) -> torch.Tensor:
    return torch.ones_like(logprobs)


def head_loss(
    hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, weigh: Weigh = equal_weights
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weighted sum of the cross-entropies under `hidden @ weight.T`, and the labels' log-probabilities.

    No gradient flows through the weights or the returned log-probabilities.
    """
    loss, logprobs = _HeadLoss.apply(hidden, weight, labels, weigh, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return loss, logprobs


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, weigh: Weigh, needs_grad: bool
    ) -> Any:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = None
        if needs_grad and weight.requires_grad:
            weight_gradient = torch.zeros_like(weight, dtype=torch.float32)

        run_chunk: Callable[..., torch.Tensor]
        if suits_onednn(hidden, weight):
            run_chunk = _blockwise_logprobs
            matrix = weight
        else:
            run_chunk = functools.partial(_dense_logprobs, len(weight))
            matrix = pad_vocabulary(weight, dtype)

        max_logits = LOGITS_AT_ONCE["cpu" if device == "cpu" else "gpu"]
        chunk_count = math.ceil(len(hidden) * len(weight) / max_logits)
        chunk_size = math.ceil(len(hidden) / chunk_count)
        logprobs = torch.empty(len(hidden), device=hidden.device)
        for start in range(0, len(hidden), chunk_size):
            rows = slice(start, start + chunk_size)
            wanted_gradient = hidden_gradient[rows] if needs_grad else None
            weigh_chunk = functools.partial(_weigh_rows, weigh, rows)
            logprobs[rows] = run_chunk(
                hidden[rows].to(dtype), matrix, labels[rows], weigh_chunk, wanted_gradient, weight_gradient
            )
        ctx.gradients = hidden_gradient, weight_gradient
        ctx.mark_non_differentiable(logprobs)
        return -(weigh(logprobs, slice(None)) * logprobs).sum(), logprobs

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor, _: torch.Tensor) -> Any:
        hidden_gradient, weight_gradient = ctx.gradients
        ctx.gradients = None
        hidden_gradient.mul_(scale)
        if weight_gradient is not None:
            weight_gradient.mul_(scale)
        return hidden_gradient, weight_gradient, None, None, None


def _weigh_rows(weigh: Weigh, rows: slice, logprobs: torch.Tensor) -> torch.Tensor:
    """Return the rows' weights as a column."""
    return weigh(logprobs, rows)[:, None]


def _dense_logprobs(
    vocabulary: int,
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    weigh: _WeighChunk,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """Return the labels' log-probabilities. Write `hidden_gradient` and add to `weight_gradient`, where wanted."""
    logits = hidden @ weight.T
    logits[:, vocabulary:].fill_(-torch.inf)  # the weight's padding
    logprobs = logits.log_softmax(dim=1, dtype=torch.float32)
    label_logprobs = logprobs.gather(1, labels[:, None])
    if hidden_gradient is not None:
        # The logits' gradient is the probabilities, less 1 at each label. It reuses the logits' memory.
        logits_gradient = torch.exp(logprobs, out=logits)
        logits_gradient.scatter_(1, labels[:, None], label_logprobs.expm1().to(logits))
        token_weights = weigh(label_logprobs[:, 0])
        hidden_gradient.copy_((logits_gradient @ weight) * token_weights)
        if weight_gradient is not None:
            weight_gradient += (logits_gradient.T @ (hidden * token_weights).to(hidden))[:vocabulary]
    return label_logprobs[:, 0]


def _blockwise_logprobs(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    labels: torch.Tensor,
    weigh: _WeighChunk,
    hidden_gradient: torch.Tensor | None,
    weight_gradient: torch.Tensor | None,
) -> torch.Tensor:
    """Do as `_dense_logprobs` on a CPU, in blocks of the vocabulary, each exponentiated while it is in the cache."""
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
    label_logprobs = (hidden * label_weights).sum(dim=1) - logsumexp[:, 0]
    token_weights = weigh(label_logprobs)

    # A block's probabilities are its exponentials times its scale. Each gradient is their term, less the labels'.
    scales = [(maximum - logsumexp).clamp_(min=-30).exp_() for maximum in maxima]
    if hidden_gradient is not None:
        torch.neg(label_weights, out=hidden_gradient)
        for exponential, scale, weight_block in zip(exponentials, scales, weight.split(block_size), strict=True):
            hidden_gradient.addcmul_(matmul(exponential, weight_block.T), scale)
        hidden_gradient.mul_(token_weights)
    if weight_gradient is not None:
        weighted_hidden = hidden * token_weights
        weight_gradient.index_add_(0, labels, weighted_hidden, alpha=-1)
        gradient_blocks = weight_gradient.split(block_size)
        for exponential, scale, gradient_block in zip(exponentials, scales, gradient_blocks, strict=True):
            gradient_block.add_(sum_of_outer_products(exponential, weighted_hidden * scale))
    return label_logprobs
