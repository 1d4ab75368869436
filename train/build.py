"""Puts a `Trainer` together from a plan: the objective's batches and loss, and the launcher's engine."""

from pathlib import Path
from typing import Any

import torch

from codexlab.io.jsonl import Row
from codexlab.models.kernels.matmul import allowing_tf32, measure_matmul_flops
from codexlab.models.kernels.training import Kernels, repays_compiling
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.data.loader import BatchSource
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.engines.engine import Engine
from codexlab.train.engines.zero import ZeROEngine
from codexlab.train.launch import Launch
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.losses import Loss
from codexlab.train.plan import Plan
from codexlab.train.preview import Preview
from codexlab.train.trainer import Trainer
from codexlab.train.validation import Validation


def build_trainer(accelerator: Any, plan: Plan, folder: Path, launch: Launch) -> Trainer:
    """Return a trainer that is ready for its next step. If `folder` holds a checkpoint, it resumes from there."""
    config = plan.config
    model = plan.start.model
    device = accelerator.device

    # The checkpoint is opened first, so that a damaged one is reported before any slow work.
    checkpoints = Checkpoints(accelerator, folder, config, plan.order.steps)
    state = checkpoints.latest_state()
    read_checkpoint = checkpoints.open("step", state.step)

    uses_tf32 = device.type == "cuda" and not plan.uses_bf16
    peak_flops = accelerator.num_processes * _device_flops(plan, device, uses_tf32)

    # These parts see the model as it was loaded, before it is compiled or sharded.
    sampler = LiveSampler(plan, device)
    batches = plan.objective.make_batches(accelerator, plan, sampler)
    validation = Validation(accelerator, plan, sampler)
    preview = Preview(plan, sampler, launch.shards_weights)

    compiles = _should_compile(plan, batches, device, peak_flops)
    kernels = Kernels(model, device, gradient_checkpointing=config.gradient_checkpointing, compile=compiles)
    if compiles:
        batches.use_static_shapes()

    with kernels.uncompiled():
        if not launch.zero:  # a loss may try the model out, which is quicker on the device. DeepSpeed moves it itself.
            model.to(device)
        loss = plan.objective.make_loss(plan, launch.shards_weights)
        engine = _make_engine(accelerator, loss, plan, launch.zero)
        preview.record_before(engine)  # while the engine still holds the starting weights
        if state.step:
            engine.resume(state.step - state.skipped_steps, read_checkpoint)
            batches.restore(state.batches)

    return Trainer(
        accelerator=accelerator,
        plan=plan,
        batches=batches,
        loss=loss,
        engine=engine,
        state=state,
        checkpoints=checkpoints,
        validation=validation,
        preview=preview,
        kernels=kernels,
        uses_tf32=uses_tf32,
        peak_flops=peak_flops,
    )


def _make_engine(accelerator: Any, loss: Loss, plan: Plan, zero: Row | None) -> Engine:
    if zero:
        return ZeROEngine(accelerator, loss, plan.config.optim, plan.uses_bf16, zero)
    return DDPEngine(accelerator, loss, plan.config.optim, plan.uses_bf16)


def _device_flops(plan: Plan, device: torch.device, uses_tf32: bool) -> float:
    """Return one device's peak operations a second: the config's figure, or else that of a timed matmul."""
    if plan.config.device_tflops:
        return 1e12 * plan.config.device_tflops
    dtype = torch.bfloat16 if plan.uses_bf16 else torch.float32
    with allowing_tf32(uses_tf32):
        return measure_matmul_flops(device, dtype)


def _should_compile(plan: Plan, batches: BatchSource, device: torch.device, peak_flops: float) -> bool:
    """By default, compile only for sequences of one length, and only if the run is long enough to repay the time."""
    if plan.config.compile is not None:
        return plan.config.compile
    if not batches.has_one_length:
        return False
    first_example = plan.example(plan.order.batch(1)[0])
    sequences = plan.order.steps * plan.order.batch_size
    run_flops = sequences * plan.start.shape.flops([first_example])
    return repays_compiling(plan.start.model, device, run_flops / peak_flops)
