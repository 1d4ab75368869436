"""Share training between the token budgets of one model.

On the warm-up, stable, decay (wsd) schedule, a run is the same as every longer run until its decay begins. So the
budgets share one trunk, and each branches off the trunk for its own decay.
"""

import dataclasses
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from codexlab.io.files import atomic, link_or_copy, remove
from codexlab.outputs.folder import Result
from codexlab.outputs.own_files import EARLIER
from codexlab.scaling.ladder import batch_size_of
from codexlab.train.config import TrainConfig
from codexlab.train.schedule import last_stable_step

Trunk = dict[Path, TrainConfig]  # runs that differ only in length, by folder, the shortest first


def group_into_trunks(runs: Mapping[Path, TrainConfig]) -> list[Trunk]:
    """Group the runs that can share their start. A run on any other schedule is a trunk by itself."""
    trunks: dict[str, Trunk] = {}
    for folder, config in runs.items():
        shared_settings = config
        if config.optim.schedule == "wsd":
            shared_settings = dataclasses.replace(config, tokens=None)
        trunks.setdefault(repr(shared_settings), {})[folder] = config
    return list(trunks.values())


def steps_of(config: TrainConfig) -> int:
    sequences = (config.tokens or 0) / config.context_length
    return max(1, round(sequences / batch_size_of(config)))


def own_steps(trunk: Trunk) -> dict[Path, int]:
    """Return the steps that each run takes after it branches off the run before it."""
    steps = {}
    shared_steps = 0
    for folder, config in trunk.items():
        steps[folder] = steps_of(config) - shared_steps
        shared_steps = last_stable_step(steps_of(config), config.optim) or 0
    return steps


def train_trunk(trunk: Trunk, train: Callable[..., Result], overwrite: bool) -> None:
    """Train the runs in turn. Each starts as a copy of the run before, which `train` extends from before its decay."""
    previous_run = None
    for folder, config in trunk.items():
        is_copy = False
        if previous_run and not folder.exists():
            with atomic(folder) as partial:
                shutil.copytree(previous_run, partial, copy_function=_copy_file)
            is_copy = True
        # Extending a run would archive its shorter model. A copy needs no archive, since the original has that model.
        result = train(config, out=folder, overwrite=overwrite or is_copy)
        remove(result.out / EARLIER)  # left if the sweep was interrupted just after copying
        previous_run = result.out


def _copy_file(source: str, target: str) -> None:
    if source.endswith(".safetensors"):
        link_or_copy(Path(source), Path(target))  # weights are never changed in place, so they can be shared
    else:
        shutil.copy2(source, target)
