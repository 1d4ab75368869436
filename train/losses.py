"""What the trainer minimises: the `Loss` interface, and the next-token loss of the paper's objectives."""

import abc
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from codexlab.io.jsonl import Row
from codexlab.models.kernels.head_loss import head_loss
from codexlab.models.kernels.training import known_padding
from codexlab.models.loading import accepts
from codexlab.train.data.batches import IDLE, Tensors, collate
from codexlab.train.objectives import MASKED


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
        must_call_head: Never use the head's weights directly. ZeRO-3 gathers a layer's weights only during its call.
    """

    num_terms = 2

    def __init__(self, model: Any, must_call_head: bool = False) -> None:
        super().__init__(model)
        self._takes_positions = accepts(model, "position_ids")
        self._fuses_head = not must_call_head and has_plain_head(model)
        self._router_weight = _router_weight(model)

    def forward(self, input_ids: Tensor, mask: Tensor | None, labels: Tensor, target_indices: Tensor) -> Tensor:
        def select_targets(values: Tensor) -> Tensor:
            labelled_columns = values[:, -labels.shape[1] :]
            return labelled_columns.flatten(0, 1).index_select(0, target_indices)

        targets = select_targets(labels)
        balances_experts = bool(self._router_weight) and self.training
        arguments = self._model_arguments(input_ids, mask, labels, balances_experts)

        head = self.model.get_output_embeddings()
        with known_padding(mask is not None), select_head_input(head, select_targets, self._fuses_head) as hidden:
            output = self.model(**arguments)

        if self._fuses_head:
            cross_entropy = head_loss(hidden[0], head.weight, targets)
        else:
            # A model that never calls its head has computed the logits of every position.
            logits = output.logits[0] if hidden else select_targets(output.logits)
            cross_entropy = functional.cross_entropy(logits.float(), targets, reduction="sum")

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

    def _model_arguments(self, input_ids: Tensor, mask: Tensor | None, labels: Tensor, balances_experts: bool) -> Row:
        attention_mask = torch.ones_like(input_ids) if mask is None else mask
        arguments: Row = {"input_ids": input_ids, "attention_mask": attention_mask, "use_cache": False}
        if mask is not None and self._takes_positions:  # positions count from the end of the left padding
            arguments["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)
        if balances_experts:
            # The experts' load must count no padding, so the padding after a row's last target is masked too.
            is_target = functional.pad(labels != MASKED, (input_ids.shape[1] - labels.shape[1], 0))
            targets_from_here_on = is_target.flip(1).cumsum(1).flip(1)
            arguments["attention_mask"] = (targets_from_here_on > 0) * attention_mask
            arguments["output_router_logits"] = True
        return arguments


@contextlib.contextmanager
def select_head_input(head: Any, select: Callable[[Tensor], Tensor], skip_head: bool) -> Iterator[list[Tensor]]:
    """Give the head only the hidden states that `select` picks, as one sequence, and collect them in the yielded list.

    With `skip_head`, the head gets an empty sequence, so that it computes nothing.
    """
    selected: list[Tensor] = []

    def hook(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        hidden = select(inputs[0])
        selected.append(hidden)
        if skip_head:
            return hidden[None, :0]
        return hidden[None]

    with head.register_forward_pre_hook(hook):
        yield selected


def _router_weight(model: Any) -> float:
    """Return the weight of the auxiliary loss, or 0 for a model without experts."""
    # The config cannot tell: a dense member of a family with experts has this weight too, and no router.
    if not any(re.search("expert|router|moe", name) for name, _ in model.named_parameters()):
        return 0
    text_config = model.config.get_text_config()
    weight = getattr(text_config, "router_aux_loss_coef", None) or getattr(model, "aux_loss_coef", 0)
    return float(weight)


@torch.no_grad()
def has_plain_head(model: Any) -> bool:
    """Return whether the logits are one matmul away from the last hidden state. Some models scale or cap them."""
    head = model.get_output_embeddings()
    has_adapter = hasattr(head, "lora_A")  # a new adapter adds nothing yet, so the trial below would miss it
    if has_adapter or getattr(head, "bias", None) is not None:
        return False

    two_tokens = torch.arange(2, device=model.device)[None]
    with select_head_input(head, lambda states: states[0], skip_head=False) as hidden:
        logits = model.eval()(input_ids=two_tokens, use_cache=False).logits
    if not hidden:
        return False
    return torch.equal(head(hidden[0][None]).float(), logits.float())
