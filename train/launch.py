"""What `accelerate launch` was told. Each setting that bears on the result is honoured or refused, never ignored."""

import dataclasses
import importlib.util
import operator
import os
import re
from typing import Any

import psutil

from codexlab.distributed.devices import is_launched_with
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.models.settings import Precision
from codexlab.train.config import TrainConfig


@dataclasses.dataclass(frozen=True)
class Launch:
    config: TrainConfig  # with what is honoured
    zero: Row | None = None  # DeepSpeed's `zero_optimization`

    @property
    def shards_weights(self) -> bool:
        return bool(self.zero and self.zero["stage"] == 3)


def read_launch(config: TrainConfig) -> Launch:
    deepspeed = _deepspeed_config() if is_launched_with("DEEPSPEED") else {}
    config = dataclasses.replace(config, precision=_precision(config.precision, deepspeed))
    if isinstance(micro_batch_size := deepspeed.get("train_micro_batch_size_per_gpu"), int):
        config = dataclasses.replace(config, micro_batch_size=micro_batch_size)
    if config.batch_size is None and isinstance(batch_size := deepspeed.get("train_batch_size"), int):
        config = dataclasses.replace(config, batch_size=batch_size)
    config = _with_accumulation(deepspeed.get("gradient_accumulation_steps", _accumulation_flag()), config)
    _check_optimizer(deepspeed, config)
    return Launch(config, _zero_settings(deepspeed) if deepspeed else None)


def _check_optimizer(deepspeed: Row, config: TrainConfig) -> None:
    flags = {
        theirs: f"--{ours} {value}"
        for theirs, (value, ours) in _settings_in(deepspeed).items()
        if _is_set(value) and _number(value) != operator.attrgetter(ours)(config)
    }
    require(
        not flags,
        f"codexlab takes DeepSpeed's {', '.join(flags)} from its own keys. "
        f'Pass {" ".join(flags.values())}, or set theirs to "auto".',
    )
    require(
        not any(map(_is_set, deepspeed.get("scheduler", {}).get("params", {}).values())),
        "DeepSpeed's scheduler is not used. Remove it, and set --optim.schedule, --optim.warmup_steps and "
        "--optim.learning_rate.",
    )
    if "scheduler" in deepspeed:
        warn(f"DeepSpeed's scheduler is not used: optim.schedule is {config.optim.schedule}.")
    optimizer = deepspeed.get("optimizer", {}).get("type", "AdamW")
    require(
        "adam" in optimizer.lower(), f"codexlab trains with AdamW, not {optimizer}. Remove it; --optim.* sets ours."
    )


def _is_set(value: object) -> bool:
    return value not in (None, "auto", "none")


def _number(value: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return value


def _deepspeed_config() -> Row:
    require(importlib.util.find_spec("deepspeed"), "This launch needs deepspeed. Install codexlab's extra `deepspeed`.")
    from accelerate.utils import DeepSpeedPlugin

    try:
        return dict(DeepSpeedPlugin(zero3_init_flag=False).deepspeed_config)
    except (ValueError, OSError) as error:
        raise CodexlabError(f"The launcher's DeepSpeed settings cannot be used: {first_line(error)}") from None


def _settings_in(deepspeed: Row) -> dict[str, tuple[Any, str]]:
    """By DeepSpeed's name: its value there, and our key."""
    adam = deepspeed.get("optimizer", {}).get("params", {})
    betas = adam["betas"] if isinstance(adam.get("betas"), list) else [None, None]
    return {
        "lr": (adam.get("lr"), "optim.learning_rate"),
        "first beta": (betas[0], "optim.beta1"),
        "second beta": (betas[-1], "optim.beta2"),
        "eps": (adam.get("eps"), "optim.epsilon"),
        "weight_decay": (adam.get("weight_decay"), "optim.weight_decay"),
        "gradient_clipping": (deepspeed.get("gradient_clipping"), "optim.max_grad_norm"),
        "train_batch_size": (deepspeed.get("train_batch_size"), "batch_size"),
    }


def _accumulation_flag() -> str | None:
    """Without DeepSpeed the launcher takes this flag and passes it on to no one, so its command line is read."""
    parent = psutil.Process().parent() if "ACCELERATE_MIXED_PRECISION" in os.environ else None
    given = re.search(r" --gradient[_-]accumulation[_-]steps[ =](\d+)", " ".join(parent.cmdline()) if parent else "")
    return given[1] if given else os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS")


def _with_accumulation(given: Any, config: TrainConfig) -> TrainConfig:
    steps = int(given) if _is_set(given) else 1  # `accelerate config` writes 1 for none
    if steps == 1:
        return config
    batch_size = steps * config.micro_batch_size * int(os.environ.get("WORLD_SIZE", "1"))
    require(
        config.batch_size in (None, batch_size),
        f"The launcher's gradient_accumulation_steps is {steps}, but codexlab accumulates until a step has batch_size "
        f"sequences, which is {config.batch_size}. Pass --batch_size {batch_size}, or leave theirs out.",
    )
    return dataclasses.replace(config, batch_size=batch_size)


def _precision(own: Precision, deepspeed: Row) -> Precision:
    enabled = {name: deepspeed.get(name, {}).get("enabled") for name in ("fp16", "bf16")}
    asked = [os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()]
    asked += [name for name, is_on in enabled.items() if is_on is True]
    asked += ["fp32"] if enabled["bf16"] is False and not enabled["fp16"] else []
    for name in (each for each in asked if each != "no"):
        require(
            name in ("bf16", "fp32"), f"codexlab does not train in {name}. Leave it out, and pass --precision bf16."
        )
        require(own in ("auto", name), f"The launcher asks for {name}, and precision is {own}. Leave out one of them.")
        own = "bf16" if name == "bf16" else "fp32"
    return own


def _zero_settings(deepspeed: Row) -> Row:
    settings = {key: value for key, value in deepspeed["zero_optimization"].items() if value != "auto"}
    require(settings.get("stage") in (1, 2, 3), "The ZeRO stage must be 1, 2 or 3. For none, launch with --multi_gpu.")
    for part in ("offload_optimizer", "offload_param"):
        given = {key: value for key, value in (settings.pop(part, None) or {}).items() if _is_set(value)}
        if "device" in given:
            require(given["device"] == "cpu", f"ZeRO offloads to cpu only here. Change {part}'s device.")
            settings[part] = given
    require("offload_param" not in settings or settings["stage"] == 3, "Only ZeRO's stage 3 can offload parameters.")
    return settings
