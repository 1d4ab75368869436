"""The `Engine` protocol, and the optimiser that every engine uses."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal, Protocol

import torch

from codexlab.train.config import OptimConfig
from codexlab.train.data.batches import Tensors

# What is stored for each trained parameter: its value, and Adam's two moments.
TensorKind = Literal["weights", "exp_avg", "exp_avg_sq"]
MOMENTS: tuple[TensorKind, ...] = ("exp_avg", "exp_avg_sq")
# Returns one whole tensor of a checkpoint, given its kind and its parameter's name.
ReadTensor = Callable[[TensorKind, str], torch.Tensor]


class Engine(Protocol):
    """Holds the weights and the optimiser, and runs the `Loss` that it was handed.

    Every process must make the same calls, in the same order.
    """

    name: str

    def measure(self, batch: Tensors) -> torch.Tensor:
        """Return the loss's main term, summed over the batch, without dropout or gradients."""

    def accumulate(self, batch: Tensors, scale: float, is_last: bool) -> torch.Tensor:
        """Add the gradient of `scale` times the loss, and return the loss's terms.

        With the last micro-batch of a step, the gradients are averaged over the processes.
        """

    def discard_gradients(self) -> bool:
        """After `accumulate` has failed on this process, forget the step's gradients so that it can start again.

        Return False if that is too late, because the processes were in the middle of an exchange.
        """

    def step(self, learning_rate: float) -> torch.Tensor:
        """Clip the gradient and update the weights. Return the gradient's norm before clipping, on the device."""

    def tensors(self, kind: TensorKind) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield each trained parameter's name and its tensor of this kind, whole and in fp32, however it is held."""

    def whole_weights(self) -> contextlib.AbstractContextManager[object]:
        """Return a context in which the model's parameters are whole on every device."""

    def resume(self, updates: int, read: ReadTensor) -> None:
        """Load the trained weights and the optimiser's state from a checkpoint that so many updates led to."""


def trained_parameters(model: Any) -> dict[str, Any]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def make_adamw(model: Any, optim: OptimConfig, left_out: Collection[Any] = frozenset()) -> torch.optim.Optimizer:
    """Return AdamW with weight decay on the matrices, and none on biases and norms."""
    parameters = [parameter for parameter in trained_parameters(model).values() if parameter not in left_out]
    matrices = [parameter for parameter in parameters if parameter.dim() >= 2]
    vectors = [parameter for parameter in parameters if parameter.dim() < 2]

    groups: list[dict[str, Any]] = []
    if matrices:
        groups.append({"params": matrices, "weight_decay": optim.weight_decay})
    if vectors:
        groups.append({"params": vectors, "weight_decay": 0.0})
    return torch.optim.AdamW(groups, betas=(optim.beta1, optim.beta2), eps=optim.epsilon, fused=True)
