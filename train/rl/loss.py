"""The policy gradient: each token's cross-entropy, weighted by its sample's advantage.

A step's samples come from the weights that it updates, so there is no clipping and no older policy to keep. But the
sampler may compute in another precision or with other kernels than the trainer. So each token is also weighted by the
ratio of the trainer's probability to the sampler's, up to a cap: truncated importance sampling (Yao et al. 2025).
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from codexlab.io.jsonl import Row
from codexlab.models.kernels.custom_attention import CustomAttention, trial_failure, why_attention_cannot_be_replaced
from codexlab.models.kernels.training import known_padding
from codexlab.models.kernels.tree_attention import TreeAttention
from codexlab.train.data.batches import Tensors
from codexlab.train.losses import Loss
from codexlab.train.rl.layout import Episode, as_rows, as_trees
from codexlab.train.target_head import TargetHead

_MAX_IMPORTANCE_RATIO = 2.0
IDLE_EPISODES = [Episode((0, 0), (0.0,), 0.0)]
_PROBE_EPISODES = [Episode((11, 42, 7, 23, 5, 9), (0.0,), 0.0), Episode((11, 42, 31, 3, 9), (0.0,), 0.0)]


class PolicyLoss(Loss):
    """The second term is only logged, and has no gradient: how far the sampler's log-probabilities were off.

    Args:
        model: Any Hugging Face causal model.
        temperature: The samples'.
        head: How to run its head. By default, as for a model whose weights are not sharded.
    """

    num_terms = 2

    def __init__(self, model: Any, temperature: float, head: TargetHead | None = None) -> None:
        super().__init__(model)
        self._temperature = temperature
        self._head = head or TargetHead(model)
        self._custom_attention = CustomAttention(model)

    def train(self, mode: bool = True) -> Self:
        """Leave dropout off, as it is for the sampler. Only what gradient checkpointing asks is told of training."""
        super().train(False)
        self.training = self.model.training = mode
        for module in self.model.modules():
            if isinstance(module, GradientCheckpointingLayer) and module.gradient_checkpointing:
                module.training = mode
        return self

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor | None,
        attention: TreeAttention | None,
        target_indices: Tensor,
        labels: Tensor,
        advantages: Tensor,
        samples: Tensor,
        sampler_logprobs: Tensor,
    ) -> Tensor:
        def select_targets(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, target_indices)

        def weigh(logprobs: Tensor, rows: slice) -> Tensor:
            importance_ratios = (logprobs - sampler_logprobs[rows]).exp().clamp(max=_MAX_IMPORTANCE_RATIO)
            return advantages[rows] * importance_ratios

        # The attention stays in place after this call, since gradient checkpointing runs the layers again.
        if attention:
            self._custom_attention.install(attention)
            arguments: Row = {"position_ids": positions, "attend": attention}
        else:
            self._custom_attention.remove()
            arguments = {"attention_mask": torch.ones_like(input_ids)}

        with known_padding(False):
            arguments |= {"input_ids": input_ids, "use_cache": False}
            loss, logprobs, _ = self._head.run(self.model, arguments, select_targets, labels, weigh, self._temperature)

        gap = (samples * (logprobs - sampler_logprobs).abs()).sum()
        return torch.stack([loss, gap])

    def metrics(self, sums: Sequence[float], target_tokens: int) -> Row:
        loss, gap = sums
        return {"loss": loss / target_tokens, "logprob_gap": gap / target_tokens}

    def idle_batch(self, device: torch.device) -> Tensors:
        return as_rows(IDLE_EPISODES, device)


def why_trees_cannot_be_read(model: Any, longest_sequence: int) -> str | None:
    """Return what keeps the model from giving the same logits for a prefix tree as for its branches, one by one."""

    def find_logits() -> Tensor:
        tree = as_trees(_PROBE_EPISODES, model.device)
        attend = tree.attention
        assert attend
        with CustomAttention(model).using(attend):
            output = model(input_ids=tree.input_ids, position_ids=tree.positions, use_cache=False, attend=attend)
        logits: Tensor = output.logits
        return logits[0, -1]

    last_branch = _PROBE_EPISODES[-1].ids[:-1]
    return why_attention_cannot_be_replaced(model, longest_sequence) or trial_failure(model, last_branch, find_logits)
