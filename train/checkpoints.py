"""Checkpoints hold whole tensors by name, so that any back end, on any number of devices, can go on from one."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from codexlab.distributed.accelerator import on_main_process
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import atomic, partial_name, read_json, remove, remove_if_empty, write_json
from codexlab.outputs.version import FORMAT_VERSION
from codexlab.train.config import TrainConfig
from codexlab.train.engines.engine import MOMENTS, Engine, Kind
from codexlab.train.files import CHECKPOINTS, METRICS, STEP_GLOB, WANDB_RUN, checkpoint_path
from codexlab.train.schedule import last_stable_step

_STATE = "state.json"
_KEPT_WHILE_RUNNING = 2
_PART_BYTES = 2**29  # the most that saving holds in memory, beside one tensor


@dataclasses.dataclass
class State:
    step: int = 0
    tokens: int = 0
    validations: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_step: int | None = None
    written_by_best: str | None = None  # what that step's model wrote for the example that is shown at the end
    decays_until: int | None = None  # under wsd, once the decay has begun: the length of the run that it is for


class Checkpoints:
    """A folder of `step-N`, each enough to go on from, and `best-N`, the weights that such a state names."""

    def __init__(self, accelerator: Any, run: Path, config: TrainConfig, steps: int) -> None:
        self._accelerator = accelerator
        self._run = run
        self._folder = run / CHECKPOINTS
        self._keep = config.keep_checkpoints
        self._planned_steps = steps
        self.last_stable_step = last_stable_step(steps, config.optim)

    def latest(self) -> State:
        return on_main_process(self._accelerator, lambda: self._state(max(self._usable_steps(), default=0)))

    def reader(self, series: str, step: int) -> Callable[[Kind, str], torch.Tensor]:
        folder = self._path(series, step)
        damaged = f"{folder} is damaged. Delete it to go on from the checkpoint before it"
        try:
            parts = [safe_open(path, "pt") for path in sorted(folder.glob("*.safetensors"))]
        except (OSError, SafetensorError) as error:
            raise CodexlabError(f"{damaged} ({first_line(error)}).") from None
        places = {key: part for part in parts for key in part.keys()}  # noqa: SIM118 (not a dict)

        def read(kind: Kind, name: str) -> torch.Tensor:
            key = f"{kind}/{name}"
            if key not in places:  # up to 80d1f2b, some multimodal models were trained without their wrapper
                key = key.replace("language_model.", "", 1)
            require(key in places, f"{damaged} (it lacks {name}).")
            tensor: torch.Tensor = places[key].get_tensor(key)
            return tensor

        return read

    def save(self, engine: Engine, state: State) -> None:
        is_decaying = self.last_stable_step is not None and state.step > self.last_stable_step
        state.decays_until = self._planned_steps if is_decaying else None
        self._write(self._path("step", state.step), engine, ["weights", *MOMENTS], state)

    def save_best(self, engine: Engine, state: State) -> None:
        state.best_step = state.step
        self._write(self._path("best", state.step), engine, ["weights"], state)

    def tidy(self) -> None:
        """For a finished run, on the main process. Going on from it needs only model/, unless it is made longer."""
        if self._keep is None:
            self._prune(latest=0)
        if not self._saved("step"):
            remove(self._run / WANDB_RUN)
            remove_if_empty(self._folder)

    def _write(self, path: Path, engine: Engine, kinds: Sequence[Kind], state: State) -> None:
        tensors = ((f"{kind}/{name}", tensor) for kind in kinds for name, tensor in engine.tensors(kind))
        is_resumable = set(MOMENTS) <= set(kinds)
        failure = ""
        if self._accelerator.is_main_process:
            try:
                with atomic(path) as partial:
                    partial.mkdir(parents=True)
                    for number, part in enumerate(_in_parts(tensors)):
                        save_file(part, partial / f"{number:05}.safetensors")
                    write_json(partial / _STATE, {"format_version": FORMAT_VERSION, **vars(state)})
                    if is_resumable and (self._run / METRICS).exists():
                        shutil.copyfile(self._run / METRICS, partial / METRICS)
                self._prune(self._keep or _KEPT_WHILE_RUNNING, state.best_step)
            except (OSError, SafetensorError) as error:
                failure = first_line(error)
        for _ in tensors:  # gathering a sharded tensor takes every process
            pass
        message = (
            f"Cannot write a checkpoint in {self._folder} ({failure}). Any earlier one is intact: "
            "free some space and run the same command again."
        )
        on_main_process(self._accelerator, lambda: require(not failure, message))

    def _prune(self, latest: int, best_step: int | None = None) -> None:
        """Keep so many of the latest steps, with the best weights that they name, and those of `best_step`."""
        usable = self._usable_steps()
        stable = [step for step in usable if step <= (self.last_stable_step or 0)]
        steps = usable[::-1][:latest] + stable[-1:]  # a longer run goes on from the last before the decay
        best = {best_step, *(self._state(step).best_step for step in steps)}
        wanted = {self._path("step", step) for step in steps} | {
            self._path("best", step) for step in best if step is not None
        }
        for path in self._saved("step", ".partial") + self._saved("best", ".partial"):
            remove(path)
        for path in sorted({*self._saved("step"), *self._saved("best")} - wanted):
            remove(path.rename(partial_name(path)))  # so that a half-deleted one is never taken for whole

    def _path(self, series: str, step: int) -> Path:
        return checkpoint_path(self._run, series, step)

    def _saved(self, series: str, suffix: str = "") -> list[Path]:
        """Not a copy that the user keeps here under a name of their own."""
        return sorted(self._folder.glob(f"{series}-{STEP_GLOB}{suffix}"))

    def _usable_steps(self) -> list[int]:
        """Under wsd, the folder may hold those of a run of another length."""
        steps = [int(path.name.removeprefix("step-")) for path in self._saved("step")]
        stable = self.last_stable_step
        if stable is None:
            return steps
        return [
            step for step in steps if self._state(step).decays_until == (self._planned_steps if step > stable else None)
        ]

    def _state(self, step: int) -> State:
        if not step:
            return State()
        saved = read_json(self._path("step", step) / _STATE)
        require(saved.pop("format_version") <= FORMAT_VERSION, f"{self._folder} is from a newer codexlab. Upgrade.")
        return State(**saved)


def _in_parts(tensors: Iterator[tuple[str, torch.Tensor]]) -> Iterator[dict[str, torch.Tensor]]:
    part: dict[str, torch.Tensor] = {}
    size = 0
    for key, tensor in tensors:
        if size >= _PART_BYTES:
            yield part
            part = {}
            size = 0
        part[key] = tensor.to("cpu").contiguous()
        size += tensor.nbytes
    yield part
