"""The engine for torch's FSDP2."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import distribute_tensor

from codexlab.models.kernels.training import transformer_blocks
from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import Tensors
from codexlab.train.engines.engine import MOMENTS, ReadTensor, TensorKind, make_adamw, trained_parameters
from codexlab.train.losses import Loss


class FSDPEngine:
    """Each process holds a share of the weights, the gradients and the optimiser's state.

    FSDP puts new parameters into the model, and changes its modules for good. So the loss must hold a twin of the model
    that is sampled and saved, with the same parameters. Those stay empty, except within `whole_weights`.
    """

    name = "FSDP2"

    def __init__(self, accelerator: Any, loss: Loss, optim: OptimConfig, uses_bf16: bool) -> None:
        self._device = accelerator.device
        self._max_grad_norm = optim.max_grad_norm
        self._working_dtype = torch.bfloat16 if uses_bf16 else torch.float32
        self._loss = loss
        self._originals = dict(loss.model.named_parameters())
        self._mesh = init_device_mesh(self._device.type, (accelerator.num_processes,))

        # One block at a time is read from its file and sharded, so no process ever holds the whole model.
        for module in [*transformer_blocks(loss.model), loss]:
            self._shard(module)
        self._shards = dict(loss.model.named_parameters())
        self._parameters = trained_parameters(loss.model)
        self._optimizer = make_adamw(loss.model, optim)

    @torch.no_grad()
    def measure(self, batch: Tensors) -> torch.Tensor:
        self._loss.eval()
        terms: torch.Tensor = self._loss(*batch)
        self._loss.reshard()  # type: ignore[operator]
        return terms[0]

    def accumulate(self, batch: Tensors, scale: float, is_last: bool) -> torch.Tensor:
        if not (self._loss.training and self._loss.model.training):
            self._loss.train()
        terms: torch.Tensor = self._loss(*batch)
        (terms.sum() * scale).backward()
        return terms.detach()

    def discard_gradients(self) -> bool:
        return False  # the others are waiting for this process's share of some layer

    def step(self, learning_rate: float) -> torch.Tensor:
        grad_norm: Any = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._max_grad_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        whole_norm: torch.Tensor = grad_norm.full_tensor()
        return whole_norm

    def tensors(self, kind: TensorKind) -> Iterator[tuple[str, torch.Tensor]]:
        for name, parameter in self._parameters.items():
            shard = parameter if kind == "weights" else self._optimizer.state.get(parameter, {}).get(kind)
            if shard is None:  # the parameter has had no gradient yet
                yield name, torch.zeros(parameter.shape)
            else:
                yield name, shard.detach().full_tensor()

    @contextlib.contextmanager
    def whole_weights(self) -> Iterator[None]:
        for name, original in self._originals.items():
            original.data = self._shards[name].detach().to(self._working_dtype).full_tensor()
        try:
            yield
        finally:
            for original in self._originals.values():
                original.data = original.new_empty(0)

    @torch.no_grad()
    def resume(self, updates: int, read: ReadTensor) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(self._own_share(read("weights", name), parameter))
            state = {"step": torch.tensor(float(updates), device=self._device)}
            for kind in MOMENTS:
                state[kind] = self._own_share(read(kind, name), parameter)
            self._optimizer.state[parameter] = state

    def _shard(self, module: Any) -> None:
        originals = set(self._originals.values())
        unsharded = [parameter for parameter in module.parameters() if parameter in originals]
        for parameter in unsharded:
            dtype = torch.float32 if parameter.requires_grad else self._working_dtype
            parameter.data = parameter.data.to(self._device, dtype, copy=True, memory_format=torch.contiguous_format)
            if parameter.requires_grad:  # the other processes may not have initialised a fresh model's weights
                torch.distributed.broadcast(parameter.data, 0)

        # The inputs are left as they are, since RL's hold log-probabilities.
        policy = MixedPrecisionPolicy(self._working_dtype, torch.float32, cast_forward_inputs=False)
        fully_shard(module, mesh=self._mesh, mp_policy=policy)
        for parameter in unsharded:
            parameter.data = parameter.new_empty(0)

    def _own_share(self, whole: torch.Tensor, parameter: Any) -> torch.Tensor:
        shared = distribute_tensor(whole.to(self._device), self._mesh, parameter.placements, src_data_rank=None)
        return shared.clone()  # a view would keep the whole tensor alive
