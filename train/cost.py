"""What training a model costs, in operations and in memory."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch

from codexlab.models.multimodal import text_modules, text_parameters
from codexlab.problems.prompts import Example
from codexlab.train.config import TrainConfig

# The backward pass needs about this many values of the model's width, for each token in each layer (Korthikanti et al.
# 2022).
_ACTIVATIONS_PER_LAYER = 17
_BYTES_PER_LOGIT = 12


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes of a model that its cost depends on."""

    parameters: int
    non_embedding_parameters: int
    layers: int
    width: int
    vocabulary: int
    trained_parameters: int  # under LoRA, the adapters'
    has_dropout: bool = False

    @classmethod
    def of(cls, model: Any) -> "Shape":
        """Measure a model. Of a multimodal one, only the text model counts."""
        head = model.get_output_embeddings()
        vocabulary, width = head.weight.shape
        tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
        embedding_ids = {id(module.weight) for module in [*tables, head]}

        total = non_embedding = 0
        for parameter in text_parameters(model):
            total += parameter.numel()
            if id(parameter) not in embedding_ids:
                non_embedding += parameter.numel()

        dropouts = [module for module in text_modules(model).values() if isinstance(module, torch.nn.Dropout)]
        return cls(
            parameters=total,
            non_embedding_parameters=non_embedding,
            layers=getattr(model.config.get_text_config(), "num_hidden_layers", 0),
            width=width,
            vocabulary=vocabulary,
            trained_parameters=total,
            has_dropout=any(dropout.p for dropout in dropouts),
        )

    def size(self, embeddings: bool) -> int:
        return self.parameters if embeddings else self.non_embedding_parameters

    def flops(self, examples: Iterable[Example]) -> float:
        """Count the forward and backward passes' operations, without padding, recomputation or masked attention."""
        return sum(
            self.flops_of_tokens(example.tokens_read, example.tokens_read, example.target_tokens)
            for example in examples
        )

    def flops_of_tokens(self, tokens_read: int, sequence_length: float, target_tokens: int) -> float:
        """Count them for tokens that are parts of sequences of this length."""
        trains_all_weights = self.trained_parameters >= self.parameters
        per_weight = 6 if trains_all_weights else 4  # a frozen weight needs no gradient of its own
        matmuls_per_token = per_weight * self.non_embedding_parameters
        attention_per_token = 6 * self.layers * self.width * sequence_length
        head = per_weight * target_tokens * self.vocabulary * self.width  # it sees only targets
        return float(tokens_read * (matmuls_per_token + attention_per_token) + head)

    def memory_gib(self, config: TrainConfig, sequence: int, devices: int, uses_bf16: bool) -> dict[str, float]:
        """Estimate one device's memory under each engine, for sequences of this many tokens."""
        assert config.batch_size, "the plan works it out"
        value_bytes = 2 if uses_bf16 else 4
        tokens = min(config.micro_batch_size, math.ceil(config.batch_size / devices)) * sequence
        if config.rl:  # a micro-batch is filled with groups, up to a number of tokens
            group_tokens = sequence + config.rl.n * (config.rl.max_new_tokens or 0)
            own_groups = math.ceil(config.batch_size / devices)
            tokens = min(config.micro_batch_size * config.context_length, own_groups * group_tokens)

        if config.gradient_checkpointing:  # each layer's input, and all of the one layer that is being recomputed
            activations_per_token = self.layers + _ACTIVATIONS_PER_LAYER
        else:
            activations_per_token = self.layers * _ACTIVATIONS_PER_LAYER
        activation_bytes = tokens * self.width * activations_per_token * value_bytes
        frozen_bytes = value_bytes * self.parameters if config.lora else 0

        estimates = {}
        for engine, per_parameter in _bytes_per_trained_parameter(devices, uses_bf16).items():
            total = per_parameter * self.trained_parameters + activation_bytes
            if engine == "ZeRO-3":
                total += frozen_bytes / devices
                total += _BYTES_PER_LOGIT * tokens * self.vocabulary  # the others take the logits a chunk at a time
            else:
                total += frozen_bytes
            estimates[engine] = round(total / 2**30, 2)
        return estimates


def _bytes_per_trained_parameter(devices: int, uses_bf16: bool) -> dict[str, float]:
    """In fp32, a parameter takes 16 bytes: 4 each for its value, its gradient and Adam's two moments."""
    ddp = 16
    if uses_bf16:  # autocast keeps a bf16 copy
        ddp += 2
    if devices > 1:  # DDP's buckets hold the gradients once more, until the last micro-batch's are copied into them
        ddp += 4

    working_copy = 2 if uses_bf16 else 4  # ZeRO computes with this, beside the fp32 weight that it shards
    return {
        "one device or DDP": ddp,
        "ZeRO-1": working_copy + 4 + 12 / devices,
        "ZeRO-2": working_copy + 16 / devices,
        "ZeRO-3": (working_copy + 16) / devices,
    }
