"""Chooses how a run's examples become micro-batches, padded or packed, and whether its model is compiled."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from codexlab.io.errors import require
from codexlab.models.kernels.custom_attention import why_attention_cannot_be_replaced
from codexlab.models.kernels.training import repays_compiling
from codexlab.models.loading import context_limit
from codexlab.problems.prompts import Example
from codexlab.train.data.batches import GPU_OVERHEAD_TOKENS, Layout, Padded
from codexlab.train.data.packing import OnePackedRow, PackedRows, why_rows_cannot_be_packed
from codexlab.train.losses import router_weight
from codexlab.train.plan import Plan

_WIDTH_MULTIPLE = 64
_STEPS_TO_COMPARE = 4
_COMPILED_SPEEDUP = 1.3  # an estimate, which no GPU has timed


class LayoutChoice(NamedTuple):
    layout: Layout
    compiles: bool


def choose_layout(plan: Plan, device: torch.device, processes: int, peak_flops: float) -> LayoutChoice:
    """By default, compile only where shapes are static, and only if the run is long enough to repay the time."""
    config = plan.config
    own_examples = []  # one process's, for each of the first steps
    for step in range(1, min(_STEPS_TO_COMPARE, plan.order.steps) + 1):
        own_examples.append([plan.example(draw) for draw in plan.order.batch(step)[::processes]])
    compiles = config.compile
    if compiles is None:
        run_flops = plan.order.steps * processes * plan.start.shape.flops(own_examples[0])
        compiles = repays_compiling(plan.start.model, device, run_flops / peak_flops)

    padded = Padded(context_limit(plan.start.model), device)
    static = dataclasses.replace(padded, static_widths=(config.context_length, padded.max_width or 0))
    if config.packing is not False and device.type == "cpu" and not compiles and _takes_one_row(plan):
        return LayoutChoice(OnePackedRow(plan.longest), compiles=False)
    if plan.reads_only_corpora:  # its windows are equally long, so they are not padded
        return LayoutChoice(static if compiles else padded, compiles)

    if config.packing is not False:
        width = min(math.ceil(plan.longest / _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE, max(plan.context_length, plan.longest))
        packed = PackedRows(width, device, joins_rows=config.attention.startswith("flash"))
        is_faster = _packing_pays(plan, own_examples, packed, padded, compiles) and (compiles or device.type != "cpu")
        if config.packing or config.compile or is_faster:
            obstacle = _why_not_packed_rows(plan)
            require(not (obstacle and config.packing), f"This model cannot train with packing: {obstacle}.")
            if not obstacle:
                return LayoutChoice(packed, compiles)
    return LayoutChoice(static if config.compile else padded, bool(config.compile))


def _takes_one_row(plan: Plan) -> bool:
    model = plan.start.model
    if plan.config.attention != "auto":
        return False
    return not (why_attention_cannot_be_replaced(model, plan.longest) or why_rows_cannot_be_packed(model))


def _why_not_packed_rows(plan: Plan) -> str | None:
    if router_weight(plan.start.model):
        return "its router's auxiliary loss would count the padding at a row's end"
    return why_rows_cannot_be_packed(plan.start.model)


def _packing_pays(
    plan: Plan, steps: Sequence[Sequence[Example]], packed: PackedRows, padded: Padded, compiles: bool
) -> bool:
    """Compare the operations of both layouts, padding included."""

    def cost(rows: int, width: int) -> float:
        # Under a mask, a token attends to the whole row, and not only to the half before it.
        return plan.start.shape.flops_of_tokens(rows * width + GPU_OVERHEAD_TOKENS, 2 * width, 0)

    packed_cost = padded_cost = 0.0
    for examples in steps:
        for rows in packed.group(examples, plan.micro_batch_size):
            packed_cost += cost(len(rows), packed.width)
        for group in padded.group(examples, plan.micro_batch_size):
            prompt_width = max(len(example.context) for example in group)
            padded_cost += cost(len(group), prompt_width + max(len(example.target) for example in group))
    return packed_cost < padded_cost * (_COMPILED_SPEEDUP if compiles else 1)
