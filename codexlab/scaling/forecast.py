"""`scaling run --dry_run`: each run's cost, and the time that the sweep should take."""

import dataclasses
import statistics
import time
import types
from collections.abc import Sequence
from pathlib import Path

import torch

from codexlab.io.jsonl import Row
from codexlab.models.kernels.matmul import measure_matmul_flops
from codexlab.models.kernels.training import Kernels
from codexlab.models.loading import random_model
from codexlab.models.settings import FreshModelConfig
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.prompts import Example
from codexlab.scaling.branches import Trunk, own_steps, steps_of
from codexlab.scaling.ladder import batch_size_of, micro_batch_size_of, shape_of
from codexlab.scaling.placement import GPUs, Placement, step_flops
from codexlab.scaling.sweep import lanes, placements
from codexlab.train.config import OptimConfig, TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data.batches import collate
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.losses import TargetLoss

H100 = GPUs(1, 79.0)
_H100_TFLOPS = 989
_GPU_UTILISATION = 0.35
_GPU_SECONDS_PER_LAYER = 1e-3  # for each micro-batch: a small model waits for its kernels to be launched
_CPU_UTILISATION = 0.6
_MAX_TIMED_FLOPS = 1e11  # a larger micro-batch would take too long to time on a CPU
_CPU = torch.device("cpu")


def forecast(trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None, processes: int | None) -> Row:
    """Return a row for each run, and the totals.

    Runs on one device go side by side, each in the lane that is free first. A run on several devices goes alone.
    """
    trunk_placements = placements(trunks, vocabulary, gpus)
    single_device_trunks = [placement for placement in trunk_placements if placement.devices == 1]
    num_lanes = max(1, lanes(len(single_device_trunks), gpus, processes))
    estimator = _Estimator(vocabulary, gpus, num_lanes)

    lane_seconds = [0.0] * num_lanes
    multi_device_seconds = 0.0
    runs = []
    for trunk, placement in zip(trunks, trunk_placements, strict=True):
        lane = lane_seconds.index(min(lane_seconds))
        for folder, steps in own_steps(trunk).items():
            run = estimator.estimate_run(folder, trunk[folder], steps, placement)
            runs.append(run)
            if placement.devices == 1:
                lane_seconds[lane] += run["seconds"]
            else:
                multi_device_seconds += run["seconds"]

    return {
        "dry_run": True,
        "rungs": runs,
        "flops": sum(run["flops"] for run in runs),
        "flops_alone": sum(run["flops_alone"] for run in runs),
        "seconds": max(lane_seconds) + multi_device_seconds,
        "gpus": gpus.count if gpus else 0,
        "at_once": num_lanes,
    }


class _Estimator:
    def __init__(self, vocabulary: int, gpus: GPUs | None, num_lanes: int) -> None:
        self._vocabulary = vocabulary
        self._gpus = gpus
        self._num_lanes = num_lanes
        self._threads = 1 if num_lanes > 1 else torch.get_num_threads()
        self._timings: dict[tuple[FreshModelConfig, int, bool], float] = {}

    def estimate_run(self, folder: Path, config: TrainConfig, steps: int, placement: Placement) -> Row:
        """`steps` are those that the run takes itself. It may begin from another run's checkpoint."""
        shape = shape_of(config, self._vocabulary)
        flops = step_flops(shape, config)
        step_seconds = self._step_seconds(config, shape, flops, placement.devices)

        # Validation has no backward pass, so a sequence takes a third of the time that it takes in training.
        validation_sequences = _count_validations(config, steps) * config.validation.max_sequences
        validation_steps = validation_sequences / batch_size_of(config) / 3

        is_finished = read_manifest(folder) is not None
        return {
            "name": folder.name,
            "parameters": shape.parameters,
            "non_embedding_parameters": shape.non_embedding_parameters,
            "tokens": config.tokens,
            "where": str(placement),
            "flops": flops * steps,
            "flops_alone": flops * steps_of(config),
            "seconds": 0.0 if is_finished else step_seconds * (steps + validation_steps),
            "is_finished": is_finished,
        }

    def _step_seconds(self, config: TrainConfig, shape: Shape, flops: float, devices: int) -> float:
        microbatches = max(1, batch_size_of(config) / devices / micro_batch_size_of(config))
        if self._gpus:
            flops_per_second = _GPU_UTILISATION * 1e12 * (config.device_tflops or _H100_TFLOPS) * devices
            launch_seconds = _GPU_SECONDS_PER_LAYER * (shape.layers + 2) * microbatches
            return max(flops / flops_per_second, launch_seconds)
        if config.fresh and flops / microbatches <= _MAX_TIMED_FLOPS:
            return microbatches * self._microbatch_seconds(config)
        flops_per_second = _CPU_UTILISATION * measure_matmul_flops(_CPU, torch.float32) / self._num_lanes
        return flops / flops_per_second

    def _microbatch_seconds(self, config: TrainConfig) -> float:
        assert config.fresh
        model = dataclasses.replace(config.fresh, seed=0)  # so that each size is timed once, whatever its seeds
        rows = min(batch_size_of(config), micro_batch_size_of(config))
        key = (model, rows, config.precision == "bf16")
        if key not in self._timings:
            self._timings[key] = _time_microbatch(self._vocabulary, self._threads, *key)
        return self._timings[key]


def _count_validations(config: TrainConfig, steps: int) -> int:
    interval = config.validation.every_steps or max(1, steps_of(config) // 9)
    return 2 + steps // interval  # the two are before the first step and after the last


def _time_microbatch(vocabulary: int, threads: int, fresh: FreshModelConfig, rows: int, uses_bf16: bool) -> float:
    """Return the median seconds of a few real training steps on the CPU, each of one micro-batch."""
    model = random_model(fresh, vocabulary, "cpu")
    Kernels(model, _CPU, gradient_checkpointing=False, compile=False)  # this gives the model training's kernels
    one_process = types.SimpleNamespace(device=_CPU, num_processes=1)
    engine = DDPEngine(one_process, TargetLoss(model), OptimConfig(), uses_bf16)
    window = Example((0,), tuple(number % vocabulary for number in range(fresh.context_length)))

    usual_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    seconds: list[float] = []
    try:
        while len(seconds) < 2 or (len(seconds) < 12 and sum(seconds) < 1):
            start_time = time.perf_counter()
            engine.accumulate(collate([window] * rows), scale=1e-3, is_last=True)
            engine.step(learning_rate=0.0)
            seconds.append(time.perf_counter() - start_time)
    finally:
        torch.set_num_threads(usual_threads)
    return statistics.median(seconds[1:])  # the first step is a warm-up
