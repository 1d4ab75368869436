"""`train`: from a config to a plain Hugging Face model folder."""

import dataclasses
import os
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.outputs.folder import Result
from codexlab.outputs.hub import Upload
from codexlab.train.config import TrainConfig
from codexlab.train.data.sources import open_sources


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
    """Train Codex, Codex-S or Codex-D, or by reinforcement learning, in one process or under `accelerate launch`.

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

    # These import torch, which takes seconds. `--help` and a mistake in the arguments do not wait for it.
    from codexlab.train.counts import dry_run_counts
    from codexlab.train.launch import read_launch
    from codexlab.train.plan import make_plan

    launch = read_launch(config)
    if dry_run:
        devices = devices or int(os.environ.get("WORLD_SIZE", "1"))
        plan = make_plan(launch.config, sources, devices, with_weights=False)
        return Result(folder, dry_run_counts(plan, launch, devices))

    from codexlab.train.run import run_training

    # The folder records the user's config. Of the launcher's settings, only the batch size is added to it.
    recorded_config = dataclasses.replace(config, batch_size=launch.config.batch_size)
    return run_training(recorded_config, launch, sources, folder, upload, overwrite)
