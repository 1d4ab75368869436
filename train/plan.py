"""All that follows from a config before anything is spent: the model, the data, the steps and the learning rate."""

import collections
import dataclasses
import operator
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.loading import context_limit, resolve_precision
from codexlab.models.weight_files import weight_scale
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example
from codexlab.problems.sets import load_problem_set
from codexlab.settings.identity import with_settings
from codexlab.train import defaults
from codexlab.train.config import TrainConfig
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.examples import ExampleSet
from codexlab.train.data.order import Draw, Order, Seen, source_shares
from codexlab.train.data.screening import TrainingScreen
from codexlab.train.data.sources import Source
from codexlab.train.data.splits import Data, Split, data_of
from codexlab.train.lineage import Lineage, data_key, read_lineage
from codexlab.train.objectives import OBJECTIVES, fill_in_the_middle
from codexlab.train.schedule import learning_rate_for_size
from codexlab.train.start import Start, starting_point

_USUAL_WEIGHT_SCALE = 0.02


@dataclasses.dataclass(frozen=True)
class Plan:
    config: TrainConfig  # with the unset settings worked out
    sources: Sequence[Source]
    start: Start
    lineage: Lineage  # of the starting model
    context_length: int
    data: Sequence[Data]  # for each source
    order: Order
    resolved: Row  # all that was worked out, which the run stores so that it holds on resuming
    test_sets: tuple[str, ...]  # that the model will have been trained on or chosen by, in this run or before

    @property
    def learning_rate(self) -> float:
        assert self.config.optim.learning_rate
        return self.config.optim.learning_rate

    def example(self, draw: Draw) -> Example:
        example = self.data[draw.source].train.example(draw.number)
        if not (self.config.fim_rate and isinstance(self.sources[draw.source], PackedTokens)):
            return example
        generator = random.Random(f"{self.config.seed} {draw.source} {draw.position}")
        return fill_in_the_middle(example, self.start.codec, self.config.fim_rate, generator, self.context_length)

    def lineage_after(self, step: int) -> Lineage:
        seen = zip(_data_keys(self.config, self.sources, self.data), self.order.seen_after(step), strict=True)
        return Lineage(self.resolved["codex_learning_rate"], self.lineage.seen | dict(seen), False, self.test_sets)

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
            "dropped": _summed([data.dropped for data in self.data]),
            "left_out_of_chats": _summed([data.left_out_of_chats for data in self.data]),
            "redacted": sum(data.redacted for data in self.data),
            **({"trained_on_test_sets": list(self.test_sets)} if self.test_sets else {}),
            **self._columns(),
            **({"mix": dict(zip(self.config.data_names, mix, strict=True))} if len(mix) > 1 else {}),
            "batch_size": self.order.batch_size,
            "learning_rate": self.learning_rate,
            "warmup_steps": self.config.optim.warmup_steps,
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
            **(self._shown_row() if OBJECTIVES[self.config.objective].is_supervised else {}),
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

    def _columns(self) -> Row:
        surveys = [source.survey for source in self.sources if isinstance(source, ExampleSet)]
        if not surveys:
            return {}
        return {
            "columns_read": sorted({column for survey in surveys for column in survey.columns_read}),
            "columns_left_out": sorted({column for survey in surveys for column in survey.columns_left_out}),
        }

    def _shown_row(self) -> Row:
        """The first row. A chat may have become several sequences, of which the last holds it all."""
        *earlier, last = map(self._shown_example, self.data[0].first_row)
        return {"example": last, **({"earlier_sequences": earlier} if earlier else {})}

    def _shown_example(self, example: Example) -> list[Row]:
        parts = enumerate(example.parts())
        return [{"text": self.start.codec.spell(ids), "masked": number % 2 == 0} for number, ids in parts]


def make_plan(
    config: TrainConfig,
    sources: Sequence[Source],
    devices: int = 1,
    resolved: Row | None = None,
    with_weights: bool = True,
    spill: Path | None = None,
) -> Plan:
    """`resolved` is what the unset settings came to when the run began, if it is being resumed."""
    settings = _Settings(config, resolved or {})
    start = starting_point(config, sources, with_weights, spill, settings.resolved.get("chat_tokens"))
    settings.resolved["chat_tokens"] = start.chat_tokens
    context_length = min(config.context_length, context_limit(start.model) or config.context_length)
    if context_length < config.context_length:
        say(f"  the context is {context_length} tokens, the most that this model reads")
    screens_data = settings.resolved.setdefault("screens_data", True)
    screen = TrainingScreen(sources, config.test_splits, changes_data=screens_data)
    encoder = RowEncoder(start.codec, config.objective, config.chat, context_length, screen)
    named = zip(config.data_names, sources, strict=True)
    data = [data_of(name, source, encoder, config.validation.fraction) for name, source in named]
    lineage = read_lineage(config.model)

    # The batch size and the length, from the amount of data.
    splits = [each.train for each in data]
    shares = source_shares(splits, config.weights)
    mean_length = sum(float(share) * split.mean_length for share, split in zip(shares, splits, strict=True))
    sequences = float(splits[0].size / shares[0])
    tokens = min(sequences * mean_length, config.tokens or float("inf"))
    batch_size = settings.settle("batch_size", lambda: defaults.default_batch_size(tokens, mean_length, devices))
    settings.settle("epochs", lambda: defaults.default_epochs(config, sequences, mean_length, batch_size))
    skips_seen_data = settings.resolved.setdefault("skips_seen_data", True)
    seen = _seen_before(lineage, _data_keys(config, sources, data)) if skips_seen_data else []
    order = Order(splits, settings.config, seen)

    # The schedule.
    warmup_steps = settings.settle("optim.warmup_steps", lambda: defaults.default_warmup_steps(order.steps))
    if order.steps <= warmup_steps:
        warn(f"all {order.steps} steps are warm-up, so the learning rate never decays. Lower optim.warmup_steps.")
    batch_tokens = batch_size * mean_length
    learning_rate = settings.settle(
        "optim.learning_rate", lambda: _default_rate(config, start, lineage, splits[0], batch_tokens)
    )
    settings.resolved.setdefault("codex_learning_rate", _codex_rate(config, lineage, learning_rate))

    # What is measured, and which model is kept.
    heldout_tokens = sum(each.heldout.target_tokens for each in data)
    settings.settle(
        "validation.every_steps", lambda: defaults.default_validation_interval(config, order.steps, heldout_tokens)
    )
    settings.settle("validation.keep", lambda: _default_keep(config, lineage), unset="auto")
    if "pass_at_k.max_new_tokens" in settings.resolved:  # an earlier release's
        settings.settle("pass_at_k.max_new_tokens", lambda: None)
    chosen_by = _test_sets_that_choose(config)
    require(
        config.test_splits or not (chosen_by and screens_data),
        f"validation.keep would choose the model on test problems of {', '.join(chosen_by)}, so its score on them "
        "would be too high. Give held-out problems as pass_at_k.problems, or pass --test_splits.",
    )
    test_sets = [*lineage.test_sets, *(name for each in data for name in each.test_sets), *chosen_by]
    fixed = settings.config, sources, start, lineage, context_length, data, order
    return Plan(*fixed, settings.resolved, tuple(dict.fromkeys(test_sets)))


def _test_sets_that_choose(config: TrainConfig) -> list[str]:
    if not (config.pass_at_k and config.validation.keep == "pass_at_k"):
        return []
    chosen = load_problem_set(config.pass_at_k.problems, config.pass_at_k.limit)
    screened = TrainingScreen(keeps_test_sets=True).items(chosen)
    return list(dict.fromkeys(each.test_set for each in screened if each.test_set))


class _Settings:
    """A config whose unset settings are filled in one by one."""

    def __init__(self, config: TrainConfig, resolved: Row) -> None:
        self.config = config
        self.resolved = dict(resolved)

    def settle(self, key: str, default: Callable[[], Any], unset: object = None) -> Any:
        """The setting as it was given; else as it was when the run began; else its default."""
        given = operator.attrgetter(key)(self.config)
        if given != unset:
            return given
        if key not in self.resolved:
            self.resolved[key] = default()
        self.config = with_settings(self.config, {key: self.resolved[key]})
        return self.resolved[key]


def _summed(counts: Sequence[dict[str, int]]) -> dict[str, int]:
    return dict(sum(map(collections.Counter, counts), collections.Counter[str]()))


def _data_keys(config: TrainConfig, sources: Sequence[Source], data: Sequence[Data]) -> list[str]:
    return [
        data_key(
            source.fingerprint(), each.train.size, "codex" if isinstance(source, PackedTokens) else config.objective
        )
        for source, each in zip(sources, data, strict=True)
    ]


def _seen_before(lineage: Lineage, data_keys: Sequence[str]) -> list[Seen]:
    seen = [lineage.seen.get(key, Seen()) for key in data_keys]
    if sequences := sum(each.sequences for each in seen):
        say(f"  this model has been trained on {sequences:,} sequences of this data, so the run goes on from there")
    return seen


def _default_rate(config: TrainConfig, start: Start, lineage: Lineage, split: Split, batch_tokens: float) -> float:
    if lineage.is_untrained:
        learning_rate = learning_rate_for_size(start.shape.non_embedding_parameters)
    else:
        scale = weight_scale(config.model or "")
        if not scale:
            say("  the model's weights cannot be read here yet, so this learning rate is for weights of a usual size")
        learning_rate = defaults.fine_tuning_rate(
            start.shape, scale or _USUAL_WEIGHT_SCALE, batch_tokens, defaults.repetition(split)
        )
    if OBJECTIVES[config.objective].is_supervised and lineage.codex_learning_rate:
        # The paper's rule is the floor: it is too slow after a Codex that was itself a gentle fine-tune.
        learning_rate = max(learning_rate, lineage.codex_learning_rate / 10)
    return defaults.lora_rate(learning_rate, config.lora.scaling_alpha) if config.lora else learning_rate


def _codex_rate(config: TrainConfig, lineage: Lineage, learning_rate: float) -> float | None:
    """Of the Codex that this model is or descends from, as if that had trained all its weights."""
    if OBJECTIVES[config.objective].is_supervised:
        return lineage.codex_learning_rate
    return learning_rate / defaults.LORA_FACTOR if config.lora else learning_rate


def _default_keep(config: TrainConfig, lineage: Lineage) -> str:
    """A fine-tune at a learning rate that we chose must not end worse than it began."""
    is_our_rate = config.optim.learning_rate is None and not lineage.is_untrained
    return "heldout_loss" if is_our_rate or OBJECTIVES[config.objective].is_supervised else "last"
