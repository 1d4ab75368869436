"""`train`: from a config to a plain Hugging Face model folder."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, atomic, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.loading import MODEL_FILES, model_fingerprint, resolve_precision, save_model
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.hub import Upload
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.sets import ProblemSet, load_problem_set
from codexlab.tokenizer.loading import locate_pretrained
from codexlab.train.card import model_card
from codexlab.train.config import TrainConfig
from codexlab.train.files import CHECKPOINT_FILES, CHECKPOINTS, LINEAGE, METRICS
from codexlab.train.metrics import Metrics
from codexlab.train.objectives import OBJECTIVES

if TYPE_CHECKING:  # they import torch
    from codexlab.train.loop import Trainer
    from codexlab.train.plan import Plan

_CARD = "README.md"
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")
_FILES = (*MODEL_FILES, f"model/{LINEAGE}", f"model/{_CARD}", METRICS, *CHECKPOINT_FILES)


def train_model(
    config: TrainConfig,
    out: StrPath | None = None,
    *,
    dry_run: bool = False,
    devices: int | None = None,
    push_to_hub: str | None = None,
    public: bool = False,
    overwrite: bool = False,
) -> Result:
    """Train Codex, Codex-S or Codex-D, in one process or under `accelerate launch`.

    Args:
        config: What to train, on what, and how.
        out: The folder for model/, checkpoints/ and metrics.jsonl. By default runs/OBJECTIVE.
        dry_run: Only give the parameters, steps, FLOPs and memory. No weights are loaded and nothing is written.
        devices: The number of devices that a dry run plans for. By default, the launched processes.
        push_to_hub: Also upload the model and its card to this repository on the Hub, such as me/codex-s.
        public: Let that repository be public. By default it is private.
        overwrite: Replace output that was made from other settings or inputs.
    """
    require(devices is None or dry_run, "devices is for --dry_run. To train on several, use `accelerate launch`.")
    require(devices is None or devices >= 1, "devices must be at least 1.")
    upload = Upload(push_to_hub, "model", public)
    source = load_problem_set(config.data) if OBJECTIVES[config.objective].is_supervised else PackedTokens(config.data)
    folder = Path("runs", config.objective) if out is None else Path(out)
    from codexlab.train.plan import make_plan

    if dry_run:
        plan = make_plan(config, source, with_weights=False)
        return Result(folder, {"dry_run": True, **plan.estimate(devices or int(os.environ.get("WORLD_SIZE", "1")))})
    from codexlab.distributed.accelerator import is_launched_with, on_main_process, start_accelerator
    from codexlab.train.loop import Trainer
    from codexlab.train.zero import zero_settings

    accelerator = start_accelerator()
    if is_launched_with("DEEPSPEED"):
        zero_settings()  # refused before the folder is touched
    with contextlib.ExitStack() as stack:
        outputs: list[Output] = []  # the main process's alone

        def claim() -> Result | None:
            inputs = {"data": source.fingerprint()}
            reads = [config.data]
            if config.model:
                inputs["model"] = model_fingerprint(config.model)
                reads.append(locate_pretrained(config.model))
            outputs.append(stack.enter_context(Output(folder, "train", _FILES, config, inputs, overwrite, reads)))
            return outputs[0].reused

        def pushed(result: Result) -> Result:
            if accelerator.is_main_process:  # the others do not wait: it may outlast a collective's time limit
                upload.push(folder / "model", ["*"], replaces=_WEIGHTS)
            return result

        on_main_process(accelerator, upload.prepare)
        if reused := on_main_process(accelerator, claim):
            return pushed(reused)
        try:
            plan = make_plan(config, source)
        except CodexlabError:
            on_main_process(accelerator, stack.close)  # puts the old model back before the launcher ends all ranks
            raise
        pinned = on_main_process(accelerator, lambda: _pin_learning_rates(plan, outputs[0]))
        plan = dataclasses.replace(plan, **pinned)
        trainer = Trainer(accelerator, plan, folder)
        on_main_process(accelerator, lambda: outputs[0].commit())
        counts = _train(accelerator, trainer, plan, source, folder)
        return pushed(on_main_process(accelerator, lambda: outputs[0].finish(counts)))


def _pin_learning_rates(plan: "Plan", output: Output) -> Row:
    return {name: output.pin(name, getattr(plan, name)) for name in ("learning_rate", "codex_learning_rate")}


def _train(accelerator: Any, trainer: "Trainer", plan: "Plan", source: PackedTokens | ProblemSet, folder: Path) -> Row:
    config = plan.config
    state = trainer.state
    counts = plan.counts()
    say(
        f"  {plan.order.steps:,} steps, {counts['passes_planned']:.3g} passes over the data, "
        f"peak learning rate {plan.learning_rate:.2g}, "
        f"on {accelerator.num_processes} x {accelerator.device.type} ({trainer.engine.name})"
    )
    if accelerator.is_main_process:
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        with contextlib.closing(Metrics(folder, state.step, config)) as metrics:
            trainer.run(metrics.log)
    else:
        trainer.run(lambda row: None)

    before = state.validations[0] if state.validations else {}
    kept = trainer.kept_validation() or {}
    if kept and kept["heldout_loss"] > before["heldout_loss"]:
        warn("training raised the held-out loss. The learning rate may be too high for this batch size.")
    counts |= {
        "back_end": trainer.engine.name,
        "processes": accelerator.num_processes,
        "precision": resolve_precision(config.precision),
        "steps": state.step,
        "step_kept": kept.get("step", state.step),
        "tokens": state.tokens,
        **{f"{name}_before": before.get(name) for name in ("heldout_loss", "bits_per_byte")},
        **{name: kept.get(name) for name in ("heldout_loss", "bits_per_byte")},
    }
    model = trainer.final_model()
    if accelerator.is_main_process:
        with atomic(folder / "model") as partial:
            save_model(model, plan.codec, partial)
            write_json(
                partial / LINEAGE, {"objective": config.objective, "codex_learning_rate": plan.codex_learning_rate}
            )
            card = model_card(config, counts, source)
            (partial / _CARD).write_text(card, encoding="utf-8", errors="backslashreplace")
    return counts
