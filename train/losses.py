"""The loss on target tokens, with logits only where there is a target, a chunk at a time."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from codexlab.models.kernels.head_loss import head_loss
from codexlab.models.kernels.masks import known_padding
from codexlab.models.loading import accepts
from codexlab.train.objectives import MASKED


class TargetLoss(torch.nn.Module):
    """The cross-entropy and a mixture of experts' auxiliary loss, each summed over a batch's targets.

    It is a module so that DDP and DeepSpeed see all of the forward pass.

    Args:
        model: Any Hugging Face causal model.
        must_call_head: ZeRO-3 gathers a layer's weights only while that layer is being called.
    """

    def __init__(self, model: Any, must_call_head: bool = False) -> None:
        super().__init__()
        self.model: Any = model
        self._takes_positions = accepts(model, "position_ids")
        self._fuses_head = not must_call_head and _has_plain_head(model)
        self._router_weight = _router_weight(model)

    def forward(self, input_ids: Tensor, mask: Tensor | None, labels: Tensor, places: Tensor) -> Tensor:
        def at_targets(values: Tensor) -> Tensor:
            return values[:, -labels.shape[1] :].flatten(0, 1).index_select(0, places)

        targets = at_targets(labels)
        seen = torch.ones_like(input_ids) if mask is None else mask
        arguments: dict[str, Any] = {"input_ids": input_ids, "attention_mask": seen, "use_cache": False}
        if mask is not None and self._takes_positions:
            arguments["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)
        balances_experts = self._router_weight and self.training
        if balances_experts:  # the experts' load must count no padding, on either side
            is_target = functional.pad(labels != MASKED, (input_ids.shape[1] - labels.shape[1], 0))
            is_read = is_target.flip(1).cumsum(1).flip(1) > 0
            arguments |= {"attention_mask": is_read * seen, "output_router_logits": True}
        head = self.model.get_output_embeddings()
        with known_padding(mask is not None), _feeding(head, at_targets, withhold=self._fuses_head) as chosen:
            output = self.model(**arguments)
        if self._fuses_head:
            loss = head_loss(chosen[0], head.weight, targets)
        else:
            logits = output.logits[0] if chosen else at_targets(output.logits)  # a model may never call its head
            loss = functional.cross_entropy(logits.float(), targets, reduction="sum")
        auxiliary = self._router_weight * len(targets) * output.aux_loss if balances_experts else torch.zeros_like(loss)
        return torch.stack([loss, auxiliary.to(loss)])


@contextlib.contextmanager
def _feeding(head: Any, choose: Callable[[Tensor], Tensor], withhold: bool = False) -> Iterator[list[Tensor]]:
    """The head gets only the chosen hidden states, as one sequence, or none at all. They are yielded too."""
    chosen: list[Tensor] = []

    def hook(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        chosen.append(choose(inputs[0]))
        return chosen[-1][None, : 0 if withhold else None]

    with head.register_forward_pre_hook(hook):
        yield chosen


def _router_weight(model: Any) -> float:
    """That of the auxiliary loss. A dense member of a family with experts has one too, and no router."""
    if not any(re.search("expert|router|moe", name) for name, _ in model.named_parameters()):
        return 0
    text_config = model.config.get_text_config()
    weight = getattr(text_config, "router_aux_loss_coef", None) or getattr(model, "aux_loss_coef", 0)
    return float(weight)


@torch.no_grad()
def _has_plain_head(model: Any) -> bool:
    """Whether the logits are one matmul away from the last hidden state; some models scale or cap them."""
    head = model.get_output_embeddings()
    has_adapter = hasattr(head, "lora_A")  # which adds nothing yet
    if has_adapter or getattr(head, "bias", None) is not None:
        return False
    with _feeding(head, lambda hidden: hidden[0]) as chosen:
        logits = model.eval()(input_ids=torch.arange(2, device=model.device)[None], use_cache=False).logits
    return bool(chosen) and torch.equal(head(chosen[0][None]).float(), logits.float())
