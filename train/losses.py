"""What the trainer minimises: the `Loss` interface, and the next-token loss of the paper's objectives."""

import abc
import contextlib
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from codexlab.io.jsonl import Row
from codexlab.models.kernels.custom_attention import CustomAttention
from codexlab.models.kernels.packed_attention import PackedAttention
from codexlab.models.kernels.training import known_padding
from codexlab.models.loading import accepts
from codexlab.train.data.batches import IDLE, Tensors, collate
from codexlab.train.objectives import MASKED
from codexlab.train.target_head import TargetHead


class Loss(torch.nn.Module, abc.ABC):
    """A model together with its loss. It is a module, so that DDP and DeepSpeed see all of the forward pass.

    It is called with a micro-batch's tensors, and returns a vector of `num_terms` terms, each summed over the
    micro-batch's targets. Training minimises their total. The first is the main term, which validation measures.
    """

    num_terms: int

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    @abc.abstractmethod
    def metrics(self, sums: Sequence[float], target_tokens: int) -> Row:
        """Return what to log for a step, "loss" included, given each term's sum over the step's targets."""

    @abc.abstractmethod
    def idle_batch(self, device: torch.device) -> Tensors:
        """Return a tiny micro-batch, for an engine that needs a forward and backward pass but has no data."""


class TargetLoss(Loss):
    """The cross-entropy of the target tokens and, as a second term, a mixture of experts' auxiliary loss.

    Logits are computed only where there is a target and, if the model's head allows it, a chunk at a time.

    Args:
        model: Any Hugging Face causal model.
        head: How to run its head. By default, as for a model whose weights are not sharded.
    """

    num_terms = 2

    def __init__(self, model: Any, head: TargetHead | None = None) -> None:
        super().__init__(model)
        self._takes_positions = accepts(model, "position_ids")
        self._head = head or TargetHead(model)
        self._custom_attention = CustomAttention(model)
        self._router_weight = router_weight(model)

    def forward(
        self,
        input_ids: Tensor,
        mask: Tensor | None,
        labels: Tensor,
        target_indices: Tensor,
        packed_positions: Tensor | None = None,
        attention: PackedAttention | None = None,
    ) -> Tensor:
        def select_targets(values: Tensor) -> Tensor:
            labelled_columns = values[:, -labels.shape[1] :]
            return labelled_columns.flatten(0, 1).index_select(0, target_indices)

        balances_experts = bool(self._router_weight) and self.training
        arguments: Row = {"input_ids": input_ids, "use_cache": False}
        if balances_experts:
            arguments["output_router_logits"] = True
        if packed_positions is None:
            arguments |= self._padding_arguments(input_ids, mask, labels, balances_experts)
        else:  # given no mask, transformers makes one from the positions
            arguments["position_ids"] = packed_positions

        # The attention stays in place after this call, since gradient checkpointing runs the layers again.
        if attention:
            self._custom_attention.install(attention)
            arguments["attend"] = attention
        else:
            self._custom_attention.remove()

        targets = select_targets(labels)
        with known_padding(mask is not None) if packed_positions is None else contextlib.nullcontext():
            cross_entropy, _, output = self._head.run(self.model, arguments, select_targets, targets)

        if balances_experts:
            auxiliary = self._router_weight * len(targets) * output.aux_loss
        else:
            auxiliary = torch.zeros_like(cross_entropy)
        return torch.stack([cross_entropy, auxiliary.to(cross_entropy)])

    def metrics(self, sums: Sequence[float], target_tokens: int) -> Row:
        cross_entropy, auxiliary = sums
        metrics = {"loss": (cross_entropy + auxiliary) / target_tokens}
        if auxiliary:
            metrics["aux_loss"] = auxiliary / target_tokens
        return metrics

    def idle_batch(self, device: torch.device) -> Tensors:
        return collate(IDLE, device)

    def _padding_arguments(self, input_ids: Tensor, mask: Tensor | None, labels: Tensor, balances_experts: bool) -> Row:
        attention_mask = torch.ones_like(input_ids) if mask is None else mask
        arguments: Row = {"attention_mask": attention_mask}
        if mask is not None and self._takes_positions:  # positions count from the end of the left padding
            arguments["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)
        if balances_experts:
            # The experts' load must count no padding, so the padding after a row's last target is masked too.
            is_target = functional.pad(labels != MASKED, (input_ids.shape[1] - labels.shape[1], 0))
            targets_from_here_on = is_target.flip(1).cumsum(1).flip(1)
            arguments["attention_mask"] = (targets_from_here_on > 0) * attention_mask
        return arguments


def router_weight(model: Any) -> float:
    """Return the weight of the auxiliary loss, or 0 for a model without experts."""
    # The config cannot tell: a dense member of a family with experts has this weight too, and no router.
    if not any(re.search("expert|router|moe", name) for name, _ in model.named_parameters()):
        return 0
    text_config = model.config.get_text_config()
    weight = getattr(text_config, "router_aux_loss_coef", None) or getattr(model, "aux_loss_coef", 0)
    return float(weight)
