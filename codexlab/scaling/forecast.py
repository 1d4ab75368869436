"""`scaling run --dry_run`: each rung's cost, and the time that it should take."""

import dataclasses
import functools
import statistics
import time
import types
from collections.abc import Sequence

import torch

from codexlab.io.jsonl import Row
from codexlab.models.kernels.matmul import matmul_rate
from codexlab.models.kernels.training import Kernels
from codexlab.models.loading import random_model
from codexlab.models.settings import FreshModelConfig
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.prompts import Example
from codexlab.scaling.branches import Trunk, own_steps, steps_of
from codexlab.scaling.climbing import lanes, placements
from codexlab.scaling.ladder import batch_size_of, measure_shape
from codexlab.scaling.placement import GPUs, step_flops
from codexlab.train.config import OptimConfig, TrainConfig
from codexlab.train.data.batches import collate
from codexlab.train.engines.engine import DDPEngine

H100 = GPUs(1, 79.0)
_H100_TFLOPS = 989
_GPU_UTILISATION = 0.35
_GPU_SECONDS_A_LAYER = 1e-3  # for each micro-batch: a small model waits for its kernels to be launched
_CPU_UTILISATION = 0.6
_MOST_TIMED_FLOPS = 1e11
_CPU = torch.device("cpu")


def forecast(trunks: Sequence[Trunk], vocabulary: int, gpus: GPUs | None, processes: int | None) -> Row:
    places = placements(trunks, vocabulary, gpus)
    busy = [0.0] * max(1, lanes(sum(where.devices == 1 for where in places), gpus, processes))
    threads = 1 if len(busy) > 1 else torch.get_num_threads()
    timed = functools.cache(functools.partial(_time_micro_batch, vocabulary, threads))
    shared_seconds = 0.0
    rungs = []
    for trunk, where in zip(trunks, places, strict=True):
        lane = busy.index(min(busy))
        for folder, steps in own_steps(trunk).items():
            config = trunk[folder]
            assert config.fresh
            shape = measure_shape(config.fresh, vocabulary)
            flops = step_flops(shape, config)
            micro_batches = max(1, batch_size_of(config) / where.devices / config.micro_batch_size)
            if gpus:
                rate = _GPU_UTILISATION * 1e12 * (config.device_tflops or _H100_TFLOPS) * where.devices
                a_step = max(flops / rate, _GPU_SECONDS_A_LAYER * (shape.layers + 2) * micro_batches)
            elif flops / micro_batches <= _MOST_TIMED_FLOPS:
                unseeded = dataclasses.replace(config.fresh, seed=0)  # so that a size is timed once
                rows = min(batch_size_of(config), config.micro_batch_size)
                a_step = micro_batches * timed(unseeded, rows, config.precision == "bf16")
            else:
                a_step = flops / (_CPU_UTILISATION * matmul_rate(_CPU, torch.float32) / len(busy))
            # A measurement has no backward pass, so it takes a third.
            measured = _measurements(config, steps) * config.validation.max_sequences / batch_size_of(config) / 3
            is_finished = read_manifest(folder) is not None
            seconds = 0.0 if is_finished else a_step * (steps + measured)
            busy[lane] += seconds if where.devices == 1 else 0
            shared_seconds += seconds if where.devices > 1 else 0
            sizes = {"parameters": shape.parameters, "non_embedding_parameters": shape.non_embedding_parameters}
            costs = {"flops": flops * steps, "flops_alone": flops * steps_of(config), "seconds": seconds}
            rungs.append({"name": folder.name, **sizes, "tokens": config.tokens, "where": str(where), **costs})
            rungs[-1]["is_finished"] = is_finished
    return {
        "dry_run": True,
        "rungs": rungs,
        **{key: sum(rung[key] for rung in rungs) for key in ("flops", "flops_alone")},
        "seconds": max(busy) + shared_seconds,
        "gpus": gpus.count if gpus else 0,
        "at_once": len(busy),
    }


def _measurements(config: TrainConfig, steps: int) -> float:
    return 2 + steps // (config.validation.every_steps or max(1, steps_of(config) // 9))


def _time_micro_batch(vocabulary: int, threads: int, fresh: FreshModelConfig, rows: int, uses_bf16: bool) -> float:
    model = random_model(fresh, vocabulary, "cpu")
    Kernels(model, _CPU, gradient_checkpointing=False, compile=False)
    engine = DDPEngine(types.SimpleNamespace(device=_CPU, num_processes=1), model, OptimConfig(), uses_bf16)
    window = Example((0,), tuple(number % vocabulary for number in range(fresh.context_length)))
    usual_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    seconds: list[float] = []
    try:
        while len(seconds) < 2 or (len(seconds) < 12 and sum(seconds) < 1):
            began = time.perf_counter()
            engine.accumulate(collate([window] * rows), 1e-3, is_last=True)
            engine.step(0.0)
            seconds.append(time.perf_counter() - began)
    finally:
        torch.set_num_threads(usual_threads)
    return statistics.median(seconds[1:])
