"""What holds the weights and the optimiser: here one device or DDP, and in `zero` DeepSpeed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, Protocol

import torch

from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import Batch
from codexlab.train.losses import TargetLoss

Kind = Literal["weights", "exp_avg", "exp_avg_sq"]
MOMENTS: tuple[Kind, ...] = ("exp_avg", "exp_avg_sq")


class Engine(Protocol):
    """Every process makes the same calls, in the same order."""

    name: str

    def measure(self, batch: Batch) -> torch.Tensor:
        """The summed cross-entropy, without dropout or gradients."""

    def accumulate(self, batch: Batch, scale: float, is_last: bool) -> torch.Tensor:
        """Add the gradient of `scale` times the losses, averaged over the processes. Return `TargetLoss`'s two."""

    def step(self, learning_rate: float) -> torch.Tensor:
        """Clip and update. Returns the gradient's norm before clipping, on the device."""

    def tensors(self, kind: Kind) -> Iterator[tuple[str, torch.Tensor]]:
        """Of the trained parameters, whole and in fp32, however they are held."""

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        """For as long as this is open, the model's parameters are whole on every device."""

    def resume(self, step: int, read: Callable[[Kind, str], torch.Tensor]) -> None:
        """Take up the trained weights and the optimiser's state."""


def trained_parameters(model: Any) -> dict[str, Any]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def adamw(model: Any, optim: OptimConfig) -> torch.optim.Optimizer:
    parameters = trained_parameters(model).values()
    groups: list[dict[str, Any]] = [
        {"params": [each for each in parameters if each.dim() >= 2], "weight_decay": optim.weight_decay},
        {"params": [each for each in parameters if each.dim() < 2], "weight_decay": 0.0},
    ]
    filled = [group for group in groups if group["params"]]
    return torch.optim.AdamW(filled, betas=(optim.beta1, optim.beta2), eps=optim.epsilon, fused=True)


class DDPEngine:
    """Every rank holds everything. With one rank, DDP is left out."""

    def __init__(self, accelerator: Any, model: Any, optim: OptimConfig, uses_bf16: bool) -> None:
        self.name = "DDP" if accelerator.num_processes > 1 else "one device"
        self._device = accelerator.device
        self._uses_bf16 = uses_bf16
        self._max_norm = optim.max_grad_norm
        self._loss = TargetLoss(model.to(self._device))
        self._parameters = trained_parameters(model)
        self._optimizer = adamw(model, optim)
        self._wrapped: Any = self._loss
        if accelerator.num_processes > 1:
            self._wrapped = torch.nn.parallel.DistributedDataParallel(
                self._loss,
                device_ids=None if self._device.type == "cpu" else [self._device],
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
            )

    @torch.no_grad()
    def measure(self, batch: Batch) -> torch.Tensor:
        return self._forward(self._loss.eval(), batch)[0]

    def accumulate(self, batch: Batch, scale: float, is_last: bool) -> torch.Tensor:
        if not (self._loss.training and self._loss.model.training):
            self._wrapped.train()
        with contextlib.nullcontext() if is_last or self._wrapped is self._loss else self._wrapped.no_sync():
            loss = self._forward(self._wrapped, batch)
            (loss.sum() * scale).backward()
        return loss.detach()

    def step(self, learning_rate: float) -> torch.Tensor:
        gradients = [each.grad for each in self._parameters.values() if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        excess = (norm + 1e-6) / self._max_norm
        clipping_divisor = excess.clamp(min=1)
        # The fused optimiser divides by this as it goes, which saves a pass over the gradients.
        self._optimizer.grad_scale = clipping_divisor  # type: ignore[attr-defined]
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm

    def tensors(self, kind: Kind) -> Iterator[tuple[str, torch.Tensor]]:
        for name, parameter in self._parameters.items():
            held = parameter if kind == "weights" else self._optimizer.state.get(parameter, {}).get(kind)
            yield name, torch.zeros_like(parameter) if held is None else held.detach()

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def resume(self, step: int, read: Callable[[Kind, str], torch.Tensor]) -> None:
        for name, parameter in self._parameters.items():
            parameter.data.copy_(read("weights", name))
            moments = {kind: read(kind, name).to(self._device, copy=True) for kind in MOMENTS}
            self._optimizer.state[parameter] = {"step": torch.tensor(float(step), device=self._device), **moments}

    def _forward(self, module: Any, batch: Batch) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bf16):
            loss: torch.Tensor = module(*vars(batch).values())
        return loss
