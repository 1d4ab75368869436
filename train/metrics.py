"""metrics.jsonl, and a copy for Weights & Biases when the user asks for one."""

import dataclasses
import json
import os
import uuid
from pathlib import Path
from typing import Any

from codexlab.io.files import read_json, write_json, write_jsonl
from codexlab.io.jsonl import Row, to_line
from codexlab.io.progress import warn
from codexlab.train.config import TrainConfig

METRICS = "metrics.jsonl"


class Metrics:
    def __init__(self, folder: Path, resumed_step: int, config: TrainConfig) -> None:
        path = folder / METRICS
        # Steps after the checkpoint will be taken, and logged, again.
        lines = path.read_text().splitlines(keepends=True) if resumed_step and path.exists() else []
        rows = (json.loads(line) for line in lines if line.endswith("\n"))
        write_jsonl(path, (row for row in rows if row["step"] <= resumed_step))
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


def _start_wandb(folder: Path, config: TrainConfig) -> Any:
    import wandb

    options: dict[str, Any] = {}
    logins = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    has_key = os.environ.get("WANDB_API_KEY") or (logins.is_file() and b"wandb" in logins.read_bytes())
    if not has_key and "WANDB_MODE" not in os.environ:
        warn("there is no Weights & Biases login, so its run is kept offline. `wandb sync` uploads it later.")
        options["mode"] = "offline"
    saved = folder / "checkpoints" / "wandb.json"  # so that it lasts as long as the run can be resumed
    if not saved.exists():
        write_json(saved, {"id": uuid.uuid4().hex[:16]})
    options |= {"id": read_json(saved)["id"], "resume": "allow", "allow_val_change": True}
    return wandb.init(project=config.wandb_project, dir=folder, config=dataclasses.asdict(config), **options)
