"""What training costs, in operations and in memory, and what a device can do."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from codexlab.models.multimodal import text_modules, text_parameters
from codexlab.problems.prompts import Example
from codexlab.train.config import TrainConfig


@dataclasses.dataclass(frozen=True)
class Shape:
    parameters: int
    non_embedding_parameters: int
    layers: int
    width: int
    vocabulary: int
    trained: int  # of the parameters; under LoRA, the adapters'
    has_dropout: bool = False

    @classmethod
    def of(cls, model: Any) -> "Shape":
        """Of the text model, if the model reads more than text."""
        head = model.get_output_embeddings()
        tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
        embeddings = {id(module.weight) for module in [*tables, head]}
        parameters = text_parameters(model)
        total = sum(parameter.numel() for parameter in parameters)
        inner = sum(parameter.numel() for parameter in parameters if id(parameter) not in embeddings)
        layers = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
        has_dropout = any(isinstance(module, torch.nn.Dropout) and module.p for module in text_modules(model).values())
        return cls(total, inner, layers, head.weight.shape[1], head.weight.shape[0], total, has_dropout)

    def size(self, embeddings: bool) -> int:
        return self.parameters if embeddings else self.non_embedding_parameters

    def flops(self, examples: Iterable[Example]) -> float:
        """Of the forward and backward passes. Padding, recomputation and attention to the future do not count."""
        per_weight = 6 if self.trained >= self.parameters else 4  # a frozen weight needs no gradient of its own
        total = 0.0
        for example in examples:
            read = example.tokens_read
            total += read * (per_weight * self.non_embedding_parameters + 6 * self.layers * self.width * read)
            total += per_weight * example.target_tokens * self.vocabulary * self.width
        return total

    def memory_gib(self, config: TrainConfig, sequence: int, devices: int, uses_bf16: bool) -> dict[str, float]:
        """An estimate for one device, under each back end."""
        assert config.batch_size, "the plan works it out"
        size = 2 if uses_bf16 else 4
        # About 17 values of the model's width are kept for each token in each layer (Korthikanti et al. 2022).
        kept = self.layers + 17 if config.gradient_checkpointing else 17 * self.layers
        tokens = min(config.micro_batch_size, -(-config.batch_size // devices)) * sequence
        activations = tokens * self.width * kept * size
        bytes_a_parameter = {
            # DDP's buckets hold the gradients once more, until the last micro-batch's are copied into them.
            "one device or DDP": 16 + (2 if uses_bf16 else 0) + (4 if devices > 1 else 0),
            "ZeRO-1": size + 4 + 12 / devices,
            "ZeRO-2": size + 16 / devices,
            "ZeRO-3": (size + 16) / devices,
        }
        logits = {"ZeRO-3": 12 * tokens * self.vocabulary}  # the others take them a chunk at a time
        frozen = size * self.parameters if config.lora else 0
        held = {name: each * self.trained + activations for name, each in bytes_a_parameter.items()}
        held = {name: each + frozen / (devices if name == "ZeRO-3" else 1) for name, each in held.items()}
        return {name: round((each + logits.get(name, 0)) / 2**30, 2) for name, each in held.items()}
