"""The engine for one device, and for torch's DistributedDataParallel."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import Tensors
from codexlab.train.engines.engine import MOMENTS, ReadTensor, TensorKind, make_adamw, trained_parameters
from codexlab.train.engines.muon import make_muon
from codexlab.train.losses import Loss


class DDPEngine:
    """Every process holds all the weights, gradients and optimiser state. With one process, DDP is left out."""

    def __init__(self, accelerator: Any, loss: Loss, optim: OptimConfig, uses_bf16: bool) -> None:
        self._is_distributed = accelerator.num_processes > 1
        self.name = "DDP" if self._is_distributed else "one device"
        self._device = accelerator.device
        self._uses_bf16 = uses_bf16
        self._max_grad_norm = optim.max_grad_norm

        loss.model.to(self._device)
        self._loss = loss
        self._parameters = trained_parameters(loss.model)
        self._muon = make_muon(loss.model, optim) if optim.optimizer == "muon" else None
        self._under_muon = set(self._muon.param_groups[0]["params"]) if self._muon else set()
        self._adamw = make_adamw(loss.model, optim, left_out=self._under_muon)
        self._optimizers = [self._adamw, *filter(None, [self._muon])]

        self._is_exchanging = False
        self._wrapped_loss: Any = loss
        if self._is_distributed:
            self._wrapped_loss = torch.nn.parallel.DistributedDataParallel(
                loss,
                device_ids=None if self._device.type == "cpu" else [self._device],
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
            )

    @torch.no_grad()
    def measure(self, batch: Tensors) -> torch.Tensor:
        self._loss.eval()
        return self._forward(self._loss, batch)[0]

    def accumulate(self, batch: Tensors, scale: float, is_last: bool) -> torch.Tensor:
        if not (self._loss.training and self._loss.model.training):  # train() visits every module, so it is slow
            self._wrapped_loss.train()

        # The processes exchange their gradients once a step, during the last backward pass.
        postpones_sync = self._is_distributed and not is_last
        with self._wrapped_loss.no_sync() if postpones_sync else contextlib.nullcontext():
            terms = self._forward(self._wrapped_loss, batch)
            self._is_exchanging = self._is_distributed and is_last
            (terms.sum() * scale).backward()
        self._is_exchanging = False
        return terms.detach()

    def discard_gradients(self) -> bool:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        return not self._is_exchanging

    def step(self, learning_rate: float) -> torch.Tensor:
        gradients = [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]
        grad_norm = torch.nn.utils.get_total_norm(gradients)

        # The fused optimiser divides by grad_scale as it goes, so clipping needs no pass of its own over the gradients.
        excess = ((grad_norm + 1e-6) / self._max_grad_norm).clamp(min=1)
        self._adamw.grad_scale = excess  # type: ignore[attr-defined]
        for parameter in self._under_muon:
            if parameter.grad is not None:
                parameter.grad /= excess

        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        return grad_norm

    def tensors(self, kind: TensorKind) -> Iterator[tuple[str, torch.Tensor]]:
        for name, parameter in self._parameters.items():
            moments = self._adamw.state.get(parameter, {})
            if self._muon and parameter in self._muon.state:  # its momentum is stored as a first moment
                moments = {"exp_avg": self._muon.state[parameter]["momentum_buffer"]}
            if kind == "weights":
                yield name, parameter.detach()
            elif kind in moments:
                yield name, moments[kind].detach()
            else:  # the parameter has had no gradient yet, or has no such moment
                yield name, torch.zeros_like(parameter)

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def resume(self, updates: int, read: ReadTensor) -> None:
        for name, parameter in self._parameters.items():
            parameter.data.copy_(read("weights", name))
            if self._muon and parameter in self._under_muon:
                self._muon.state[parameter] = {"momentum_buffer": read("exp_avg", name).to(self._device, copy=True)}
                continue
            state = {"step": torch.tensor(float(updates), device=self._device)}
            for kind in MOMENTS:
                state[kind] = read(kind, name).to(self._device, copy=True)
            self._adamw.state[parameter] = state

    def _forward(self, loss: Any, batch: Tensors) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bf16):
            terms: torch.Tensor = loss(*batch)
        return terms
