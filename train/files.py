"""The names in a training run's folder."""

from pathlib import Path
from typing import Literal

METRICS = "metrics.jsonl"
PROBLEM_HISTORY = "problem_history.jsonl"  # of RL: each sampled problem's first and last pass rate
ADAPTER = "adapter"
CARD = "README.md"  # in model/ and adapter/
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"
WANDB_RUN = f"{CHECKPOINTS}/wandb.json"  # beside the checkpoints, so that it lasts as long as the run can be resumed
STEP_GLOB = "[0-9]" * 8
CHECKPOINT_FILES = (f"{CHECKPOINTS}/step-{STEP_GLOB}", f"{CHECKPOINTS}/best-{STEP_GLOB}", WANDB_RUN)

Series = Literal["step", "best"]  # the checkpoints to resume from, and those of the best weights


def checkpoint_path(run_folder: Path, series: Series, step: int) -> Path:
    return run_folder / CHECKPOINTS / f"{series}-{step:08}"
