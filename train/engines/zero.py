"""DeepSpeed ZeRO 1, 2 and 3. The launcher chooses the stage; all else follows from the training config."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from codexlab.io.jsonl import Row
from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import IDLE, Batch, collate
from codexlab.train.engines.engine import MOMENTS, Kind, adamw, trained_parameters
from codexlab.train.losses import TargetLoss


class ZeROEngine:
    def __init__(self, accelerator: Any, model: Any, optim: OptimConfig, uses_bf16: bool, settings: Row) -> None:
        self._accelerator = accelerator
        self._device = accelerator.device
        self.name = f"ZeRO-{settings['stage']}" + " with offload" * any(key.startswith("offload_") for key in settings)
        self._deepspeed = _import_deepspeed(self._device)
        self._model = model
        self._parameters = trained_parameters(model)
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        unrounded = {name: parameter.data for name, parameter in self._parameters.items() if uses_bf16}
        self._adamw = adamw(model, optim)
        self._is_linked = False
        if self._device.type == "cpu":  # the default buffers take gigabytes
            settings = dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], 10**7) | settings
        config = {
            "zero_optimization": settings,
            "zero_force_ds_cpu_optimizer": False,  # torch's is fused on a CPU too, and needs no compiler
            "train_micro_batch_size_per_gpu": 1,  # for its statistics only
            "gradient_clipping": optim.max_grad_norm,
            "bf16": {"enabled": uses_bf16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "steps_per_print": 2**62,
        }
        if settings["stage"] == 3:
            self._partition(model, config, torch.bfloat16 if uses_bf16 else torch.float32)
        loss = TargetLoss(model, must_call_head=settings["stage"] == 3)
        self._engine = self._deepspeed.initialize(model=loss, optimizer=self._adamw, config=config)[0]
        for name, buffer in model.named_buffers():  # rotary frequencies must not be rounded to bf16
            buffer.data = buffers[name].to(self._device)
        while unrounded:  # DeepSpeed makes its fp32 weights from the rounded ones
            self._set_weight(*unrounded.popitem())

    def _partition(self, model: Any, config: Row, dtype: torch.dtype) -> None:
        """One parameter at a time leaves its file, so that no process ever holds the model."""
        for parameter in model.parameters():
            parameter.data = parameter.data.to(self._device, dtype, copy=True)
            self._deepspeed.zero.Init(module=torch.nn.ParameterList([parameter]), config_dict_or_path=config)

    def _set_weight(self, name: str, value: torch.Tensor) -> None:
        """From the main process, which alone may have drawn a fresh model's weights."""
        whole = value.to(self._device, torch.float32, copy=True)
        if self._accelerator.num_processes > 1:
            torch.distributed.broadcast(whole, 0)
        self._deepspeed.utils.safe_set_full_fp32_param(self._parameters[name], whole)

    @torch.no_grad()
    def measure(self, batch: Batch) -> torch.Tensor:
        self._engine.eval()
        loss: torch.Tensor = self._engine(*vars(batch).values())
        return loss[0]

    def accumulate(self, batch: Batch, scale: float, is_last: bool) -> torch.Tensor:
        self._engine.train()
        self._engine.set_gradient_accumulation_boundary(is_last)
        loss: torch.Tensor = self._engine(*vars(batch).values())
        self._engine.backward(loss.sum() * scale)
        if not is_last:
            self._engine.step()  # only counts the micro-batch
        return loss.detach()

    def step(self, learning_rate: float) -> torch.Tensor:
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        optimizer = self._engine.optimizer
        if not self._is_linked and hasattr(optimizer, "_relink_hp_params_optimizer_state"):
            # ZeRO 1 and 2 look for the moments once, when only the first group of parameters has any.
            optimizer._relink_hp_params_optimizer_state()
        self._is_linked = True
        norm = float(self._engine.get_global_grad_norm() or 0) if self._engine.was_step_applied() else math.nan
        # DeepSpeed reports a norm that is not finite as -1.
        return torch.tensor(norm if norm >= 0 else math.nan, device=self._device)

    def tensors(self, kind: Kind) -> Iterator[tuple[str, torch.Tensor]]:
        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
            if kind == "weights":
                yield name, utils.safe_get_full_fp32_param(parameter)
            else:
                yield name, utils.safe_get_full_optimizer_state(parameter, kind)

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        gathered: contextlib.AbstractContextManager[object] = self._deepspeed.zero.GatheredParameters(
            list(self._model.parameters())
        )
        return gathered

    def resume(self, step: int, read: Callable[[Kind, str], torch.Tensor]) -> None:
        for name in self._parameters:
            self._set_weight(name, read("weights", name))
        # A step that changes nothing copies those into the model, and makes the optimiser's state.
        self.accumulate(collate(IDLE, self._device), 0.0, is_last=True)
        self.step(0.0)
        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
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
