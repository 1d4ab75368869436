"""Runs a model up to its cross-entropy, with logits only where there is a target."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from codexlab.io.jsonl import Row
from codexlab.models.kernels.head_loss import Weigh, equal_weights, head_loss
from codexlab.models.kernels.training import known_padding

Select = Callable[[Tensor], Tensor]  # from a value for each row and token, picks those that predict a target


class HeadResult(NamedTuple):
    loss: Tensor  # the weighted sum of the targets' cross-entropies
    logprobs: Tensor  # of the targets, with no gradient
    output: Any  # the model's, without usable logits


class TargetHead:
    """If the model's logits are one matmul away from its last hidden state, they are computed a chunk at a time."""

    def __init__(self, model: Any, shards_weights: bool = False) -> None:
        head = model.get_output_embeddings()
        # A wrapper's weights belong to the layers inside it, which would stay sharded.
        is_whole_in_its_call = type(head) is torch.nn.Linear or not shards_weights
        is_matmul = not hasattr(head, "lora_A") and getattr(head, "bias", None) is None
        self.is_fused = is_whole_in_its_call and is_matmul and _passes_logits_on(model)

    def run(
        self,
        model: Any,
        arguments: Row,
        select: Select,
        labels: Tensor,
        weigh: Weigh = equal_weights,
        temperature: float = 1,
    ) -> HeadResult:
        head = model.get_output_embeddings()
        if self.is_fused:
            # The loss takes the place of the head's own work, since only then does ZeRO-3 gather its weights. It comes
            # out of the model in place of the logits.
            fused_logprobs = []

            def loss_for_logits(hidden: Tensor) -> Tensor:
                targets_hidden = select(hidden) if temperature == 1 else select(hidden) / temperature
                loss, logprobs = head_loss(targets_hidden, head.weight, labels, weigh)
                fused_logprobs.append(logprobs)
                return loss.view(1, 1, 1)

            with _with_forward(head, loss_for_logits):
                output = model(**arguments)
            return HeadResult(output.logits.view(()), fused_logprobs[0], output)

        head_calls = []

        def select_input(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            head_calls.append(module)
            return select(inputs[0])[None]

        with head.register_forward_pre_hook(select_input):
            output = model(**arguments)
        # A model that never calls its head has computed the logits of every position.
        logits = (output.logits[0] if head_calls else select(output.logits)).float()
        cross_entropies = functional.cross_entropy(
            logits if temperature == 1 else logits / temperature, labels, reduction="none"
        )
        logprobs = -cross_entropies.detach()
        return HeadResult((weigh(logprobs, slice(None)) * cross_entropies).sum(), logprobs, output)


@contextlib.contextmanager
def _with_forward(module: Any, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    earlier = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if earlier:
            module.forward = earlier


@torch.no_grad()
def _passes_logits_on(model: Any) -> bool:
    """Return whether the model gives its head's output unchanged. Some scale it, cap it, round it or cut it."""
    marker = torch.tensor([[[12345.678, -0.1]]], device=model.device)
    ids = torch.arange(2, device=model.device)[None]
    with _with_forward(model.get_output_embeddings(), lambda _: marker.clone()), known_padding(False):
        try:
            logits = model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        except Exception:  # a model that does more with its head's output can fail on the marker in any way
            return False
    return logits.dtype == marker.dtype and torch.equal(logits, marker)
