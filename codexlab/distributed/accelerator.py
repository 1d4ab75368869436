"""Joining the processes that `accelerate launch` started, and acting as one where only one may."""

import datetime
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from numpy.typing import NDArray

from codexlab.distributed.devices import is_launched_with, usable_gpus
from codexlab.distributed.ranks import LONG_WAIT, leave_at_exit
from codexlab.io.errors import CodexlabError, require

T = TypeVar("T")
# Under ZeRO the others wait on their devices while the first writes one part of a checkpoint. NCCL allows 10 minutes.
_DEVICE_WAIT = datetime.timedelta(hours=2)


def start_accelerator() -> Any:
    """The loop does its own mixed precision, accumulation, compiling and sharding, whatever the launcher was told."""
    for back_end in ("FSDP", "MEGATRON_LM"):
        require(
            not is_launched_with(back_end),
            f"Training under {back_end} is not supported. Launch with DDP (--multi_gpu) or with --use_deepspeed.",
        )
    on_cpu = is_launched_with("CPU") or not (usable_gpus() or torch.accelerator.is_available())
    hidden = {
        name: os.environ.pop(name)
        for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS")
        if name in os.environ
    }
    try:
        waiting = InitProcessGroupKwargs(timeout=_DEVICE_WAIT)
        accelerator = Accelerator(mixed_precision="no", dynamo_backend="no", cpu=on_cpu, kwargs_handlers=[waiting])
    finally:
        os.environ.update(hidden)
    launched = int(os.environ.get("WORLD_SIZE", "1"))
    require(
        accelerator.num_processes == launched,
        f"{launched} processes were launched, but each sees {accelerator.num_processes}, so they would train apart. "
        "Launch with --multi_gpu, also on CPUs.",
    )
    if launched > 1:
        leave_at_exit()
        _hosts()
    return accelerator


@functools.cache
def _hosts() -> Any:
    """What the processes tell each other goes around their devices, so it may take days and stalls no GPU."""
    return torch.distributed.new_group(backend="gloo", timeout=LONG_WAIT)


def on_main_process(accelerator: Any, action: Callable[[], T]) -> T:
    """Run `action` once, and give every process its result or its error."""
    outcome: list[Any] = [None]
    if accelerator.is_main_process:
        try:
            outcome[0] = action()
        except CodexlabError as error:
            outcome[0] = error
    if accelerator.num_processes > 1:
        torch.distributed.broadcast_object_list(outcome, 0, _hosts())
    result: T = outcome[0]
    if isinstance(result, CodexlabError):
        raise result
    return result


def all_gather(accelerator: Any, *values: float) -> NDArray[np.float64]:
    """For each value, what every rank gave for it."""
    if accelerator.num_processes == 1:
        return np.array([values], np.float64).T
    gathered = torch.empty(accelerator.num_processes, len(values), dtype=torch.float64)
    torch.distributed.all_gather(list(gathered), torch.tensor(values, dtype=torch.float64), _hosts())
    return gathered.numpy().T


def all_reduce_sum(accelerator: Any, *values: float) -> list[float]:
    return list(all_gather(accelerator, *values).sum(axis=1).tolist())
