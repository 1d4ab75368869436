"""Linear layers for sampling on a CPU, each computed in the way that is fastest for its shape on this processor."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from codexlab.models.kernels import matmul
from codexlab.models.kernels.choosing import Ways, fastest
from codexlab.models.kernels.int8_linears import Int8Linear

Forward = Callable[[Tensor], Tensor]
_ROWS = 100  # a usual batch
_MAX_PARAMETERS_TO_PACK = 10**9  # the packed weights are a second copy
_WEIGHTS_TO_TIME = 2**24  # more than a cache holds, since in a real step every weight comes from memory


def fastest_forwards(model: Any) -> dict[Any, Forward]:
    """Return a forward pass for each large linear layer in fp32. It has no gradient, and may hold its own weights."""
    layers_by_shape = collections.defaultdict(list)
    for layer in _large_linears(model):
        layers_by_shape[_weight(layer).shape].append(layer)

    names = ["torch", "transposed"]
    if hasattr(torch.ops.mkldnn, "_reorder_linear_weight") and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        names.append("packed" if model.num_parameters() <= _MAX_PARAMETERS_TO_PACK else "onednn")

    forwards: dict[Any, Forward] = {}
    for shape, layers in layers_by_shape.items():
        name = fastest(["linear", *shape, *names], functools.partial(_ways_to_time, names, layers))
        forwards |= {layer: _forward(name, _weight(layer), layer.bias) for layer in layers}
    return forwards


def int8_forwards(model: Any) -> dict[Any, Forward]:
    """Return a forward pass for each of those layers that rounds its inputs and weights to 8 bits."""
    return {layer: Int8Linear(_weight(layer), layer.bias) for layer in _large_linears(model)}


def _large_linears(model: Any) -> Iterator[Any]:
    for module in model.modules():
        is_linear_in_fp32 = type(module) in (torch.nn.Linear, Conv1D) and module.weight.dtype == torch.float32
        if is_linear_in_fp32 and module.weight.numel() >= matmul.FEWEST_WEIGHTS:
            yield module


def _weight(layer: Any) -> Tensor:
    """Return the weight as [output, input]. GPT-2's Conv1D holds it transposed."""
    weight: Tensor = layer.weight.detach()
    return weight.T if type(layer) is Conv1D else weight


def _forward(name: str, weight: Tensor, bias: Tensor | None) -> Forward:
    if name == "torch":
        return lambda features: torch.nn.functional.linear(features, weight, bias)
    if name == "transposed":
        return functools.partial(_weight_times_features, weight, bias)
    if name == "packed":  # every matmul first rearranges its weights, and this does that once
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _ROWS)
    return functools.partial(matmul.onednn_linear, weight=weight, bias=bias)


def _weight_times_features(weight: Tensor, bias: Tensor | None, features: Tensor) -> Tensor:
    """torch's default library treats the two sides of a product differently, and may be faster with this order."""
    outputs = (weight @ features.reshape(-1, weight.shape[1]).T).T.contiguous()
    if bias is not None:
        outputs += bias
    return outputs.view(*features.shape[:-1], len(weight))


def _ways_to_time(names: Sequence[str], layers: Sequence[Any]) -> Ways:
    outputs, inputs = _weight(layers[0]).shape
    layer_count = max(1, _WEIGHTS_TO_TIME // (outputs * inputs))
    weights = [_weight(layer)[: _WEIGHTS_TO_TIME // inputs] for layer in layers[:layer_count]]
    features = torch.ones(_ROWS, inputs)

    def run(forwards: Sequence[Forward]) -> None:
        for forward in forwards:
            forward(features)

    ways = {}
    for name in names:
        ways[name] = functools.partial(run, [_forward(name, weight, None) for weight in weights])
    return ways
