"""All that follows from a config before anything is spent: the model, the data, the steps and the rate."""

import collections
import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.loading import context_limit, resolve_precision
from codexlab.outputs.token_shards import PackedTokens
from codexlab.outputs.upgrades import REVISION
from codexlab.problems.prompts import Example
from codexlab.train.config import TrainConfig
from codexlab.train.data import Data, data_of
from codexlab.train.lineage import Lineage, data_key, read_lineage
from codexlab.train.objectives import OBJECTIVES, fill_in_the_middle
from codexlab.train.order import Draw, Order, Seen
from codexlab.train.schedule import batch_factor, learning_rate_for_size
from codexlab.train.sources import Source
from codexlab.train.start import Start, starting_point

_FOLLOWS_THE_BATCH = 4  # the revision since which the default rate does, and runs go on to unseen data
_LORA_FACTOR = 10  # adapters want about ten times the rate of whole weights
_HIGHEST_LORA_RATE = 1e-3


@dataclasses.dataclass(frozen=True)
class Plan:
    config: TrainConfig
    sources: Sequence[Source]
    start: Start
    lineage: Lineage  # of the starting model
    context_length: int
    data: Sequence[Data]  # for each source
    order: Order
    learning_rate: float
    codex_learning_rate: float  # of the Codex that this model is or descends from

    def example(self, draw: Draw) -> Example:
        example = self.data[draw.source].train.example(draw.number)
        if not (self.config.fim_rate and isinstance(self.sources[draw.source], PackedTokens)):
            return example
        generator = random.Random(f"{self.config.seed} {draw.source} {draw.position}")
        return fill_in_the_middle(example, self.start.codec, self.config.fim_rate, generator, self.context_length)

    def lineage_after(self, step: int) -> Lineage:
        seen = zip(_data_keys(self.config, self.sources, self.data), self.order.seen_after(step), strict=True)
        return Lineage(self.codex_learning_rate, self.lineage.seen | dict(seen))

    def counts(self) -> Row:
        shape = self.start.shape
        mix = self._mix()
        return {
            "objective": self.config.objective,
            "started_from": self.config.model or "random weights",
            "data": self.config.data,
            "parameters": shape.parameters,
            "non_embedding_parameters": shape.non_embedding_parameters,
            **({"trained_parameters": shape.trained} if self.config.lora else {}),
            "embeddings_added": self.start.embeddings_added,
            "context_length": self.context_length,
            "train_sequences": sum(data.train.size for data in self.data),
            "heldout_sequences": sum(data.heldout.size for data in self.data),
            "dropped": dict(sum((collections.Counter(data.dropped) for data in self.data), collections.Counter())),
            **({"mix": dict(zip(self.config.data_names, mix, strict=True))} if len(mix) > 1 else {}),
            "learning_rate": self.learning_rate,
            "steps_planned": self.order.steps,
            "passes_planned": mix[0]["passes"],
        }

    def estimate(self, devices: int) -> Row:
        shape = self.start.shape
        uses_bf16 = resolve_precision(self.config.precision) == "bf16"
        drawn = self.order.drawn_by(self.order.steps)
        spreads = [[*map(data.train.example, data.train.spread(1000))] for data in self.data]
        longest = max(example.tokens_read for examples in spreads for example in examples)
        return {
            **self.counts(),
            "tokens": round(self.order.examples * sum(self.order.target_tokens)),
            "flops": sum(shape.flops(each) / len(each) * count for each, count in zip(spreads, drawn, strict=True)),
            "checkpoint_gib": round(12 * shape.trained / 2**30, 2),
            "devices": devices,
            "precision": "bf16" if uses_bf16 else "fp32",
            "estimated_gib_a_device": shape.memory_gib(self.config, longest, devices, uses_bf16),
            **({"example": self._shown_example()} if OBJECTIVES[self.config.objective].is_supervised else {}),
        }

    def _mix(self) -> list[Row]:
        order = self.order
        return [
            {
                "share_of_sequences": float(order.shares[source]),
                "share_of_target_tokens": float(order.target_tokens[source] / sum(order.target_tokens)),
                "passes": drawn / self.data[source].train.size,
            }
            for source, drawn in enumerate(order.drawn_by(order.steps))
        ]

    def _shown_example(self) -> list[Row]:
        codec = self.start.codec

        def text(token: int) -> bytes:
            return codec.token_bytes[token] or codec.tokenizer.convert_ids_to_tokens(token).encode()

        return [
            {"text": b"".join(map(text, ids)).decode(errors="replace"), "masked": number % 2 == 0}
            for number, ids in enumerate(self.data[0].train.example(0).parts())
        ]


def make_plan(
    config: TrainConfig,
    sources: Sequence[Source],
    with_weights: bool = True,
    spill: Path | None = None,
    revision: int = REVISION,
) -> Plan:
    start = starting_point(config, sources, with_weights, spill)
    context_length = min(config.context_length, context_limit(start.model) or config.context_length)
    if context_length < config.context_length:
        say(f"  the context is {context_length} tokens, the most that this model reads")
    named = zip(config.data_names, sources, strict=True)
    data = [data_of(name, source, start.codec, config, context_length) for name, source in named]
    lineage = read_lineage(config.model)
    is_current = revision >= _FOLLOWS_THE_BATCH
    seen = [lineage.seen.get(key, Seen()) for key in _data_keys(config, sources, data) if is_current]
    if sequences := sum(each.sequences for each in seen):
        say(f"  this model has been trained on {sequences:,} sequences of this data, so the run goes on from there")
    order = Order([each.train for each in data], config, seen)
    if order.steps <= config.optim.warmup_steps:
        warn(f"all {order.steps} steps are warm-up, so the rate never decays. Lower optim.warmup_steps.")
    mean_length = sum(float(share) * each.train.mean_length for share, each in zip(order.shares, data, strict=True))
    factor = batch_factor(config.batch_size * mean_length) if is_current and not lineage.is_untrained else 1
    rates = _learning_rates(config, learning_rate_for_size(start.shape.non_embedding_parameters), factor, lineage)
    return Plan(config, sources, start, lineage, context_length, data, order, *rates)


def _data_keys(config: TrainConfig, sources: Sequence[Source], data: Sequence[Data]) -> list[str]:
    return [
        data_key(
            source.fingerprint(), each.train.size, "codex" if isinstance(source, PackedTokens) else config.objective
        )
        for source, each in zip(sources, data, strict=True)
    ]


def _learning_rates(config: TrainConfig, for_size: float, factor: float, lineage: Lineage) -> tuple[float, float]:
    """The run's peak rate, and its Codex's as if that had trained whole weights."""
    given = config.optim.learning_rate
    if OBJECTIVES[config.objective].is_supervised:
        codex = lineage.codex_learning_rate or for_size * min(1, 10 * factor)  # the tenth allows for a smaller batch
        default = codex / 10
    else:
        default = for_size * factor
        codex = given / (_LORA_FACTOR if config.lora else 1) if given else default
    return given or (min(_LORA_FACTOR * default, _HIGHEST_LORA_RATE) if config.lora else default), codex
