"""Where the trainer's batches come from: the `BatchSource` protocol, and the source that reads a plan's data."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from codexlab.io.jsonl import Row
from codexlab.train.data.batches import IDLE, Tensors, collate, shard_examples
from codexlab.train.data.layouts import choose_layout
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
    regroup: Callable[[], list[Tensors]]  # gives the same data again, by the source's present micro-batch size
    metrics: Row = dataclasses.field(default_factory=dict)  # what the source has to add to the step's log


class BatchSource(Protocol):
    """Gives the trainer each step's micro-batches. Every process must make the same calls, in the same order."""

    has_one_length: bool  # whether all sequences are equally long, apart from the odd one at the end of the data
    is_for_compiled_model: bool  # if so, its micro-batches come in only a few shapes
    micro_batch_size: int  # the trainer lowers this if it runs out of memory

    def load(self, step: int, engine: Engine) -> StepBatch:
        """Return this process's share of a step, counted from 1. A source may sample from the engine's weights."""

    def prefetch(self, step: int) -> None:
        """Do the work for a step ahead of time. A source that needs the updated weights does nothing here."""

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

    def __init__(self, accelerator: Any, plan: Plan, peak_flops: float) -> None:
        processes = accelerator.num_processes
        self.has_one_length = plan.reads_only_corpora
        self.micro_batch_size = min(plan.micro_batch_size, math.ceil(plan.order.batch_size / processes))
        self._accelerator = accelerator
        self._plan = plan
        self._layout, self.is_for_compiled_model = choose_layout(plan, accelerator.device, processes, peak_flops)
        self._prefetched: dict[int, StepBatch] = {}  # by step

    def load(self, step: int, engine: Engine) -> StepBatch:
        if step in self._prefetched:
            return self._prefetched.pop(step)
        return self._read(step)

    def prefetch(self, step: int) -> None:
        self._prefetched[step] = self._read(step)

    def _read(self, step: int) -> StepBatch:
        plan = self._plan
        draws = plan.order.batch(step)
        shard = shard_examples(self._accelerator, draws, plan.example, self._layout, self.micro_batch_size)

        microbatches = [Microbatch(batch, is_idle=False) for batch in shard.batches]
        for _ in range(shard.idle_batches):
            microbatches.append(Microbatch(collate(IDLE, self._accelerator.device), is_idle=True))
        return StepBatch(
            microbatches,
            shard.total_target_tokens,
            plan.start.shape.flops(shard.examples),
            regroup=lambda: [*self._layout(shard.examples, self.micro_batch_size)],
        )
