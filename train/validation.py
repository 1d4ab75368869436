"""What is measured during a run, and which of the measured models is the best."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from codexlab.distributed.accelerator import all_reduce_sum
from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.models.loading import context_limit
from codexlab.train.config import TrainConfig
from codexlab.train.data.batches import IDLE, Padded, collate, shard_examples
from codexlab.train.data.splits import Split, target_bytes
from codexlab.train.engines.engine import Engine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.pass_at_k import make_pass_at_k
from codexlab.train.plan import Plan


class _LossSum(NamedTuple):
    nats: float
    target_tokens: int
    target_bytes: float


class Validation:
    """A measurement is a row such as {"step": 100, "heldout_loss": 1.2, "bits_per_byte": 0.6, "pass@1": 0.1}."""

    def __init__(self, accelerator: Any, plan: Plan, sampler: LiveSampler) -> None:
        config = plan.config
        self._accelerator = accelerator
        self._plan = plan
        self._loss_interval = config.validation.every_steps or math.ceil(plan.order.steps / 10)

        self._pass_at_k = make_pass_at_k(accelerator, plan, sampler)
        self._pass_at_k_interval = self._loss_interval
        if config.pass_at_k:
            self._pass_at_k_interval = config.pass_at_k.every_steps or self._loss_interval
        self._criterion = _criterion(config)

    def measure(self, engine: Engine, step: int, ends_early: bool = False) -> Row | None:
        """Return the measurement after this step, or None if none is due or there is nothing to measure on."""
        figures: Row = {}
        if self._pass_at_k and (ends_early or self._is_due(step, self._pass_at_k_interval)):
            figures = self._heldout_loss(engine, step) | self._pass_at_k.measure(engine)
        elif ends_early or self._is_due(step, self._loss_interval):
            figures = self._heldout_loss(engine, step)
        return {"step": step, **figures} if figures else None

    def is_better(self, measurement: Row, best_so_far: Row | None) -> bool:
        """Return whether this is the new best. A run that keeps its last model never has a best."""
        if self._criterion not in measurement:
            return False
        return best_so_far is None or self._badness(measurement) < self._badness(best_so_far)

    def has_plateaued(self, measurements: Sequence[Row]) -> bool:
        """Return whether `patience` measurements have followed the best one."""
        # The starting model is left out: the first steps often make a model worse before they make it better.
        candidates = [row for row in measurements if row["step"] > 0 and self._criterion in row]
        if not candidates:
            return False
        best = min(candidates, key=self._badness)
        since_best = [row for row in candidates if row["step"] > best["step"]]
        return len(since_best) >= self._plan.config.validation.patience

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self._plan.order.steps

    def _badness(self, measurement: Row) -> tuple[float, float]:
        """Return a key that sorts the best measurement first. Equal pass rates are told apart by the loss."""
        assert self._criterion
        loss = measurement.get("heldout_loss", 0)
        if self._criterion == "heldout_loss":
            return loss, loss
        return -measurement[self._criterion], loss

    def _heldout_loss(self, engine: Engine, step: int) -> Row:
        """Return the sources' mean, weighted by their shares of the target tokens. A mix also gets each one's loss."""
        plan = self._plan
        if plan.config.rl:  # a policy that passes more tests need not write more like the references
            return {}
        sums: dict[int, _LossSum] = {}  # by source
        for source, data in enumerate(plan.data):
            if data.heldout.size:
                sums[source] = self._sum_loss(engine, data.heldout)
        if not sums:
            return {}

        weights = {source: float(plan.order.target_tokens[source]) for source in sums}
        total_weight = sum(weights.values())
        figures = {"heldout_loss": 0.0, "bits_per_byte": 0.0}
        for source, (nats, num_tokens, num_bytes) in sums.items():
            require(math.isfinite(nats), f"The held-out loss is not finite at step {step}. Any checkpoint is intact.")
            share = weights[source] / total_weight
            figures["heldout_loss"] += share * nats / num_tokens
            figures["bits_per_byte"] += share * nats / math.log(2) / max(num_bytes, 1)
            if len(plan.data) > 1:
                figures[f"heldout_loss_{source + 1}"] = nats / num_tokens
        return figures

    def _sum_loss(self, engine: Engine, split: Split) -> _LossSum:
        """Sum the loss over evenly spaced sequences of a split. Each process takes a share of them."""
        accelerator = self._accelerator
        config = self._plan.config
        start = self._plan.start
        numbers = split.evenly_spaced(config.validation.max_sequences)
        layout = Padded(context_limit(start.model), accelerator.device)
        shard = shard_examples(accelerator, numbers, split.example, layout, self._plan.micro_batch_size)

        # Reading a loss waits for the device, so every micro-batch is queued first.
        losses = [engine.measure(batch) for batch in shard.batches]
        for _ in range(shard.idle_batches):
            engine.measure(collate(IDLE, accelerator.device))
        own_nats = sum(float(loss) for loss in losses)
        own_bytes = sum(target_bytes(example, start.codec) for example in shard.examples)

        nats, num_bytes = all_reduce_sum(accelerator, own_nats, own_bytes)
        return _LossSum(nats, shard.total_target_tokens, num_bytes)


def _criterion(config: TrainConfig) -> str | None:
    """Return the key of the figure that chooses the best model, or None if the run keeps its last model."""
    if config.validation.keep == "pass_at_k":
        return f"pass@{config.pass_at_k.k[0] if config.pass_at_k else 1}"
    if config.validation.keep == "heldout_loss":
        return "heldout_loss"
    return None
