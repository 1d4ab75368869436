"""Joining the processes that `accelerate launch` started, and exchanging results and figures between them."""

import contextlib
import datetime
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import psutil
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from numpy.typing import NDArray

from codexlab.distributed.devices import cores_per_process, is_launched_with, usable_gpus
from codexlab.distributed.ranks import LONG_WAIT, leave_at_exit
from codexlab.io.errors import CodexlabError, require

T = TypeVar("T")
# With sharded weights, the ranks may wait on their GPUs while one writes a part of a checkpoint.
# NCCL allows 10 minutes.
_DEVICE_WAIT = datetime.timedelta(hours=2)


def start_accelerator() -> Any:
    """Return an `Accelerator` that only joins the processes.

    The trainer does its own mixed precision, accumulation, compiling and sharding, whatever the launcher was told.
    """
    require(
        not is_launched_with("MEGATRON_LM"),
        "Training under MEGATRON_LM is not supported. Launch with DDP (--multi_gpu), FSDP2 or DeepSpeed.",
    )
    on_cpu = is_launched_with("CPU") or not (usable_gpus() or torch.accelerator.is_available())
    timeout = InitProcessGroupKwargs(timeout=_DEVICE_WAIT)
    with _hide_variables("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS"):
        accelerator = Accelerator(mixed_precision="no", dynamo_backend="no", cpu=on_cpu, kwargs_handlers=[timeout])

    if on_cpu and _launcher_defaulted_to_one_thread():
        torch.set_num_threads(cores_per_process())

    launched = int(os.environ.get("WORLD_SIZE", "1"))
    require(
        accelerator.num_processes == launched,
        f"{launched} processes were launched, but each sees {accelerator.num_processes}, so they would train apart. "
        "Launch with --multi_gpu, also on CPUs.",
    )
    if launched > 1:
        leave_at_exit()
        _cpu_group()  # every rank must create the group at the same point
    return accelerator


def launcher_process() -> psutil.Process | None:
    """Return the `accelerate launch` that started this process, if one did."""
    is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    return psutil.Process().parent() if is_launched else None


def _launcher_defaulted_to_one_thread() -> bool:
    """Return whether `accelerate launch` has limited this process to one thread, although the user did not ask for it.

    It does so unless it is given --cpu, since it expects a GPU. Only the launcher itself shows what it was asked.
    """
    launcher = launcher_process()
    if not launcher or os.environ.get("OMP_NUM_THREADS") != "1":
        return False
    try:
        has_flag = re.search("--num[_-]cpu[_-]threads", " ".join(launcher.cmdline()))
        return not has_flag and "OMP_NUM_THREADS" not in launcher.environ()
    except psutil.Error:
        return False


@contextlib.contextmanager
def _hide_variables(*names: str) -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@functools.cache
def _cpu_group() -> Any:
    """Return a process group that bypasses the GPUs, so that a rank can wait on it for days and stall no GPU."""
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
        torch.distributed.broadcast_object_list(outcome, 0, _cpu_group())
    result: T = outcome[0]
    if isinstance(result, CodexlabError):
        raise result
    return result


def all_gather(accelerator: Any, *values: float) -> NDArray[np.float64]:
    """Return an array with a row for each value and a column for each rank."""
    if accelerator.num_processes == 1:
        return np.array([values], np.float64).T
    gathered = torch.empty(accelerator.num_processes, len(values), dtype=torch.float64)
    torch.distributed.all_gather(list(gathered), torch.tensor(values, dtype=torch.float64), _cpu_group())
    return gathered.numpy().T


def all_gather_objects(accelerator: Any, value: T) -> list[T]:
    """Return every rank's value, by rank."""
    values = [value] * accelerator.num_processes
    if accelerator.num_processes > 1:
        torch.distributed.all_gather_object(values, value, _cpu_group())
    return values


def all_reduce_sum(accelerator: Any, *values: float) -> list[float]:
    return list(all_gather(accelerator, *values).sum(axis=1).tolist())
