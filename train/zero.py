"""DeepSpeed ZeRO 1, 2 and 3. The launcher chooses the stage; all else follows from the training config."""

import importlib.util
import math
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.train.batches import IDLE, Batch, collate
from codexlab.train.config import OptimConfig
from codexlab.train.engine import MOMENTS, Kind, adamw
from codexlab.train.loss import TargetLoss


def zero_settings() -> dict[str, Any]:
    """The `zero_optimization` section that the launcher's flags or its DeepSpeed file give."""
    require(importlib.util.find_spec("deepspeed"), "This launch needs deepspeed. Install codexlab's extra `deepspeed`.")
    from accelerate.utils import DeepSpeedPlugin

    try:
        given = DeepSpeedPlugin().deepspeed_config["zero_optimization"]
    except ValueError as error:
        raise CodexlabError(f"The launcher's DeepSpeed settings cannot be used: {first_line(error)}") from None
    offloads = {(given.get(f"offload_{part}") or {}).get("device", "none") for part in ("optimizer", "param")}
    require(offloads == {"none"}, "ZeRO's offloading is not supported. Set both offload devices to none.")
    require(given.get("stage") in (1, 2, 3), "The ZeRO stage must be 1, 2 or 3. For none, launch with --multi_gpu.")
    return {key: value for key, value in given.items() if value != "auto" and not key.startswith("offload_")}


class ZeROEngine:
    def __init__(self, accelerator: Any, model: Any, optim: OptimConfig, uses_bf16: bool) -> None:
        settings = zero_settings()
        self._device = accelerator.device
        self.name = f"ZeRO-{settings['stage']}"
        self._deepspeed = _import_deepspeed(self._device)
        self._parameters = dict(model.named_parameters())
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        self._adamw = adamw(model, optim)
        self._is_linked = False
        if self._device.type == "cpu":  # the default buffers take gigabytes
            settings = dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], 10**7) | settings
        config = {
            "zero_optimization": settings,
            "train_micro_batch_size_per_gpu": 1,  # for its statistics only
            "gradient_clipping": optim.max_grad_norm,
            "bf16": {"enabled": uses_bf16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "steps_per_print": 2**62,
        }
        loss = TargetLoss(model, must_call_head=settings["stage"] == 3)
        self._engine = self._deepspeed.initialize(model=loss, optimizer=self._adamw, config=config)[0]
        for name, buffer in model.named_buffers():  # rotary frequencies must not be rounded to bf16
            buffer.data = buffers[name].to(self._device)

    @torch.no_grad()
    def measure(self, batch: Batch) -> torch.Tensor:
        self._engine.eval()
        loss: torch.Tensor = self._engine(batch.input_ids, batch.attention_mask, batch.labels)
        return loss

    def accumulate(self, batch: Batch, scale: float, is_last: bool) -> torch.Tensor:
        self._engine.train()
        self._engine.set_gradient_accumulation_boundary(is_last)
        loss: torch.Tensor = self._engine(batch.input_ids, batch.attention_mask, batch.labels)
        self._engine.backward(loss * scale)
        if not is_last:
            self._engine.step()  # only counts the micro-batch
        return loss.detach()

    def step(self, learning_rate: float) -> float:
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        optimizer = self._engine.optimizer
        if not self._is_linked and hasattr(optimizer, "_relink_hp_params_optimizer_state"):
            # ZeRO 1 and 2 look for the moments once, when only the first group of parameters has any.
            optimizer._relink_hp_params_optimizer_state()
        self._is_linked = True
        norm = float(self._engine.get_global_grad_norm() or 0) if self._engine.was_step_applied() else math.nan
        return norm if norm >= 0 else math.nan  # DeepSpeed reports a norm that is not finite as -1

    def tensors(self, kind: Kind) -> Iterator[tuple[str, torch.Tensor]]:
        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
            if kind == "weights":
                yield name, utils.safe_get_full_fp32_param(parameter)
            else:
                yield name, utils.safe_get_full_optimizer_state(parameter, kind)

    def resume(self, step: int, read: Callable[[Kind, str], torch.Tensor]) -> None:
        # The optimiser's state exists only after a step.
        self.accumulate(collate(IDLE, self._device), 0.0, is_last=True)
        self.step(0.0)
        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
            utils.safe_set_full_fp32_param(parameter, read("weights", name).to(self._device))
            for kind in MOMENTS:
                utils.safe_set_full_optimizer_state(parameter, read(kind, name).to(self._device), kind)
        for state in self._adamw.state.values():
            state["step"].fill_(step)


def _import_deepspeed(device: torch.device) -> Any:
    if device.type == "cpu":
        os.environ["DS_ACCELERATOR"] = "cpu"
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")  # about DeepSpeed's calls
    import deepspeed

    # This operator serves inference only, and takes minutes to compile.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed("gloo" if device.type == "cpu" else None, auto_mpi_discovery=False, verbose=False)
    return deepspeed
