"""metrics.jsonl, and copies for Weights & Biases and TensorBoard when the user asks for them."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError
from codexlab.io.files import read_json, write_json, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.progress import warn
from codexlab.train.config import TrainConfig
from codexlab.train.files import METRICS, TENSORBOARD, WANDB_RUN, checkpoint_path


class MetricsLog:
    """Only the main process has one."""

    def __init__(self, folder: Path, resumed_step: int, config: TrainConfig) -> None:
        path = folder / METRICS
        write_jsonl(path, _rows_until(folder, resumed_step))  # later steps will be taken, and logged, again
        self._file = path.open("a", encoding="utf-8")
        self._wandb = _start_wandb(folder, config) if config.wandb_project else None
        self._tensorboard = _start_tensorboard(folder, resumed_step) if config.tensorboard else None

    def log(self, row: Row) -> None:
        self._file.write(to_line(row))
        self._file.flush()
        if self._wandb:
            self._wandb.log(row)
        if self._tensorboard:
            for key in row.keys() - {"step"}:
                self._tensorboard.add_scalar(key, row[key], row["step"])

    def close(self) -> None:
        self._file.close()
        if self._wandb:
            self._wandb.finish()
        if self._tensorboard:
            self._tensorboard.close()


def _rows_until(folder: Path, step: int) -> Iterator[Row]:
    """Yield the rows that were logged up to the step that the run resumes after."""
    if step == 0:
        return

    # The checkpoint's copy is preferred, since a crash of the machine may have cut the log itself.
    path = checkpoint_path(folder, "step", step) / METRICS
    if not path.exists():
        path = folder / METRICS
    if not path.exists():
        warn(f"{path} is lost, and will begin after step {step}.")
        return

    with contextlib.suppress(CodexlabError):  # the last line may be cut short
        for _, row in read_jsonl(path):
            if row["step"] <= step:
                yield row


def _start_wandb(folder: Path, config: TrainConfig) -> Any:
    import wandb

    options: dict[str, Any] = {}
    if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False, verify=False):
        warn("there is no Weights & Biases login, so its run is kept offline. `wandb sync` uploads it later.")
        options["mode"] = "offline"

    # The id is stored, so that a resumed run logs to the same wandb run.
    id_file = folder / WANDB_RUN
    if not id_file.exists():
        write_json(id_file, {"id": uuid.uuid4().hex[:16]})
    options |= {"id": read_json(id_file)["id"], "resume": "allow", "allow_val_change": True}
    run = wandb.init(project=config.wandb_project, dir=folder, config=dataclasses.asdict(config), **options)

    # wandb's own step can only rise, so it would drop the steps that a resumed run takes again.
    run.define_metric("*", step_metric="step")
    return run


def _start_tensorboard(folder: Path, resumed_step: int) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    first_step = resumed_step + 1 if resumed_step else 0  # TensorBoard hides what was logged from this step on
    return SummaryWriter(folder / TENSORBOARD, purge_step=first_step)
