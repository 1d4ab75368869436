"""All that follows from a config before any training: the model, the data, the steps and the learning rate."""

import dataclasses
import math
import operator
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.loading import context_limit, resolve_precision
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example
from codexlab.problems.sets import load_problem_set
from codexlab.settings.identity import with_settings
from codexlab.train import defaults
from codexlab.train.config import TrainConfig
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.order import Draw, Order, Seen, source_shares
from codexlab.train.data.screening import TrainingScreen
from codexlab.train.data.sources import Source
from codexlab.train.data.splits import SourceData, Split, load_source_data
from codexlab.train.lineage import Lineage, data_key, read_lineage
from codexlab.train.objectives import OBJECTIVES, Objective, fill_in_the_middle
from codexlab.train.rl.config import RLConfig
from codexlab.train.start import Start, load_start


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    config: TrainConfig  # with the unset settings worked out
    resolved: Row  # all that was worked out; the run stores it, so that a resumed run gets the same values
    start: Start
    lineage: Lineage  # of the starting model
    context_length: int
    sources: Sequence[Source]
    data: Sequence[SourceData]  # for each source
    order: Order
    test_sets: tuple[str, ...]  # that the model will have been trained on or chosen by, in this run or an earlier one

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.config.objective]

    @property
    def learning_rate(self) -> float:
        """The peak of the schedule."""
        assert self.config.optim.learning_rate
        return self.config.optim.learning_rate

    @property
    def uses_bf16(self) -> bool:
        return resolve_precision(self.config.precision) == "bf16"

    @property
    def micro_batch_size(self) -> int:
        assert self.config.micro_batch_size, "fitting.py works it out"
        return self.config.micro_batch_size

    @property
    def longest(self) -> int:
        """The most tokens that a training sequence reads."""
        return max(data.train.max_length for data in self.data)

    @property
    def reads_only_corpora(self) -> bool:
        return all(isinstance(source, PackedTokens) for source in self.sources)

    @property
    def rl(self) -> RLConfig:
        assert self.config.rl, "only RL asks"
        return self.config.rl

    def example(self, draw: Draw) -> Example:
        example = self.data[draw.source].train.example(draw.number)
        if self.config.fim_rate and isinstance(self.sources[draw.source], PackedTokens):
            # The seed holds the position, so a window is cut anew in each pass, and alike in a resumed run.
            generator = random.Random(f"{self.config.seed} {draw.source} {draw.position}")
            return fill_in_the_middle(example, self.start.codec, self.config.fim_rate, generator, self.context_length)
        return example

    def lineage_after(self, step: int) -> Lineage:
        """Return the lineage of the model that this step leaves."""
        keys = _data_keys(self.config, self.sources, self.data)
        seen_now = dict(zip(keys, self.order.seen_after(step), strict=True))
        return Lineage(
            codex_learning_rate=self.resolved["codex_learning_rate"],
            seen=self.lineage.seen | seen_now,
            test_sets=self.test_sets,
        )


def make_plan(
    config: TrainConfig,
    sources: Sequence[Source],
    devices: int = 1,
    resolved: Row | None = None,
    with_weights: bool = True,
    spill_folder: Path | None = None,
) -> Plan:
    """Load the model, tokenize the data, and work out the settings that were left unset.

    Args:
        config: The run's settings.
        sources: Its data, from `open_sources`.
        devices: The number of devices that will train.
        resolved: For a run that is being resumed, the `Plan.resolved` that it began with.
        with_weights: False for a dry run, which needs only the model's shape.
        spill_folder: If weights will be sharded, a folder for the temporary files that hold a fresh model's.
    """
    settings = _Settings(config, resolved or {})

    is_chat = settings.resolve("chat", lambda: defaults.default_chat(config))
    start = load_start(settings.config, sources, with_weights, spill_folder, settings.resolved.get("chat_tokens"))
    settings.resolved["chat_tokens"] = start.chat_tokens
    context_length = min(config.context_length, context_limit(start.model) or config.context_length)
    if context_length < config.context_length:
        say(f"  the context is {context_length} tokens, the most that this model reads")

    # `screens_data` and `skips_seen_data` are False only for a run that an earlier release began.
    screens_data = settings.resolved.setdefault("screens_data", True)
    screen = TrainingScreen(sources, config.test_splits, changes_data=screens_data)
    allows_one_process = bool(config.rl and config.rl.allow_one_process)
    encoder = RowEncoder(
        start.codec, config.objective, is_chat, context_length, screen, allows_one_process, config.truncate
    )
    data = []
    for name, source in zip(config.data_names, sources, strict=True):
        data.append(load_source_data(name, source, encoder, config.validation.fraction))
    lineage = read_lineage(config.model)

    splits = [source_data.train for source_data in data]
    if config.rl:
        settings.resolve("rl.max_new_tokens", lambda: defaults.default_rl_new_tokens(splits, start, context_length))
    batch_tokens = _resolve_batch_size_and_epochs(settings, splits, devices)
    seen: list[Seen] = []
    if settings.resolved.setdefault("skips_seen_data", True):
        seen = _seen_before(lineage, _data_keys(config, sources, data))
    order = Order(splits, settings.config, seen)

    _resolve_schedule(settings, order.steps, start, lineage, splits[0], batch_tokens)
    _resolve_validation(settings, order.steps, data, lineage)
    test_sets = _collect_test_sets(config, lineage, data, screens_data)

    return Plan(
        config=settings.config,
        resolved=settings.resolved,
        start=start,
        lineage=lineage,
        context_length=context_length,
        sources=sources,
        data=data,
        order=order,
        test_sets=test_sets,
    )


class _Settings:
    """A config whose unset settings are filled in one by one."""

    def __init__(self, config: TrainConfig, resolved: Row) -> None:
        self.user_config = config  # stays as the user gave it
        self.config = config
        self.resolved = dict(resolved)

    def resolve(self, key: str, default: Callable[[], Any], unset: object = None) -> Any:
        """Return the user's value for a dotted key; else the value that the run began with; else the default."""
        value = operator.attrgetter(key)(self.config)
        if value != unset:
            return value
        if key not in self.resolved:
            self.resolved[key] = default()
        self.config = with_settings(self.config, {key: self.resolved[key]})
        return self.resolved[key]


def _resolve_batch_size_and_epochs(settings: _Settings, splits: Sequence[Split], devices: int) -> float:
    """Work both out from the amount of data, and return the tokens in an average batch."""
    config = settings.user_config
    shares = source_shares(splits, config.weights)
    mean_length = sum(float(share) * split.mean_length for share, split in zip(shares, splits, strict=True))
    sequences = float(splits[0].size / shares[0])  # in an epoch, which is one pass over the first source
    tokens = min(sequences * mean_length, config.tokens or math.inf)

    if config.rl:
        problems: int = settings.resolve("batch_size", lambda: defaults.default_rl_batch_size(sequences, devices))
        settings.resolve("epochs", lambda: defaults.default_rl_epochs(config, sequences, problems))
        return problems * mean_length

    batch_size: int = settings.resolve("batch_size", lambda: defaults.default_batch_size(tokens, mean_length, devices))
    settings.resolve("epochs", lambda: defaults.default_epochs(config, sequences, mean_length, batch_size))
    return batch_size * mean_length


def _resolve_schedule(
    settings: _Settings, steps: int, start: Start, lineage: Lineage, first_split: Split, batch_tokens: float
) -> None:
    config = settings.user_config
    warmup_steps = settings.resolve("optim.warmup_steps", lambda: defaults.default_warmup_steps(steps))
    if steps <= warmup_steps:
        warn(f"all {steps} steps are warm-up, so the learning rate never decays. Lower --optim.warmup_steps.")

    learning_rate = settings.resolve(
        "optim.learning_rate",
        lambda: defaults.default_learning_rate(settings.config, start.shape, lineage, first_split, batch_tokens),
    )
    settings.resolved.setdefault("codex_learning_rate", defaults.codex_learning_rate(config, lineage, learning_rate))


def _resolve_validation(settings: _Settings, steps: int, data: Sequence[SourceData], lineage: Lineage) -> None:
    config = settings.user_config
    heldout_tokens = sum(source_data.heldout.target_tokens for source_data in data)
    settings.resolve(
        "validation.every_steps", lambda: defaults.default_validation_interval(config, steps, heldout_tokens)
    )
    keep = settings.resolve("validation.keep", lambda: defaults.default_keep(config, lineage), unset="auto")
    require(
        keep != "pass_at_k" or config.pass_at_k or heldout_tokens,
        "validation.keep has no problems to choose by. Raise validation.fraction, or set pass_at_k.problems.",
    )
    if "pass_at_k.max_new_tokens" in settings.resolved:  # only in a run that an earlier release began
        settings.resolve("pass_at_k.max_new_tokens", lambda: None)


def _data_keys(config: TrainConfig, sources: Sequence[Source], data: Sequence[SourceData]) -> list[str]:
    keys = []
    for source, source_data in zip(sources, data, strict=True):
        # A corpus gives the same windows whatever objective it is mixed into.
        objective = "codex" if isinstance(source, PackedTokens) else config.objective
        keys.append(data_key(source.fingerprint(), source_data.train.size, objective))
    return keys


def _seen_before(lineage: Lineage, data_keys: Sequence[str]) -> list[Seen]:
    """Return how far the starting model's own training got in each source."""
    seen = [lineage.seen.get(key, Seen()) for key in data_keys]
    sequences = sum(source.sequences for source in seen)
    if sequences:
        say(f"  this model has been trained on {sequences:,} sequences of this data, so the run continues after them")
    return seen


def _collect_test_sets(
    config: TrainConfig, lineage: Lineage, data: Sequence[SourceData], screens_data: bool
) -> tuple[str, ...]:
    """Return the test sets that the model will have been trained on or chosen by, each once."""
    chosen_by = _test_sets_in_validation(config)
    if chosen_by and screens_data:
        require(
            config.test_splits,
            f"validation.keep would choose the model on test problems of {', '.join(chosen_by)}, so its score on them "
            "would be too high. Give held-out problems as pass_at_k.problems, or pass --test_splits.",
        )

    names = list(lineage.test_sets)
    for source_data in data:
        names += source_data.test_sets
    names += chosen_by
    return tuple(dict.fromkeys(names))


def _test_sets_in_validation(config: TrainConfig) -> list[str]:
    """Return the test sets among the problems whose pass@k chooses the model."""
    if not (config.pass_at_k and config.validation.keep == "pass_at_k"):
        return []
    problems = load_problem_set(config.pass_at_k.problems, config.pass_at_k.limit)
    screened = TrainingScreen(keeps_test_sets=True).items(problems)
    names = [problem.test_set for problem in screened if problem.test_set]
    return list(dict.fromkeys(names))
