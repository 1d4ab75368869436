"""Where a run trains: on how many GPUs, and under the simplest back end that it fits in."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import CodexlabError
from codexlab.problems.prompts import Example
from codexlab.scaling.ladder import batch_size_of, load_weightless, micro_batch_size_of
from codexlab.train.config import TrainConfig

if TYPE_CHECKING:  # it imports torch
    from codexlab.train.cost import Shape

# The FLOPs in a step that are worth a GPU: about 25 ms of an H100. Below that, exchanging gradients takes much of the
# time.
_FLOPS_WORTH_A_GPU = 1e13
# Settings that save memory and do not change the result, the cheapest first.
_MEMORY_SAVINGS: tuple[dict[str, Any], ...] = (
    {},
    {"gradient_checkpointing": True},
    {"gradient_checkpointing": True, "micro_batch_size": 1},
)


@dataclasses.dataclass(frozen=True)
class GPUs:
    count: int
    memory_gib: float  # of the smallest


@dataclasses.dataclass(frozen=True)
class Placement:
    devices: int = 1
    zero_stage: int = 0
    savings: dict[str, Any] = dataclasses.field(default_factory=dict)  # one of _MEMORY_SAVINGS

    def __str__(self) -> str:
        if self.devices == 1:
            text = "one device"
        elif self.zero_stage:
            text = f"ZeRO-{self.zero_stage} on {self.devices}"
        else:
            text = f"DDP on {self.devices}"
        return f"{text}, checkpointing" if self.savings else text


def gpus_here(limit: int | None) -> GPUs | None:
    """Return this machine's GPUs, at most `limit` of them, or None if it has none."""
    import torch

    count = usable_gpus()
    if limit:
        count = min(count, limit)
    if not count:
        return None
    memories = [torch.cuda.get_device_properties(index).total_memory for index in range(count)]
    return GPUs(count, min(memories) / 2**30)


def step_flops(shape: "Shape", config: TrainConfig) -> float:
    full_sequence = Example((0,), (0,) * config.context_length)
    return batch_size_of(config) * shape.flops([full_sequence])


def place(shape: "Shape", config: TrainConfig, gpus: GPUs) -> Placement:
    """Return the first placement that fits in memory. Every ZeRO stage is tried before any saving of memory."""
    is_small = step_flops(shape, config) / gpus.count < _FLOPS_WORTH_A_GPU or batch_size_of(config) < gpus.count
    candidates = []
    if is_small or gpus.count == 1:
        candidates.append(Placement())
    if gpus.count > 1:
        candidates += [Placement(gpus.count, zero_stage) for zero_stage in range(4)]

    from codexlab.train.memory import ENGINES, USABLE_SHARE, Fit, MemoryModel

    memories = {}  # by the number of devices
    for devices in {candidate.devices for candidate in candidates}:
        memories[devices] = MemoryModel(
            config=dataclasses.replace(config, batch_size=batch_size_of(config)),
            shape=shape,
            load_weightless=functools.partial(load_weightless, config, shape.vocabulary),
            longest=config.context_length,
            mean_length=config.context_length,
            is_padded=False,
            uses_bf16=config.precision != "fp32",
            devices=devices,
        )

    as_configured = Fit(micro_batch_size_of(config), bool(config.gradient_checkpointing))
    for savings in _MEMORY_SAVINGS:
        for candidate in candidates:
            needed_gib = memories[candidate.devices].gib(
                as_configured._replace(**savings), ENGINES[candidate.zero_stage]
            )
            if needed_gib <= USABLE_SHARE * gpus.memory_gib:
                return dataclasses.replace(candidate, savings=savings)
    raise CodexlabError(
        f"The model of {shape.non_embedding_parameters:,} parameters needs about {needed_gib:,.0f} GiB on each of "
        f"{gpus.count} GPU(s), which have {gpus.memory_gib:.0f}. Leave it out. It can be trained on several "
        "machines with `codexlab train`, and given to `scaling fit` with the rest."
    )
