"""Training a ladder's rungs, from small to large, with the small ones side by side."""

import dataclasses
import functools
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from codexlab.distributed.devices import usable_cores
from codexlab.distributed.executors.processes import process_pool
from codexlab.distributed.launcher import on_devices, run_on_gpu
from codexlab.io.errors import require
from codexlab.io.progress import Progress, say, silenced
from codexlab.outputs.manifest import read_manifest
from codexlab.outputs.version import installed_version
from codexlab.scaling.branches import Trunk, train_trunk
from codexlab.scaling.ladder import measure_shape
from codexlab.scaling.placement import GPUs, Placement, place
from codexlab.train.stage import train_model


def placements(trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None) -> list[Placement]:
    if gpus is None:
        return [Placement()] * len(trunks)
    configs = (next(iter(trunk.values())) for trunk in trunks)
    return [place(measure_shape(each.fresh, vocabulary), each, gpus) for each in configs]


def lanes(trunks: int, gpus: GPUs | None, processes: int | None) -> int:
    """How many train side by side. A small model's matmuls are too small to share between cores."""
    return min(trunks, gpus.count if gpus else processes or usable_cores())


def climb(trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None, processes: int | None, overwrite: bool) -> None:
    placed = [
        ({folder: dataclasses.replace(config, **where.savings) for folder, config in trunk.items()}, where)
        for trunk, where in zip(trunks, placements(trunks, vocabulary, gpus), strict=True)
    ]
    require(
        installed_version("deepspeed") or not any(where.zero_stage for _, where in placed),
        "The largest rungs fit only under ZeRO. Install codexlab's extra `deepspeed`, or leave them out of --sizes.",
    )
    small = [trunk for trunk, where in placed if where.devices == 1]
    if (at_once := lanes(len(small), gpus, processes)) > 1:
        runs = sum(map(len, small))
        say(f"Training {runs} models, {at_once} at a time")
        with Progress("ladder", runs, "runs") as progress:
            (_on_gpus if gpus else _on_cores)(small, at_once, overwrite, progress)
        placed = [(trunk, where) for trunk, where in placed if where.devices > 1]
    for trunk, where in placed:
        say(f"Training {', '.join(folder.name for folder in trunk)} ({where})")
        train = on_devices(train_model, where.devices, on_every_rank=True, zero_stage=where.zero_stage)
        train_trunk(trunk, train, overwrite)


def _on_cores(trunks: Sequence[Trunk], at_once: int, overwrite: bool, progress: Progress) -> None:
    with process_pool(at_once) as run_all:
        for trunk in run_all(functools.partial(_train_quietly, trunk, overwrite) for trunk in trunks):
            _tell(trunk, progress)


def _on_gpus(trunks: Sequence[Trunk], at_once: int, overwrite: bool, progress: Progress) -> None:
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index in range(at_once):
        free.put(index)

    def train(trunk: Trunk) -> Trunk:
        index = free.get()
        try:
            run_on_gpu(functools.partial(_train_quietly, trunk, overwrite), index)
        finally:
            free.put(index)
        return trunk

    with ThreadPoolExecutor(at_once) as pool:
        for trunk in pool.map(train, trunks):
            _tell(trunk, progress)


def _train_quietly(trunk: Trunk, overwrite: bool) -> Trunk:
    with silenced():
        train_trunk(trunk, train_model, overwrite)
    return trunk


def _tell(trunk: Trunk, progress: Progress) -> None:
    for folder in trunk:
        manifest = read_manifest(folder)
        assert manifest
        say(f"  {folder.name}: held-out loss {manifest['counts']['heldout_loss']:.4f}")
        progress.advance()
