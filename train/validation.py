"""What is measured along the way, and which of the measured models a run keeps."""

import math
from collections.abc import Sequence
from typing import Any

from codexlab.distributed.accelerator import all_reduce_sum
from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.train.data.batches import IDLE, collate, deal
from codexlab.train.data.splits import Split
from codexlab.train.engines.engine import Engine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.pass_at_k import PassAtK
from codexlab.train.plan import Plan


class Validation:
    def __init__(self, accelerator: Any, plan: Plan, sampling: LiveSampler) -> None:
        config = plan.config
        self._accelerator = accelerator
        self._plan = plan
        self._pass_at_k = PassAtK(accelerator, config.pass_at_k, plan.start, sampling) if config.pass_at_k else None
        self._every = config.validation.every_steps or math.ceil(plan.order.steps / 10)
        self._pass_at_k_every = (config.pass_at_k and config.pass_at_k.every_steps) or self._every
        keep = config.validation.keep
        self._criterion = None  # the key of the measurement that chooses the model; without one, the last is kept
        if keep == "pass_at_k" and config.pass_at_k:
            self._criterion = f"pass@{config.pass_at_k.k[0]}"
        elif keep == "heldout_loss":
            self._criterion = "heldout_loss"

    def measure(self, engine: Engine, step: int) -> Row | None:
        """What is due after this step, if anything."""
        is_last = step == self._plan.order.steps
        sampling = self._pass_at_k if is_last or step % self._pass_at_k_every == 0 else None
        if not (sampling or is_last or step % self._every == 0):
            return None
        figures = self._heldout_loss(engine, step) | (sampling.measure(engine) if sampling else {})
        return {"step": step, **figures} if figures else None

    def best(self, rows: Sequence[Row]) -> Row | None:
        """The earliest of the best. Equal pass rates are told apart by the loss."""
        criterion = self._criterion
        sign = 1 if criterion == "heldout_loss" else -1
        candidates = [row for row in rows if criterion in row]
        return min(candidates, key=lambda row: (sign * row[criterion or ""], row.get("heldout_loss", 0)), default=None)

    def has_plateaued(self, rows: Sequence[Row]) -> bool:
        """The starting model is left out: the first steps often make a model worse before they make it better."""
        best = self.best([row for row in rows if row["step"]])
        later = sum(row["step"] > best["step"] and self._criterion in row for row in rows) if best else 0
        return later >= self._plan.config.validation.patience

    def _heldout_loss(self, engine: Engine, step: int) -> Row:
        """Of several sources, it is the mean by their shares of the target tokens, and each one's is given too."""
        plan = self._plan
        sums = {source: self._sums(engine, data.heldout) for source, data in enumerate(plan.data) if data.heldout.size}
        if not sums:
            return {}
        weights = {source: float(plan.order.target_tokens[source]) for source in sums}
        total = sum(weights.values())
        row = {"heldout_loss": 0.0, "bits_per_byte": 0.0}
        for source, (loss, targets, size) in sums.items():
            require(math.isfinite(loss), f"The held-out loss is not finite at step {step}. Any checkpoint is intact.")
            row["heldout_loss"] += weights[source] / total * loss / targets
            row["bits_per_byte"] += weights[source] / total * loss / math.log(2) / max(size, 1)
            row |= {f"heldout_loss_{source + 1}": loss / targets} if len(plan.data) > 1 else {}
        return row

    def _sums(self, engine: Engine, split: Split) -> tuple[float, int, float]:
        """The loss, the target tokens and their bytes."""
        accelerator = self._accelerator
        plan = self._plan
        numbers = split.spread(plan.config.validation.max_sequences)
        examples = list(map(split.example, numbers[accelerator.process_index :: accelerator.num_processes]))
        batches, targets = deal(accelerator, examples, plan.config.micro_batch_size, plan.start.model)
        measured = [engine.measure(collate(batch, accelerator.device)) * (batch is not IDLE) for batch in batches]
        losses = map(float, measured)  # once all are queued
        learnt = (ids for example in examples for ids in example.parts()[1::2])
        loss, size = all_reduce_sum(accelerator, sum(losses), sum(map(len, map(plan.start.codec.decode_bytes, learnt))))
        return loss, targets, size
