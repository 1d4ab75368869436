"""Puts a `Trainer` together from a plan: the objective's batches and loss, and the launcher's engine."""

from pathlib import Path
from typing import Any

import torch

from codexlab.models.kernels.matmul import allowing_tf32, measure_matmul_flops
from codexlab.models.kernels.training import Kernels, use_attention
from codexlab.models.loading import twin_of
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.engines.engine import Engine
from codexlab.train.engines.zero import ZeROEngine
from codexlab.train.fitting import fitted
from codexlab.train.launch import Launch
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.losses import Loss
from codexlab.train.memory import UNSHARDED
from codexlab.train.plan import Plan
from codexlab.train.preview import Preview
from codexlab.train.target_head import TargetHead
from codexlab.train.trainer import Trainer
from codexlab.train.validation import Validation


def build_trainer(accelerator: Any, plan: Plan, folder: Path, launch: Launch) -> Trainer:
    """Return a trainer that is ready for its next step. If `folder` holds a checkpoint, it resumes from there."""
    device = accelerator.device
    plan = fitted(plan, launch, device, accelerator.num_processes)
    config = plan.config

    # The checkpoint is opened first, so that a damaged one is reported before any slow work.
    checkpoints = Checkpoints(accelerator, folder, config, plan.order.steps, plan.start.shape.trained_parameters)
    state = checkpoints.latest_state()
    read_checkpoint = checkpoints.open("step", state.step)

    uses_tf32 = device.type == "cuda" and not plan.uses_bf16
    peak_flops = accelerator.num_processes * _device_flops(plan, device, uses_tf32)

    # These parts try the model out as it was loaded, before it is compiled or sharded. That is quicker on the device,
    # but the other engines move it there themselves.
    if launch.engine == UNSHARDED:
        plan.start.model.to(device)
    sampler = LiveSampler(plan, device)
    batches = plan.objective.make_batches(accelerator, plan, sampler, peak_flops)
    validation = Validation(accelerator, plan, sampler)
    preview = Preview(plan, sampler, launch.shards_weights)

    model = twin_of(plan.start.model) if launch.uses_fsdp else plan.start.model
    loss = plan.objective.make_loss(plan, model, TargetHead(model, launch.shards_weights))
    use_attention(model, config.attention)
    kernels = Kernels(
        model, device, gradient_checkpointing=bool(config.gradient_checkpointing), compile=batches.is_for_compiled_model
    )

    with kernels.uncompiled():
        engine = _make_engine(accelerator, loss, plan, launch)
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
        may_checkpoint_activations=launch.config.gradient_checkpointing is not False,
        uses_tf32=uses_tf32,
        peak_flops=peak_flops,
    )


def _make_engine(accelerator: Any, loss: Loss, plan: Plan, launch: Launch) -> Engine:
    if launch.zero:
        return ZeROEngine(accelerator, loss, plan.config.optim, plan.uses_bf16, launch.zero)
    if launch.uses_fsdp:
        from codexlab.train.engines.fsdp import FSDPEngine  # torch's part of it is slow to import

        return FSDPEngine(accelerator, loss, plan.config.optim, plan.uses_bf16)
    return DDPEngine(accelerator, loss, plan.config.optim, plan.uses_bf16)


def _device_flops(plan: Plan, device: torch.device, uses_tf32: bool) -> float:
    """Return one device's peak operations a second: the config's figure, or else that of a timed matmul."""
    if plan.config.device_tflops:
        return 1e12 * plan.config.device_tflops
    dtype = torch.bfloat16 if plan.uses_bf16 else torch.float32
    with allowing_tf32(uses_tf32):
        return measure_matmul_flops(device, dtype)
