"""Checkpoints hold whole tensors by name, so that any engine, on any number of devices, can resume from one."""

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open

from codexlab.distributed.accelerator import on_main_process
from codexlab.io.errors import CodexlabError, DiskFullError, first_line, require
from codexlab.io.files import partial_name, publish, read_json, remove, remove_if_empty, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.version import FORMAT_VERSION
from codexlab.train.checkpoint_writer import CheckpointWrite, NamedTensors
from codexlab.train.config import TrainConfig
from codexlab.train.engines.engine import MOMENTS, Engine, ReadTensor, TensorKind
from codexlab.train.files import CHECKPOINTS, METRICS, STEP_GLOB, WANDB_RUN, Series, checkpoint_path
from codexlab.train.schedule import last_stable_step

_STATE_FILE = "state.json"
_KEPT_WHILE_RUNNING = 2


@dataclasses.dataclass
class TrainState:
    """All that a checkpoint holds beside tensors. The fields are the keys of its state.json."""

    step: int = 0
    tokens: int = 0
    validations: list[Row] = dataclasses.field(default_factory=list)
    best_step: int | None = None
    written_by_best: str | None = None  # what that step's model wrote for the example that is shown at the end
    decays_until: int | None = None  # under wsd, once the decay has begun: the step at which it ends
    skipped_steps: int = 0  # those that had nothing to train on, so that the optimiser did not count them
    batches: Row = dataclasses.field(default_factory=dict)  # the state of the source of batches

    @property
    def kept_step(self) -> int:
        """The step whose model the run ends with: the best, or the last if the run keeps no best."""
        return self.step if self.best_step is None else self.best_step

    def validation_at(self, step: int | None) -> Row | None:
        for measurement in self.validations:
            if measurement["step"] == step:
                return measurement
        return None


class _Pending(NamedTuple):
    """A checkpoint that has yet to get its real name."""

    path: Path
    write: CheckpointWrite
    best_step: int | None


class Checkpoints:
    """A run's checkpoints/ folder. `step-N` holds all that resuming needs, and `best-N` only the weights."""

    def __init__(
        self, accelerator: Any, run_folder: Path, config: TrainConfig, total_steps: int, parameters: int
    ) -> None:
        """`parameters` is the number that are trained."""
        self._accelerator = accelerator
        self._run_folder = run_folder
        self._folder = run_folder / CHECKPOINTS
        self._keep = config.keep_checkpoints
        self._total_steps = total_steps
        self._parameters = parameters
        self._pending: _Pending | None = None
        self.last_stable_step = last_stable_step(total_steps, config.optim)

    def latest_state(self) -> TrainState:
        """Return the state to resume from, or that of step 0 if there is no checkpoint."""

        def read_latest() -> TrainState:
            return self._read_state(max(self._resumable_steps(), default=0))

        return on_main_process(self._accelerator, read_latest)

    def open(self, series: Series, step: int) -> ReadTensor:
        """Open a checkpoint's files, and return a function that reads one tensor at a time from them."""
        folder = self._path(series, step)
        damaged = f"{folder} is damaged. Delete it to resume from the checkpoint before it"
        try:
            files = [safe_open(path, "pt") for path in sorted(folder.glob("*.safetensors"))]
        except (OSError, SafetensorError) as error:
            raise CodexlabError(f"{damaged} ({first_line(error)}).") from None
        file_by_key = {}
        for file in files:
            file_by_key.update(dict.fromkeys(file.keys(), file))

        def read(kind: TensorKind, name: str) -> torch.Tensor:
            key = f"{kind}/{name}"
            if key not in file_by_key:  # an earlier release's checkpoint may lack a multimodal model's wrapper
                key = key.replace("language_model.", "", 1)
            require(key in file_by_key, f"{damaged} (it lacks {name}).")
            tensor: torch.Tensor = file_by_key[key].get_tensor(key)
            return tensor

        return read

    def save(self, engine: Engine, state: TrainState) -> None:
        state.decays_until = self._decay_end(state.step)
        self._save("step", engine, ["weights", *MOMENTS], state)

    def save_best(self, engine: Engine, state: TrainState) -> None:
        state.best_step = state.step
        self._save("best", engine, ["weights"], state)

    def finish_saving(self, *, waits: bool) -> None:
        """Give a checkpoint that was written in the background its name. Every process must call this."""
        pending = self._pending
        if pending is None or not (waits or pending.write.has_ended()):
            return
        self._pending = None
        failure = pending.write.wait()

        def publish_and_prune() -> None:
            if failure:
                raise OSError(failure)
            publish(partial_name(pending.path), pending.path)
            self._prune(self._keep or _KEPT_WHILE_RUNNING, pending.best_step)

        self._write_on_main_process(pending.path, publish_and_prune)

    def clean_up(self) -> None:
        """Delete what a finished run no longer needs. Call this on the main process only."""
        if self._keep is None:  # training further needs only model/, unless a wsd run is made longer
            self._prune(keep_latest=0)
        if not self._list("step"):
            remove(self._run_folder / WANDB_RUN)
            remove_if_empty(self._folder)

    def _save(self, series: Series, engine: Engine, kinds: Sequence[TensorKind], state: TrainState) -> None:
        self.finish_saving(waits=True)
        path = self._path(series, state.step)
        partial = partial_name(path)

        def write_state() -> None:
            remove(partial)
            partial.mkdir(parents=True)
            write_json(partial / _STATE_FILE, {"format_version": FORMAT_VERSION, **vars(state)})
            metrics = self._run_folder / METRICS
            if series == "step" and metrics.exists():
                shutil.copyfile(metrics, partial / METRICS)

        self._write_on_main_process(path, write_state)
        total_bytes = 4 * self._parameters * len(kinds)
        write = CheckpointWrite(self._accelerator, partial, _gather_tensors(engine, kinds), total_bytes)
        self._pending = _Pending(path, write, state.best_step)
        self.finish_saving(waits=False)

    def _write_on_main_process(self, path: Path, action: Callable[[], None]) -> None:
        """If the action fails, delete what there is of the checkpoint, and raise on every process."""

        def attempt() -> None:
            try:
                action()
            except (OSError, DiskFullError) as error:
                shutil.rmtree(partial_name(path), ignore_errors=True)
                raise CodexlabError(
                    f"Cannot write a checkpoint in {self._folder} ({first_line(error)}). Any earlier one is intact: "
                    "free some space and run the same command again."
                ) from None

        on_main_process(self._accelerator, attempt)

    def _prune(self, keep_latest: int, best_step: int | None = None) -> None:
        """Delete all but the latest checkpoints, the best weights that they refer to, and those of `best_step`."""
        resumable = self._resumable_steps()
        kept_steps = sorted(resumable, reverse=True)[:keep_latest]
        before_decay = [step for step in resumable if step <= (self.last_stable_step or 0)]
        if before_decay:  # a longer wsd run resumes from the last of these
            kept_steps.append(before_decay[-1])

        kept_paths = {self._path("step", step) for step in kept_steps}
        best_steps = [self._read_state(step).best_step for step in kept_steps]
        for step in [best_step, *best_steps]:
            if step is not None:
                kept_paths.add(self._path("best", step))

        for path in self._list("step", ".partial") + self._list("best", ".partial"):
            remove(path)
        for path in self._list("best") + self._list("step"):
            if path not in kept_paths:
                remove(path.rename(partial_name(path)))  # renamed first, so a half-deleted one is never taken for whole

    def _path(self, series: Series, step: int) -> Path:
        return checkpoint_path(self._run_folder, series, step)

    def _list(self, series: Series, suffix: str = "") -> list[Path]:
        """Return a series' folders in order. A copy that the user keeps here under another name is not among them."""
        return sorted(self._folder.glob(f"{series}-{STEP_GLOB}{suffix}"))

    def _decay_end(self, step: int) -> int | None:
        """Return what `decays_until` is after this step of this run."""
        if self.last_stable_step is not None and step > self.last_stable_step:
            return self._total_steps
        return None

    def _resumable_steps(self) -> list[int]:
        steps = [int(path.name.removeprefix("step-")) for path in self._list("step")]
        if self.last_stable_step is None:
            return steps
        # Under wsd, the folder may hold checkpoints of a run of another length, whose decay differs from this run's.
        return [step for step in steps if self._read_state(step).decays_until == self._decay_end(step)]

    def _read_state(self, step: int) -> TrainState:
        if step == 0:
            return TrainState()
        fields = read_json(self._path("step", step) / _STATE_FILE)
        require(fields.pop("format_version") <= FORMAT_VERSION, f"{self._folder} is from a newer codexlab. Upgrade.")
        return TrainState(**fields)


def _gather_tensors(engine: Engine, kinds: Sequence[TensorKind]) -> NamedTensors:
    for kind in kinds:
        for name, tensor in engine.tensors(kind):
            yield f"{kind}/{name}", tensor
