"""Until its decay, a warm-up, stable, decay run is the start of every longer one. So budgets share a trunk."""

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

Trunk = dict[Path, TrainConfig]  # runs that differ only in length, the shortest first


def trunks(runs: Mapping[Path, TrainConfig]) -> list[Trunk]:
    shared: dict[str, Trunk] = {}
    for folder, config in runs.items():
        key = dataclasses.replace(config, tokens=None) if config.optim.schedule == "wsd" else config
        shared.setdefault(repr(key), {})[folder] = config
    return list(shared.values())


def steps_of(config: TrainConfig) -> int:
    return max(1, round((config.tokens or 0) / config.context_length / batch_size_of(config)))


def own_steps(trunk: Trunk) -> dict[Path, int]:
    """The steps that each run takes beyond where it branches off."""
    steps = {}
    shared = 0
    for folder, config in trunk.items():
        steps[folder] = steps_of(config) - shared
        shared = last_stable_step(steps_of(config), config.optim) or 0
    return steps


def train_trunk(trunk: Trunk, train: Callable[..., Result], overwrite: bool) -> None:
    """A longer run starts as a copy of the one before it, which `train` then extends from before its decay."""
    shorter = None
    for folder, config in trunk.items():
        if shorter and not folder.exists():
            with atomic(folder) as partial:
                shutil.copytree(shorter, partial, copy_function=_copy)
        shorter = train(config, out=folder, overwrite=overwrite).out
        remove(shorter / EARLIER)  # the model that it was copied from has its own folder


def _copy(source: str, target: str) -> None:
    """Weights are never changed in place, so they can be shared."""
    if source.endswith(".safetensors"):
        link_or_copy(Path(source), Path(target))
    else:
        shutil.copy2(source, target)
