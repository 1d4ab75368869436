"""What training a model costs, in operations."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from codexlab.models.multimodal import text_modules, text_parameters
from codexlab.problems.prompts import Example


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
