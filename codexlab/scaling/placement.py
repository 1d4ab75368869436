"""Where a rung trains: on how many GPUs, and under the simplest back end that it fits in."""

import dataclasses
from typing import TYPE_CHECKING, Any

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import CodexlabError
from codexlab.problems.prompts import Example
from codexlab.scaling.ladder import batch_size_of
from codexlab.train.config import TrainConfig

if TYPE_CHECKING:  # it imports torch
    from codexlab.train.cost import Shape

_USABLE_MEMORY = 0.8  # the rest allows for fragments and for the estimate's error
_FLOPS_WORTH_A_GPU = 1e13  # in a step; about 25 ms of an H100, below which exchanging gradients takes much of the time
_SAVINGS: tuple[dict[str, Any], ...] = (
    {},
    {"gradient_checkpointing": True},
    {"gradient_checkpointing": True, "micro_batch_size": 1},
)


@dataclasses.dataclass(frozen=True)
class GPUs:
    count: int
    memory_gib: float


@dataclasses.dataclass(frozen=True)
class Placement:
    devices: int = 1
    zero_stage: int = 0
    savings: dict[str, Any] = dataclasses.field(default_factory=dict)  # settings that change memory and not the result

    def __str__(self) -> str:
        back_end = f"ZeRO-{self.zero_stage}" if self.zero_stage else "DDP"
        where = f"{back_end} on {self.devices}" if self.devices > 1 else "one device"
        return where + ", checkpointing" * bool(self.savings)


def gpus_here(most: int | None) -> GPUs | None:
    import torch

    count = min(usable_gpus(), most or 2**31)
    sizes = [torch.cuda.get_device_properties(index).total_memory for index in range(count)]
    return GPUs(count, min(sizes) / 2**30) if count else None


def step_flops(shape: "Shape", config: TrainConfig) -> float:
    return batch_size_of(config) * shape.flops([Example((0,), (0,) * config.context_length)])


def place(shape: "Shape", config: TrainConfig, gpus: GPUs) -> Placement:
    is_small = step_flops(shape, config) / gpus.count < _FLOPS_WORTH_A_GPU or batch_size_of(config) < gpus.count
    choices = [(1, 0)] if is_small or gpus.count == 1 else []
    choices += [(gpus.count, stage) for stage in range(4) if gpus.count > 1]
    for savings in _SAVINGS:
        for devices, stage in choices:
            frugal = dataclasses.replace(config, **savings)
            needs = list(shape.memory_gib(frugal, config.context_length, devices, config.precision != "fp32").values())
            if needs[stage] <= _USABLE_MEMORY * gpus.memory_gib:
                return Placement(devices, stage, savings)
    raise CodexlabError(
        f"The rung of {shape.non_embedding_parameters:,} parameters needs about {needs[stage]:,.0f} GiB on each of "
        f"{gpus.count} GPU(s), which have {gpus.memory_gib:.0f}. Leave it out of --sizes. It can be trained on several "
        "machines with `codexlab train`, and given to `scaling fit` with the rest."
    )
