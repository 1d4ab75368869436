"""What `accelerate launch` was told. Each setting that bears on the result is honoured or refused, never ignored."""

import dataclasses
import importlib.util
import operator
import os
import re
from typing import Any, NamedTuple

from codexlab.distributed.accelerator import launcher_process
from codexlab.distributed.devices import is_launched_with
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.models.settings import Precision
from codexlab.train.config import TrainConfig
from codexlab.train.memory import UNSHARDED

# What a launcher's accumulation steps are multiplied by, if no micro-batch size is given. A size that is fitted to the
# device would make the batch, and so the result, depend on the device.
_MICRO_BATCH_SIZES = {"codex-s": 8, "codex-d": 8}


@dataclasses.dataclass(frozen=True)
class Launch:
    config: TrainConfig  # the user's, with the launcher's precision and batch sizes
    zero: Row | None = None  # DeepSpeed's `zero_optimization` section, or None without DeepSpeed
    uses_fsdp: bool = False

    @property
    def engine(self) -> str:
        """One of `memory.ENGINES`."""
        if self.zero:
            return f"ZeRO-{self.zero['stage']}"
        return "FSDP2" if self.uses_fsdp else UNSHARDED

    @property
    def offloads(self) -> bool:
        return "offload_optimizer" in (self.zero or {})

    @property
    def shards_weights(self) -> bool:
        return self.engine in ("ZeRO-3", "FSDP2")


def read_launch(config: TrainConfig) -> Launch:
    deepspeed = _read_deepspeed_config() if is_launched_with("DEEPSPEED") else {}
    require(
        not (config.lora and config.lora.quantize and (deepspeed or is_launched_with("FSDP"))),
        "Weights in 4 bits cannot be sharded. Launch with DDP (--multi_gpu), or leave out lora.quantize.",
    )
    require(
        config.optim.optimizer != "muon" or not (deepspeed or is_launched_with("FSDP")),
        "Muon needs each matrix whole. Launch with DDP (--multi_gpu), or leave out optim.optimizer.",
    )
    config = dataclasses.replace(config, precision=_choose_precision(config.precision, deepspeed))
    config = _apply_batch_sizes(config, deepspeed)
    if is_launched_with("FSDP"):
        return _fsdp_launch(config)
    if not deepspeed:
        return Launch(config)
    _check_duplicate_settings(deepspeed, config)
    _check_optimizer_and_scheduler(deepspeed, config)
    return Launch(config, _zero_section(deepspeed))


def _fsdp_launch(config: TrainConfig) -> Launch:
    """The launcher's other FSDP settings choose how to wrap, load and save a model, which codexlab does itself."""
    require(
        os.environ.get("FSDP_VERSION") == "2",
        "codexlab trains under FSDP2 only. Launch with its config `fsdp2`, or set fsdp_version to 2.",
    )
    require(
        os.environ.get("FSDP_OFFLOAD_PARAMS") != "true",
        "codexlab does not offload under FSDP2. Set fsdp_offload_params to false, or use its config `zero3-offload`.",
    )
    if os.environ.get("FSDP_ACTIVATION_CHECKPOINTING") == "true":
        config = dataclasses.replace(config, gradient_checkpointing=True)
    return Launch(config, uses_fsdp=int(os.environ.get("WORLD_SIZE", "1")) > 1)  # one process has nothing to shard


def _read_deepspeed_config() -> Row:
    require(importlib.util.find_spec("deepspeed"), "This launch needs deepspeed. Install codexlab's extra `deepspeed`.")
    from accelerate.utils import DeepSpeedPlugin

    try:
        return dict(DeepSpeedPlugin(zero3_init_flag=False).deepspeed_config)
    except (ValueError, OSError) as error:
        raise CodexlabError(f"The launcher's DeepSpeed settings cannot be used: {first_line(error)}") from None


def _is_set(value: object) -> bool:
    return value not in (None, "auto", "none")


def _choose_precision(precision: Precision, deepspeed: Row) -> Precision:
    """Return the precision that the config and the launcher agree on."""
    for name in _launcher_precisions(deepspeed):
        require(
            name in ("bf16", "fp32"), f"codexlab does not train in {name}. Leave it out, and pass --precision bf16."
        )
        require(
            precision in ("auto", name),
            f"The launcher asks for {name}, and precision is {precision}. Leave out one of them.",
        )
        precision = "bf16" if name == "bf16" else "fp32"
    return precision


def _launcher_precisions(deepspeed: Row) -> list[str]:
    """Return each precision that the launcher's flag or its DeepSpeed config asks for."""
    names = []
    mixed_precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if mixed_precision != "no":
        names.append(mixed_precision)

    # Each of these is True, False, "auto" or missing.
    fp16 = deepspeed.get("fp16", {}).get("enabled")
    bf16 = deepspeed.get("bf16", {}).get("enabled")
    if fp16 is True:
        names.append("fp16")
    if bf16 is True:
        names.append("bf16")
    if bf16 is False and not fp16:
        names.append("fp32")
    return names


def _apply_batch_sizes(config: TrainConfig, deepspeed: Row) -> TrainConfig:
    micro_batch_size = deepspeed.get("train_micro_batch_size_per_gpu")
    if isinstance(micro_batch_size, int):
        config = dataclasses.replace(config, micro_batch_size=micro_batch_size)
    batch_size = deepspeed.get("train_batch_size")
    if isinstance(batch_size, int) and config.batch_size is None:
        config = dataclasses.replace(config, batch_size=batch_size)

    # A number of accumulation steps is another way to give the batch size.
    accumulation: Any = deepspeed.get("gradient_accumulation_steps", _accumulation_flag())
    steps = int(accumulation) if _is_set(accumulation) else 1
    if steps == 1:  # `accelerate config` writes 1 when the user gives none
        return config
    micro_batch_size = config.micro_batch_size or _MICRO_BATCH_SIZES.get(config.objective, 4)
    batch_size = steps * micro_batch_size * int(os.environ.get("WORLD_SIZE", "1"))
    require(
        config.batch_size in (None, batch_size),
        f"The launcher's gradient_accumulation_steps is {steps}, but codexlab accumulates until a step has batch_size "
        f"sequences, which is {config.batch_size}. Pass --batch_size {batch_size}, or leave out the launcher's.",
    )
    return dataclasses.replace(config, batch_size=batch_size)


def _accumulation_flag() -> str | None:
    """Without DeepSpeed, the launcher takes this flag and passes it on to no one. So its command line is read."""
    if launcher := launcher_process():
        match = re.search(r" --gradient[_-]accumulation[_-]steps[ =](\d+)", " ".join(launcher.cmdline()))
        if match:
            return match[1]
    return os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS")


class _DuplicateSetting(NamedTuple):
    """A setting that both DeepSpeed's config and codexlab's have."""

    deepspeed_name: str
    deepspeed_value: Any
    our_key: str


def _duplicate_settings(deepspeed: Row) -> list[_DuplicateSetting]:
    adam = deepspeed.get("optimizer", {}).get("params", {})
    betas = adam["betas"] if isinstance(adam.get("betas"), list) else [None, None]
    return [
        _DuplicateSetting("lr", adam.get("lr"), "optim.learning_rate"),
        _DuplicateSetting("first beta", betas[0], "optim.beta1"),
        _DuplicateSetting("second beta", betas[-1], "optim.beta2"),
        _DuplicateSetting("eps", adam.get("eps"), "optim.epsilon"),
        _DuplicateSetting("weight_decay", adam.get("weight_decay"), "optim.weight_decay"),
        _DuplicateSetting("gradient_clipping", deepspeed.get("gradient_clipping"), "optim.max_grad_norm"),
        _DuplicateSetting("train_batch_size", deepspeed.get("train_batch_size"), "batch_size"),
    ]


def _check_duplicate_settings(deepspeed: Row, config: TrainConfig) -> None:
    """Refuse a DeepSpeed value that differs from codexlab's, and name the flags that would give it."""
    names = []
    flags = []
    for setting in _duplicate_settings(deepspeed):
        our_value = operator.attrgetter(setting.our_key)(config)
        if _is_set(setting.deepspeed_value) and _as_number(setting.deepspeed_value) != our_value:
            names.append(setting.deepspeed_name)
            flags.append(f"--{setting.our_key} {setting.deepspeed_value}")
    require(
        not flags,
        f"codexlab takes DeepSpeed's {', '.join(names)} from its own keys. "
        f'Pass {" ".join(flags)}, or set DeepSpeed\'s to "auto".',
    )


def _as_number(value: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return value


def _check_optimizer_and_scheduler(deepspeed: Row, config: TrainConfig) -> None:
    if "scheduler" in deepspeed:
        scheduler_values = deepspeed["scheduler"].get("params", {}).values()
        require(
            not any(map(_is_set, scheduler_values)),
            "DeepSpeed's scheduler is not used. Remove it, and set --optim.schedule, --optim.warmup_steps and "
            "--optim.learning_rate.",
        )
        warn(f"DeepSpeed's scheduler is not used: optim.schedule is {config.optim.schedule}.")

    optimizer = deepspeed.get("optimizer", {}).get("type", "AdamW")
    require(
        "adam" in optimizer.lower(),
        f"codexlab trains with AdamW, not {optimizer}. Remove DeepSpeed's optimizer, and use the --optim.* flags.",
    )


def _zero_section(deepspeed: Row) -> Row:
    """Return `zero_optimization` without its unset values. An offload section stays only if it names a device."""
    zero = {key: value for key, value in deepspeed["zero_optimization"].items() if value != "auto"}
    require(zero.get("stage") in (1, 2, 3), "The ZeRO stage must be 1, 2 or 3. For none, launch with --multi_gpu.")
    for name in ("offload_optimizer", "offload_param"):
        section = zero.pop(name, None) or {}
        offload = {key: value for key, value in section.items() if _is_set(value)}
        if "device" in offload:
            require(offload["device"] == "cpu", f"codexlab offloads to cpu only. Change the device of ZeRO's {name}.")
            zero[name] = offload
    require("offload_param" not in zero or zero["stage"] == 3, "Only ZeRO's stage 3 can offload parameters.")
    return zero
