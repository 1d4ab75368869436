"""Where the trainer's batches come from: the `BatchSource` protocol, and the source that reads a plan's data."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Protocol

from codexlab.io.jsonl import Row
from codexlab.models.loading import context_limit
from codexlab.outputs.token_shards import PackedTokens
from codexlab.train.data.batches import IDLE, StaticShapes, Tensors, collate, shard_microbatches
from codexlab.train.engines.engine import Engine
from codexlab.train.plan import Plan


@dataclasses.dataclass(frozen=True)
class Microbatch:
    tensors: Tensors
    is_idle: bool  # it holds no data, and only gives this process as many micro-batches as the others have


@dataclasses.dataclass(frozen=True)
class StepBatch:
    """One process's share of a step. A step with no target tokens leaves the weights as they are."""

    microbatches: list[Microbatch]
    target_tokens: int  # of all processes together
    flops: float  # of this process's forward and backward passes
    metrics: Row = dataclasses.field(default_factory=dict)  # what the source has to add to the step's log


class BatchSource(Protocol):
    """Gives the trainer each step's micro-batches. Every process must make the same calls, in the same order."""

    has_one_length: bool  # whether all sequences are equally long, apart from the odd one at the end of the data

    def load(self, step: int, engine: Engine) -> StepBatch:
        """Return this process's share of a step, counted from 1. A source may sample from the engine's weights."""

    def prefetch(self, step: int) -> None:
        """Do the work for a step ahead of time. A source that needs the updated weights does nothing here."""

    def use_static_shapes(self) -> None:
        """Pad all later micro-batches to a few shapes, since a compiled model is compiled again for each new one."""

    def has_run_out(self) -> bool:
        """Return whether nothing is left to learn from, so that the run ends before its last step."""
        return False

    def state(self) -> Row:
        """Return what a checkpoint must hold for the later batches to be the same."""
        return {}

    def restore(self, state: Row) -> None:
        """Go on from what `state` returned."""
        return

    def finish(self, folder: Path | None) -> Row:
        """Return counts for the finished run. The main process is given the run's folder, for any files."""
        return {}

    def close(self) -> None:
        """End any processes that the source started."""
        return


class DatasetBatches(BatchSource):
    """The plan's examples in the plan's order. A batch depends only on its step, so there is no state to save."""

    def __init__(self, accelerator: Any, plan: Plan) -> None:
        self.has_one_length = all(isinstance(source, PackedTokens) for source in plan.sources)
        self._accelerator = accelerator
        self._plan = plan
        self._static_shapes: StaticShapes | None = None
        self._prefetched: dict[int, StepBatch] = {}  # by step

    def load(self, step: int, engine: Engine) -> StepBatch:
        if step in self._prefetched:
            return self._prefetched.pop(step)
        return self._read(step)

    def prefetch(self, step: int) -> None:
        self._prefetched[step] = self._read(step)

    def use_static_shapes(self) -> None:
        plan = self._plan
        sequences_per_process = math.ceil(plan.order.batch_size / self._accelerator.num_processes)
        self._static_shapes = StaticShapes(
            rows=min(plan.config.micro_batch_size, sequences_per_process),
            extra_widths=(plan.config.context_length, context_limit(plan.start.model) or 0),
        )

    def _read(self, step: int) -> StepBatch:
        plan = self._plan
        draws = plan.order.batch(step)
        shard = shard_microbatches(
            self._accelerator, draws, plan.example, plan.config.micro_batch_size, plan.start.model
        )

        microbatches = []
        for examples in shard.microbatches:
            tensors = collate(examples, self._accelerator.device, self._static_shapes)
            microbatches.append(Microbatch(tensors, is_idle=examples is IDLE))
        return StepBatch(microbatches, shard.total_target_tokens, plan.start.shape.flops(shard.examples))
