"""The engine for DeepSpeed's ZeRO 1, 2 and 3. The launcher chooses the stage, and the training config all else."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from codexlab.io.jsonl import Row
from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import Tensors
from codexlab.train.engines.engine import MOMENTS, ReadTensor, TensorKind, make_adamw, trained_parameters
from codexlab.train.losses import Loss

_CPU_BUCKET_SIZE = 10**7  # DeepSpeed's default buffers take gigabytes


class ZeROEngine:
    """Each process holds a share of the optimiser's state; from stage 2, of the gradients; at 3, of the weights too."""

    def __init__(self, accelerator: Any, loss: Loss, optim: OptimConfig, uses_bf16: bool, zero: Row) -> None:
        """`zero` is the `zero_optimization` section of a DeepSpeed config."""
        self.name = f"ZeRO-{zero['stage']}"
        if any(key.startswith("offload_") for key in zero):
            self.name += " with offload"
        self._accelerator = accelerator
        self._device = accelerator.device
        self._deepspeed = _import_deepspeed(self._device)
        self._loss = loss
        model = loss.model
        self._parameters = trained_parameters(model)
        self._optimizer = make_adamw(model, optim)
        self._has_linked_moments = False

        # In bf16, DeepSpeed rounds the whole model, and makes its fp32 weights from the rounded ones. So the exact
        # values are set aside here, and put back below.
        exact_buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        exact_weights = {}
        if uses_bf16:
            exact_weights = {name: parameter.data for name, parameter in self._parameters.items()}

        config = _deepspeed_config(zero, optim, uses_bf16, self._device)
        if zero["stage"] == 3:
            self._shard_weights(config, torch.bfloat16 if uses_bf16 else torch.float32)
        self._engine = self._deepspeed.initialize(model=loss, optimizer=self._optimizer, config=config)[0]

        for name, buffer in model.named_buffers():  # such as rotary frequencies, which must not be rounded
            buffer.data = exact_buffers[name].to(self._device)
        while exact_weights:  # popping frees each weight once it has been copied
            self._set_weight(*exact_weights.popitem())

    @torch.no_grad()
    def measure(self, batch: Tensors) -> torch.Tensor:
        self._engine.eval()
        terms: torch.Tensor = self._engine(*batch)
        return terms[0]

    def accumulate(self, batch: Tensors, scale: float, is_last: bool) -> torch.Tensor:
        self._engine.train()
        self._engine.set_gradient_accumulation_boundary(is_last)
        terms: torch.Tensor = self._engine(*batch)
        self._engine.backward(terms.sum() * scale)
        if not is_last:
            self._engine.step()  # this only counts the micro-batch
        return terms.detach()

    def discard_gradients(self) -> bool:
        return False  # DeepSpeed has no way to abandon a pass

    def step(self, learning_rate: float) -> torch.Tensor:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.step()

        # ZeRO 1 and 2 look for the moments once, at a time when only the first group of parameters has any.
        zero_optimizer = self._engine.optimizer
        if not self._has_linked_moments and hasattr(zero_optimizer, "_relink_hp_params_optimizer_state"):
            zero_optimizer._relink_hp_params_optimizer_state()
        self._has_linked_moments = True
        return torch.tensor(self._grad_norm(), device=self._device)

    def tensors(self, kind: TensorKind) -> Iterator[tuple[str, torch.Tensor]]:
        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
            if kind == "weights":
                yield name, utils.safe_get_full_fp32_param(parameter)
            elif self._has_linked_moments:
                yield name, utils.safe_get_full_optimizer_state(parameter, kind)
            else:  # no step has updated the weights yet
                yield name, torch.zeros_like(utils.safe_get_full_fp32_param(parameter))

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        parameters = list(self._loss.model.parameters())
        gathered: contextlib.AbstractContextManager[object] = self._deepspeed.zero.GatheredParameters(parameters)
        return gathered

    def resume(self, updates: int, read: ReadTensor) -> None:
        for name in self._parameters:
            self._set_weight(name, read("weights", name))

        # A step that changes nothing copies those fp32 weights into the model, and creates the optimiser's state.
        self.accumulate(self._loss.idle_batch(self._device), scale=0.0, is_last=True)
        self.step(learning_rate=0.0)

        utils = self._deepspeed.utils
        for name, parameter in self._parameters.items():
            for kind in MOMENTS:
                utils.safe_set_full_optimizer_state(parameter, read(kind, name).to(self._device), kind)
        for state in self._optimizer.state.values():
            state["step"].fill_(updates)

    def _shard_weights(self, config: Row, dtype: torch.dtype) -> None:
        """Read one parameter at a time from its file and shard it, so that no process ever holds the whole model."""
        for parameter in self._loss.model.parameters():
            parameter.data = parameter.data.to(self._device, dtype, copy=True)
            self._deepspeed.zero.Init(module=torch.nn.ParameterList([parameter]), config_dict_or_path=config)

    def _set_weight(self, name: str, value: torch.Tensor) -> None:
        """Set a parameter to the main process's value. The others may not have initialised a fresh model's weights."""
        whole = value.to(self._device, torch.float32, copy=True)
        if self._accelerator.num_processes > 1:
            torch.distributed.broadcast(whole, 0)
        self._deepspeed.utils.safe_set_full_fp32_param(self._parameters[name], whole)

    def _grad_norm(self) -> float:
        """Return the last step's gradient norm. If it was not finite, DeepSpeed skips the step or reports -1."""
        if not self._engine.was_step_applied():
            return math.nan
        grad_norm = float(self._engine.get_global_grad_norm() or 0)
        return grad_norm if grad_norm >= 0 else math.nan


def _deepspeed_config(zero: Row, optim: OptimConfig, uses_bf16: bool, device: torch.device) -> Row:
    if device.type == "cpu":
        zero = {"reduce_bucket_size": _CPU_BUCKET_SIZE, "allgather_bucket_size": _CPU_BUCKET_SIZE} | zero
    return {
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # torch's is fused on a CPU too, and needs no compiler
        "train_micro_batch_size_per_gpu": 1,  # for DeepSpeed's statistics only
        "gradient_clipping": optim.max_grad_norm,
        "bf16": {"enabled": uses_bf16},
        "data_types": {"grad_accum_dtype": "fp32"},
        "steps_per_print": 2**62,
    }


def _import_deepspeed(device: torch.device) -> Any:
    backend = None
    if device.type == "cpu":
        os.environ["DS_ACCELERATOR"] = "cpu"
        backend = "gloo"
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")  # about DeepSpeed's calls
    import deepspeed

    # This operator serves inference only, and takes minutes to compile.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)
    return deepspeed
