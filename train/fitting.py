"""Fits a plan to the memory of its device. That does not change the result, so a resumed run does it afresh."""

import dataclasses
import os
from typing import Any

import torch

from codexlab.distributed.devices import host_memory_gib, usable_gpus
from codexlab.models.kernels.training import use_attention
from codexlab.train.launch import Launch
from codexlab.train.memory import Fit, MemoryModel
from codexlab.train.plan import Plan
from codexlab.train.start import load_start


def memory_model(plan: Plan, devices: int) -> MemoryModel:
    config = dataclasses.replace(plan.config, context_length=plan.context_length)

    def load_weightless() -> Any:
        model = load_start(config, plan.sources, False, None, plan.start.chat_tokens).model
        if config.attention == "eager":  # all the other kernels keep about what the default does
            use_attention(model, config.attention)
        return model

    longest = plan.longest
    if config.rl:
        longest = min(longest + (config.rl.max_new_tokens or 0), plan.context_length)
    shares = zip(plan.order.shares, plan.data, strict=True)
    return MemoryModel(
        config=config,
        shape=plan.start.shape,
        load_weightless=load_weightless,
        longest=longest,
        mean_length=min(sum(float(share) * data.train.mean_length for share, data in shares), longest),
        is_padded=not plan.reads_only_corpora,
        uses_bf16=plan.uses_bf16,
        devices=devices,
    )


def device_gib(plan: Plan) -> float:
    """Return all of a device's memory, and not what is free, so that every process and every run chooses alike."""
    if plan.config.device_gib:
        return plan.config.device_gib
    if usable_gpus():
        return float(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory / 2**30)
    return host_memory_gib() / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def choose_fit(plan: Plan, memory: MemoryModel, launch: Launch, is_gpu: bool) -> Fit:
    return memory.choose(device_gib(plan), is_gpu, launch.engine, launch.offloads)


def fitted(plan: Plan, launch: Launch, device: torch.device, devices: int) -> Plan:
    """Return the plan with its micro-batch size and its gradient checkpointing set."""
    fit = choose_fit(plan, memory_model(plan, devices), launch, is_gpu=device.type != "cpu")
    return dataclasses.replace(plan, config=dataclasses.replace(plan.config, **fit._asdict()))
