"""`train`: from a config to a plain Hugging Face model folder."""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.adapters import ADAPTER_FILES
from codexlab.models.loading import MODEL_FILES, model_fingerprint, resolve_precision
from codexlab.models.provenance import LINEAGE
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.outputs.hub import Upload
from codexlab.problems.sets import load_problem_set
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.identity import result_settings
from codexlab.tokenizer.loading import locate_pretrained, tokenizer_files_in
from codexlab.train.config import TrainConfig
from codexlab.train.data.sources import Source, open_sources
from codexlab.train.files import ADAPTER, CARD, CHECKPOINT_FILES, CHECKPOINTS, METRICS
from codexlab.train.metrics import Metrics

if TYPE_CHECKING:  # they import torch
    from codexlab.train.plan import Plan
    from codexlab.train.trainer import Trainer

_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")
_MODEL_FILES = (
    *MODEL_FILES,
    *(f"{folder}/{name}" for folder in ("model", ADAPTER) for name in (LINEAGE, CARD)),
    *(f"{ADAPTER}/{name}" for name in ADAPTER_FILES),
    *tokenizer_files_in(ADAPTER),
)
_FILES = (*_MODEL_FILES, METRICS, *CHECKPOINT_FILES)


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
        out: The folder for model/, adapter/, checkpoints/ and metrics.jsonl. By default runs/OBJECTIVE.
        dry_run: Only give the steps, FLOPs, memory and one example. No weights are loaded and nothing is written.
        devices: The number of devices that a dry run plans for. By default, the launched processes.
        push_to_hub: Also upload the model and its card to this repository on the Hub, such as me/codex-s.
        public: Let that repository be public. By default it is private.
        overwrite: Replace output that was made from other settings or inputs.
    """
    require(devices is None or dry_run, "devices is for --dry_run. To train on several, use `accelerate launch`.")
    require(devices is None or devices >= 1, "devices must be at least 1.")
    upload = Upload(push_to_hub, "model", public)
    sources = open_sources(config)
    folder = Path("runs", config.objective) if out is None else Path(out)
    from codexlab.train.launch import read_launch
    from codexlab.train.plan import make_plan

    launch = read_launch(config)
    config = dataclasses.replace(config, batch_size=launch.config.batch_size)  # the launcher may have set it
    if dry_run:
        devices = devices or int(os.environ.get("WORLD_SIZE", "1"))
        plan = make_plan(launch.config, sources, devices, with_weights=False)
        return Result(folder, {"dry_run": True, **plan.estimate(devices)})
    from codexlab.distributed.accelerator import on_main_process, start_accelerator
    from codexlab.train.trainer import Trainer

    accelerator = start_accelerator()
    with contextlib.ExitStack() as stack:
        outputs: list[Output] = []  # the main process's alone

        def claim() -> tuple[Result | None, Row]:
            inputs, reads = _inputs(config, sources)
            output = Output(folder, "train", _FILES, config, inputs, overwrite, reads, _reusable(config))
            outputs.append(stack.enter_context(output))
            return output.reused, output.resolved

        def pushed(result: Result) -> Result:
            if accelerator.is_main_process:  # the others do not wait: it may outlast a collective's time limit
                upload.push(folder / "model", ["*"], replaces=_WEIGHTS)
            return result

        on_main_process(accelerator, upload.prepare)
        reused, resolved = on_main_process(accelerator, claim)
        if reused:
            return pushed(reused)
        try:
            spill = folder if launch.shards_weights else None
            plan = make_plan(launch.config, sources, accelerator.num_processes, resolved, spill=spill)
        except CodexlabError:
            on_main_process(accelerator, stack.close)  # puts the old model back before the launcher ends all ranks
            raise
        on_main_process(accelerator, lambda: outputs[0].pin(plan.resolved))
        trainer = Trainer(accelerator, plan, folder, launch.zero)
        on_main_process(accelerator, lambda: outputs[0].commit())
        counts = _train(accelerator, trainer, plan, folder)
        result = on_main_process(accelerator, lambda: outputs[0].finish(counts))
        on_main_process(accelerator, trainer.checkpoints.tidy)  # only now, so that a crash before costs no training
        return pushed(result)


def _inputs(config: TrainConfig, sources: list[Source]) -> tuple[dict[str, str], list[StrPath]]:
    """Their fingerprints, and their paths."""
    from codexlab.train.start import chat_template_text

    first, *others = (source.fingerprint() for source in sources)
    inputs = {"data": digest([first, *others]) if others else first}
    reads: list[StrPath] = [*config.data_names]
    if config.model:
        inputs["model"] = model_fingerprint(config.model)
        reads.append(locate_pretrained(config.model))
    if template := chat_template_text(config):
        inputs["chat_template"] = digest(template)
    if config.pass_at_k:
        choose_isolation(config.pass_at_k.isolation)  # fails now rather than after the model is loaded
        inputs["pass_at_k"] = load_problem_set(config.pass_at_k.problems, config.pass_at_k.limit).fingerprint()
    return inputs, reads


def _reusable(config: TrainConfig) -> list[Reusable]:
    """Until its decay, a warm-up, stable, decay run does not depend on its length."""
    if config.optim.schedule != "wsd":
        return []
    settings = tuple(result_settings(config).keys() - {"tokens", "epochs"})
    return [Reusable(CHECKPOINT_FILES, settings, "tokens", results=_MODEL_FILES), Reusable(count="epochs")]


def _train(accelerator: Any, trainer: "Trainer", plan: "Plan", folder: Path) -> Row:
    from codexlab.train.saving import save_result

    state = trainer.state
    counts = plan.counts()
    say(
        f"  {plan.order.steps:,} steps of {plan.order.batch_size:,} sequences, "
        f"{counts['passes_planned']:.3g} passes over the data, "
        f"peak learning rate {plan.learning_rate:.2g}, "
        f"on {accelerator.num_processes} x {accelerator.device.type} ({trainer.engine.name})"
    )
    if accelerator.is_main_process:
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        with contextlib.closing(Metrics(folder, state.step, plan.config)) as metrics:
            trainer.run(metrics.log)
    else:
        trainer.run(lambda row: None)

    before = state.validations[0] if state.validations else {}
    kept = trainer.kept_validation()
    if kept["step"] == 0:
        warn("no step beat the starting model, so that is the one kept. Try a lower rate, or --validation.keep last.")
    elif kept.get("heldout_loss", 0) > before.get("heldout_loss", math.inf):
        warn("training raised the held-out loss. The learning rate may be too high for this batch size.")
    measures = dict.fromkeys(["heldout_loss", "bits_per_byte", *(name for name in before if name != "step")])
    counts |= {
        "back_end": trainer.engine.name,
        "processes": accelerator.num_processes,
        "precision": resolve_precision(plan.config.precision),
        "steps": state.step,
        "step_kept": kept["step"],
        "tokens": state.tokens,
        **{f"{name}_before": before.get(name) for name in measures},
        **{name: kept.get(name) for name in measures},
    }
    if preview := trainer.preview():
        counts["preview"] = preview
    trainer.put_kept_weights()
    if accelerator.is_main_process:
        save_result(plan, counts, folder)
    return counts
