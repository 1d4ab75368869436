"""metrics.jsonl, and a copy for Weights & Biases when the user asks for one."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError
from codexlab.io.files import read_json, write_json, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.progress import warn
from codexlab.train.config import TrainConfig
from codexlab.train.files import METRICS, WANDB_RUN, checkpoint_path


class Metrics:
    def __init__(self, folder: Path, resumed_step: int, config: TrainConfig) -> None:
        path = folder / METRICS
        write_jsonl(path, _logged_until(folder, resumed_step))  # later steps will be taken, and logged, again
        self._file = path.open("a", encoding="utf-8")
        self._wandb = _start_wandb(folder, config) if config.wandb_project else None

    def log(self, row: Row) -> None:
        self._file.write(to_line(row))
        self._file.flush()
        if self._wandb:
            self._wandb.log(row, step=row["step"])

    def close(self) -> None:
        self._file.close()
        if self._wandb:
            self._wandb.finish()


def _logged_until(folder: Path, step: int) -> Iterator[Row]:
    """From the checkpoint's copy, if it has one: a crash of the machine may have cut the log itself."""
    logs = [checkpoint_path(folder, "step", step) / METRICS, folder / METRICS] if step else []
    log = next(filter(Path.exists, logs), None)
    if step and log is None:
        warn(f"{folder / METRICS} is lost, and will begin after step {step}.")
    with contextlib.suppress(CodexlabError):  # the last line may be cut short
        yield from (row for _, row in (read_jsonl(log) if log else ()) if row["step"] <= step)


def _start_wandb(folder: Path, config: TrainConfig) -> Any:
    import wandb

    options: dict[str, Any] = {}
    logins = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    has_key = os.environ.get("WANDB_API_KEY") or (logins.is_file() and b"wandb" in logins.read_bytes())
    if not has_key and "WANDB_MODE" not in os.environ:
        warn("there is no Weights & Biases login, so its run is kept offline. `wandb sync` uploads it later.")
        options["mode"] = "offline"
    saved = folder / WANDB_RUN
    if not saved.exists():
        write_json(saved, {"id": uuid.uuid4().hex[:16]})
    options |= {"id": read_json(saved)["id"], "resume": "allow", "allow_val_change": True}
    return wandb.init(project=config.wandb_project, dir=folder, config=dataclasses.asdict(config), **options)
