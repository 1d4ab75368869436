"""The names in a training run's folder."""

from pathlib import Path

METRICS = "metrics.jsonl"
ADAPTER = "adapter"
CARD = "README.md"  # in model/ and adapter/
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"
WANDB_RUN = f"{CHECKPOINTS}/wandb.json"  # there, so that it lasts as long as the run can be resumed
STEP_GLOB = "[0-9]" * 8
CHECKPOINT_FILES = (f"{CHECKPOINTS}/step-{STEP_GLOB}", f"{CHECKPOINTS}/best-{STEP_GLOB}", WANDB_RUN)


def checkpoint_path(run: Path, series: str, step: int) -> Path:
    return run / CHECKPOINTS / f"{series}-{step:08}"
