"""All that follows from a config before anything is spent: the model, the data, the steps and the rate."""

import dataclasses
from pathlib import Path
from typing import Any

from codexlab.io.files import read_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.embeddings import grow_embeddings
from codexlab.models.loading import context_limit, fresh_model, load_model, resolve_precision, weightless_model
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.sets import ProblemSet
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data import Data, Order, corpus_data, problem_data
from codexlab.train.files import LINEAGE
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.schedule import learning_rate_for_size


@dataclasses.dataclass(frozen=True)
class Plan:
    config: TrainConfig
    model: Any
    shape: Shape
    codec: Codec
    embeddings_added: int
    context_length: int
    data: Data
    order: Order
    learning_rate: float
    codex_learning_rate: float  # of the Codex that this model is or descends from

    def counts(self) -> Row:
        return {
            "objective": self.config.objective,
            "started_from": self.config.model or "random weights",
            "data": self.config.data,
            "parameters": self.shape.parameters,
            "non_embedding_parameters": self.shape.non_embedding_parameters,
            "embeddings_added": self.embeddings_added,
            "context_length": self.context_length,
            "train_sequences": self.data.train.size,
            "heldout_sequences": self.data.heldout.size,
            "dropped": self.data.dropped,
            "learning_rate": self.learning_rate,
            "steps_planned": self.order.steps,
            "passes_planned": self.order.examples / self.data.train.size,
        }

    def estimate(self, devices: int) -> Row:
        split = self.data.train
        uses_bf16 = resolve_precision(self.config.precision) == "bf16"
        examples = [split.example(index) for index in split.spread(1000)]
        longest = max(example.tokens_read for example in examples)
        return {
            **self.counts(),
            "tokens": round(self.order.examples * split.target_tokens / split.size),
            "flops": self.shape.flops(examples) / len(examples) * self.order.examples,
            "checkpoint_gib": round(12 * self.shape.parameters / 2**30, 2),
            "devices": devices,
            "precision": "bf16" if uses_bf16 else "fp32",
            "estimated_gib_a_device": self.shape.memory_gib(self.config, longest, devices, uses_bf16),
        }


def make_plan(config: TrainConfig, source: PackedTokens | ProblemSet, with_weights: bool = True) -> Plan:
    model, codec, added = _starting_model(config, source, with_weights)
    context_length = min(config.context_length, context_limit(model) or config.context_length)
    if context_length < config.context_length:
        say(f"  the context is {context_length} tokens, the most that this model reads")
    if isinstance(source, PackedTokens):
        data = corpus_data(source, context_length)
    else:
        data = problem_data(source.problems, codec, config, context_length)
    shape = Shape.of(model)
    order = Order(data.train, config)
    if order.steps <= config.optim.warmup_steps:
        warn(f"all {order.steps} steps are warm-up, so the rate never decays. Lower optim.warmup_steps.")
    rates = _learning_rates(config, shape.non_embedding_parameters)
    return Plan(config, model, shape, codec, added, context_length, data, order, *rates)


def _starting_model(
    config: TrainConfig, source: PackedTokens | ProblemSet, with_weights: bool
) -> tuple[Any, Codec, int]:
    """The model, the tokenizer that it will be saved with, and the number of tokens that are new to it."""
    packed = Codec(load_tokenizer(source.tokenizer)) if isinstance(source, PackedTokens) else None
    if config.model is None:
        assert config.fresh and packed
        return fresh_model(config.fresh, packed, "cpu" if with_weights else "meta"), packed, 0
    model = (load_model if with_weights else weightless_model)(config.model)
    own = Codec(load_tokenizer(config.model))
    return model, packed or own, grow_embeddings(model, own, packed) if packed else 0


def _learning_rates(config: TrainConfig, parameters: int) -> tuple[float, float]:
    if not OBJECTIVES[config.objective].is_supervised:
        learning_rate = config.optim.learning_rate or learning_rate_for_size(parameters)
        return learning_rate, learning_rate
    assert config.model
    lineage = Path(locate_pretrained(config.model), LINEAGE)
    codex_learning_rate = (
        read_json(lineage)["codex_learning_rate"] if lineage.is_file() else learning_rate_for_size(parameters)
    )
    return config.optim.learning_rate or codex_learning_rate / 10, codex_learning_rate
