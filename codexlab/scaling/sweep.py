"""Train a ladder's runs, from small to large, with the small runs side by side."""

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
from codexlab.scaling.ladder import shape_of
from codexlab.scaling.placement import GPUs, Placement, place
from codexlab.train.stage import train_model


def placements(trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None) -> list[Placement]:
    """Return where each trunk trains."""
    if gpus is None:
        return [Placement()] * len(trunks)
    chosen = []
    for trunk in trunks:
        config, *_ = trunk.values()  # a trunk's runs all have one model and one batch
        chosen.append(place(shape_of(config, vocabulary), config, gpus))
    return chosen


def lanes(trunks: int, gpus: GPUs | None, processes: int | None) -> int:
    """Return how many trunks train side by side. A small model's matmuls are too small to share between cores."""
    if gpus:
        return min(trunks, gpus.count)
    return min(trunks, processes or usable_cores())


def run_sweep(
    trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None, processes: int | None, overwrite: bool
) -> None:
    placed = []
    for trunk, placement in zip(trunks, placements(trunks, vocabulary, gpus), strict=True):
        runs = {folder: dataclasses.replace(config, **placement.savings) for folder, config in trunk.items()}
        placed.append((runs, placement))
    sharded_trunks = [trunk for trunk, placement in placed if placement.zero_stage]
    if sharded_trunks:
        config, *_ = sharded_trunks[0].values()
        require(
            config.optim.optimizer != "muon",
            "The largest models fit only under ZeRO, which cannot use Muon. Pass --training.optim.optimizer adamw.",
        )
        require(
            installed_version("deepspeed"),
            "The largest models fit only under ZeRO. Install codexlab's extra `deepspeed`, or leave them out.",
        )

    # The trunks that need only one device train side by side, if there is room for several.
    small_trunks = [trunk for trunk, placement in placed if placement.devices == 1]
    at_once = lanes(len(small_trunks), gpus, processes)
    if at_once > 1:
        run_count = sum(map(len, small_trunks))
        say(f"Training {run_count} models, {at_once} at a time")
        train_side_by_side = _train_on_gpus if gpus else _train_on_cores
        with Progress("sweep", run_count, "runs") as progress:
            train_side_by_side(small_trunks, at_once, overwrite, progress)
        placed = [(trunk, placement) for trunk, placement in placed if placement.devices > 1]

    # The rest train one after another.
    for trunk, placement in placed:
        names = ", ".join(folder.name for folder in trunk)
        say(f"Training {names} ({placement})")
        train = on_devices(train_model, placement.devices, on_every_rank=True, zero_stage=placement.zero_stage)
        train_trunk(trunk, train, overwrite)


def _train_on_cores(trunks: Sequence[Trunk], at_once: int, overwrite: bool, progress: Progress) -> None:
    jobs = (functools.partial(_train_quietly, trunk, overwrite) for trunk in trunks)
    with process_pool(at_once) as run_all:
        for trunk in run_all(jobs):
            _report_losses(trunk, progress)


def _train_on_gpus(trunks: Sequence[Trunk], at_once: int, overwrite: bool, progress: Progress) -> None:
    free_gpus: queue.SimpleQueue[int] = queue.SimpleQueue()
    for gpu in range(at_once):
        free_gpus.put(gpu)

    def train_on_a_free_gpu(trunk: Trunk) -> Trunk:
        gpu = free_gpus.get()
        try:
            run_on_gpu(functools.partial(_train_quietly, trunk, overwrite), gpu)
        finally:
            free_gpus.put(gpu)
        return trunk

    with ThreadPoolExecutor(at_once) as pool:
        for trunk in pool.map(train_on_a_free_gpu, trunks):
            _report_losses(trunk, progress)


def _train_quietly(trunk: Trunk, overwrite: bool) -> Trunk:
    with silenced():
        train_trunk(trunk, train_model, overwrite)
    return trunk


def _report_losses(trunk: Trunk, progress: Progress) -> None:
    for folder in trunk:
        manifest = read_manifest(folder)
        assert manifest
        say(f"  {folder.name}: held-out loss {manifest['counts']['heldout_loss']:.4f}")
        progress.advance()
