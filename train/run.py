"""One training run from beginning to end: claim the folder, plan, train, save and upload.

Every process of a launch runs this. Only the main process writes to the folder.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codexlab.distributed.accelerator import on_main_process, start_accelerator
from codexlab.io.errors import CodexlabError
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.adapters import ADAPTER_FILES
from codexlab.models.loading import MODEL_FILES, model_fingerprint
from codexlab.models.provenance import LINEAGE
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.outputs.hub import Upload
from codexlab.problems.sets import load_problem_set
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.identity import result_settings
from codexlab.tokenizer.loading import locate_pretrained, tokenizer_files_in
from codexlab.train.build import build_trainer
from codexlab.train.config import TrainConfig
from codexlab.train.counts import finished_counts, plan_counts
from codexlab.train.data.sources import Source
from codexlab.train.files import ADAPTER, CARD, CHECKPOINT_FILES, CHECKPOINTS, METRICS, PROBLEM_HISTORY
from codexlab.train.launch import Launch
from codexlab.train.metrics import MetricsLog
from codexlab.train.out_of_memory import explaining_out_of_memory
from codexlab.train.plan import make_plan
from codexlab.train.saving import gather_kept_weights, save_result
from codexlab.train.start import chat_template_text
from codexlab.train.trainer import Trainer

_WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")
_RESULT_FILES = (
    *MODEL_FILES,
    f"model/{LINEAGE}",
    f"model/{CARD}",
    *(f"{ADAPTER}/{name}" for name in (LINEAGE, CARD, *ADAPTER_FILES)),
    *tokenizer_files_in(ADAPTER),
    PROBLEM_HISTORY,
)
_ALL_FILES = (*_RESULT_FILES, METRICS, *CHECKPOINT_FILES)


def run_training(
    config: TrainConfig, launch: Launch, sources: Sequence[Source], folder: Path, upload: Upload, overwrite: bool
) -> Result:
    """Train by `launch.config`, unless `folder` already holds the finished result of `config`."""
    accelerator = start_accelerator()
    on_main_process(accelerator, upload.prepare)

    with _SharedOutput(accelerator) as output, explaining_out_of_memory():
        result, resolved = output.claim(folder, config, sources, overwrite)
        if result is None:
            spill_folder = folder if launch.shards_weights else None
            try:
                plan = make_plan(launch.config, sources, accelerator.num_processes, resolved, spill_folder=spill_folder)
            except CodexlabError:
                output.release()  # this puts any old model back, before the launcher ends all the processes
                raise
            output.pin(plan.resolved)
            trainer = build_trainer(accelerator, plan, folder, launch)
            output.commit()

            with contextlib.closing(trainer.batches):
                _train(trainer, folder)
            counts = _save(trainer, folder)
            result = output.finish(counts)
            # Checkpoints go only now, so that a crash before this point costs no training.
            on_main_process(accelerator, trainer.checkpoints.clean_up)

        if accelerator.is_main_process:  # the others do not wait, since an upload may outlast a collective's time limit
            upload.push(folder / "model", ["*"], replaces=_WEIGHT_FILES)
        return result


def _train(trainer: Trainer, folder: Path) -> None:
    accelerator = trainer.accelerator
    plan = trainer.plan
    devices = accelerator.device.type
    if trainer.engine.name != "one device":
        devices = f"{accelerator.num_processes} x {devices} with {trainer.engine.name}"
    say(
        f"  training: steps {plan.order.steps:,}, batch size {plan.order.batch_size:,}, "
        f"epochs {plan_counts(plan)['passes_planned']:.3g}, "
        f"peak learning rate {plan.learning_rate:.2g}, "
        f"on {devices}"
    )
    checkpointing = ", with gradient checkpointing" if plan.config.gradient_checkpointing else ""
    say(f"  micro-batch size {trainer.batches.micro_batch_size:,}{checkpointing}")
    if accelerator.is_main_process:
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        with contextlib.closing(MetricsLog(folder, trainer.state.step, plan.config)) as metrics:
            trainer.train(metrics.log)
    else:
        trainer.train(log=lambda row: None)


def _save(trainer: Trainer, folder: Path) -> Row:
    """Save the model that the run ends with, and return the run's counts."""
    accelerator = trainer.accelerator
    state = trainer.state
    counts = finished_counts(trainer.plan, state, trainer.engine.name, accelerator.num_processes)
    counts |= trainer.batches.finish(folder if accelerator.is_main_process else None)
    _warn_if_no_gain(counts)

    # The best model completed the example when it was measured. The last one has yet to.
    completion = state.written_by_best
    if state.best_step is None:
        with trainer.kernels.uncompiled():
            completion = trainer.preview.complete(trainer.engine)
    if preview := trainer.preview.to_row(after=completion):
        counts["preview"] = preview

    gather_kept_weights(trainer)
    if accelerator.is_main_process:
        save_result(trainer.plan, counts, folder)
    return counts


def _warn_if_no_gain(counts: Row) -> None:
    before, after = counts["heldout_loss_before"], counts["heldout_loss"]
    if counts["step_kept"] == 0:
        warn(
            "no step beat the starting model, so that is the one kept. "
            "Try a lower --optim.learning_rate, or --validation.keep last."
        )
    elif before is not None and after is not None and after > before:
        warn("training raised the held-out loss. The learning rate may be too high for this batch size.")
    elif counts["objective"] == "rl" and counts.get("pass@1", 0) < counts.get("pass@1_before", 0):
        warn("pass@1 fell. On few problems that may be chance; otherwise lower --optim.learning_rate.")


class _SharedOutput(contextlib.ExitStack):
    """The run's `Output`. Only the main process holds it, and every process gets each call's result or error."""

    _output: Output

    def __init__(self, accelerator: Any) -> None:
        super().__init__()
        self._accelerator = accelerator

    def claim(
        self, folder: Path, config: TrainConfig, sources: Sequence[Source], overwrite: bool
    ) -> tuple[Result | None, Row]:
        """Return the folder's finished result if it has one, and the values that an unfinished run worked out."""

        def open_output() -> tuple[Result | None, Row]:
            inputs = _input_fingerprints(config, sources)
            paths = _input_paths(config)
            output = Output(folder, "train", _ALL_FILES, config, inputs, overwrite, paths, _reusable_files(config))
            self._output = self.enter_context(output)
            return output.reused, output.resolved

        return on_main_process(self._accelerator, open_output)

    def pin(self, resolved: Row) -> None:
        on_main_process(self._accelerator, lambda: self._output.pin(resolved))

    def commit(self) -> None:
        on_main_process(self._accelerator, lambda: self._output.commit())

    def finish(self, counts: Row) -> Result:
        return on_main_process(self._accelerator, lambda: self._output.finish(counts))

    def release(self) -> None:
        on_main_process(self._accelerator, self.close)


def _input_fingerprints(config: TrainConfig, sources: Sequence[Source]) -> dict[str, str]:
    data_fingerprints = [source.fingerprint() for source in sources]
    inputs = {"data": data_fingerprints[0] if len(sources) == 1 else digest(data_fingerprints)}
    if config.model:
        inputs["model"] = model_fingerprint(config.model)
    if template := chat_template_text(config):
        inputs["chat_template"] = digest(template)
    if config.rl:
        choose_isolation(config.rl.isolation)
    if config.pass_at_k:
        choose_isolation(config.pass_at_k.isolation)  # a missing sandbox fails now, and not after the model is loaded
        inputs["pass_at_k"] = load_problem_set(config.pass_at_k.problems, config.pass_at_k.limit).fingerprint()
    return inputs


def _input_paths(config: TrainConfig) -> list[StrPath]:
    paths: list[StrPath] = [*config.data_names]
    if config.model:
        paths.append(locate_pretrained(config.model))
    return paths


def _reusable_files(config: TrainConfig) -> list[Reusable]:
    """Until its decay, a wsd run does not depend on its length. So its checkpoints serve a longer run too."""
    if config.optim.schedule != "wsd":
        return []
    other_settings = tuple(result_settings(config).keys() - {"tokens", "epochs"})
    return [Reusable(CHECKPOINT_FILES, other_settings, "tokens", results=_RESULT_FILES), Reusable(count="epochs")]
