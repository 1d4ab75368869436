"""The loss on target tokens, with logits only where there is a target, a chunk at a time."""

from typing import Any

import torch
from torch.nn import functional

from codexlab.models.kernels.head_loss import head_loss
from codexlab.models.loading import accepts
from codexlab.train.objectives import MASKED


class TargetLoss(torch.nn.Module):
    """The loss summed over a batch's targets. It is a module so that DDP and DeepSpeed see all of the forward pass.

    Args:
        model: Any Hugging Face causal model.
        must_call_head: ZeRO-3 gathers a layer's weights only while that layer is being called.
    """

    def __init__(self, model: Any, must_call_head: bool = False) -> None:
        super().__init__()
        self.model: Any = model
        self._must_call_head = must_call_head
        self._takes_positions = accepts(model, "position_ids")
        self._takes_logits_to_keep = accepts(model, "logits_to_keep")
        self._has_plain_head = _has_plain_head(model)

    def forward(self, input_ids: torch.Tensor, mask: torch.Tensor | None, labels: torch.Tensor) -> torch.Tensor:
        columns = labels.shape[1]
        arguments: dict[str, Any] = {"input_ids": input_ids, "attention_mask": mask, "use_cache": False}
        if mask is not None and self._takes_positions:
            arguments["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)
        if not self._has_plain_head:
            arguments |= {"logits_to_keep": columns} if self._takes_logits_to_keep else {}
            logits = self.model(**arguments).logits[:, -columns:].float().flatten(0, 1)
            return functional.cross_entropy(logits, labels.flatten(), ignore_index=MASKED, reduction="sum")
        is_target = labels != MASKED
        head = self.model.get_output_embeddings()
        hidden = self.model.base_model(**arguments)[0][:, -columns:][is_target]
        if self._must_call_head:
            return functional.cross_entropy(head(hidden).float(), labels[is_target], reduction="sum")
        return head_loss(hidden, head.weight, labels[is_target])


@torch.no_grad()
def _has_plain_head(model: Any) -> bool:
    """Whether the logits are one matmul away from the last hidden state; some models scale or cap them."""
    head = model.get_output_embeddings()
    if not isinstance(head, torch.nn.Linear) or head.bias is not None or model.base_model is model:
        return False
    arguments = {"input_ids": torch.arange(2, device=model.device)[None], "use_cache": False}
    hidden = model.eval().base_model(**arguments)[0]
    return hidden.shape[-1] == head.in_features and torch.equal(head(hidden), model(**arguments).logits)
