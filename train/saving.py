"""Writes a finished run's model/ and, under LoRA, its adapter/."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

from codexlab.io.files import atomic
from codexlab.io.jsonl import Row
from codexlab.models.adapters import save_adapter
from codexlab.models.loading import end_tokens, load_model, save_model
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.loading import locate_pretrained
from codexlab.train.card import model_card
from codexlab.train.engines.engine import trained_parameters
from codexlab.train.files import ADAPTER, CARD
from codexlab.train.plan import Plan
from codexlab.train.trainer import Trainer


def gather_kept_weights(trainer: Trainer) -> None:
    """Put the weights that the run ends with into the main process's model, whole and in fp32.

    Every process must call this, and none can train afterwards.
    """
    start = trainer.plan.start
    weights = {}
    for name, tensor in _kept_weights(trainer):
        if trainer.accelerator.is_main_process:
            weights[name] = tensor.to("cpu")
    for name, tensor in (weights | start.tower_weights).items():
        start.model.get_parameter(name).data = tensor


def _kept_weights(trainer: Trainer) -> Iterator[tuple[str, torch.Tensor]]:
    best_step = trainer.state.best_step
    if best_step is None:
        yield from trainer.engine.tensors("weights")
    else:
        read = trainer.checkpoints.open("best", best_step)
        for name in trained_parameters(trainer.plan.start.model):
            yield name, read("weights", name)


def save_result(plan: Plan, counts: Row, folder: Path) -> None:
    start = plan.start
    model = start.model
    if start.adapter:
        _save_adapter(plan, counts, folder / ADAPTER)
        # Loading merges the adapter in fp32. In bf16, much of a small change would be rounded away.
        model = load_model(folder / ADAPTER)

    if start.is_chat:  # other tools must stop where the template's turns end
        end_ids = [*end_tokens(model), ChatTemplate(start.codec).end_of_turn]
        model.generation_config.eos_token_id = list(dict.fromkeys(end_ids))

    with atomic(folder / "model") as partial:
        save_model(model, start.codec, partial, start.companions)
        _write_lineage_and_card(plan, counts, partial)


def _save_adapter(plan: Plan, counts: Row, folder: Path) -> None:
    start = plan.start
    base = locate_pretrained(plan.config.model or "")
    if os.path.isdir(base):
        base = os.path.abspath(base)
    with atomic(folder) as partial:
        save_adapter(start.adapter, base, start.base_digest, partial)
        start.codec.tokenizer.save_pretrained(partial)
        _write_lineage_and_card(plan, counts, partial)


def _write_lineage_and_card(plan: Plan, counts: Row, folder: Path) -> None:
    plan.lineage_after(counts["step_kept"]).write(folder, plan.config.objective, plan.start.is_chat)
    (folder / CARD).write_text(model_card(plan, counts), encoding="utf-8", errors="backslashreplace")
