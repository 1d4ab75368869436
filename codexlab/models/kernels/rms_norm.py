"""RMSNorm as one kernel, for sampling. transformers spells it out in up to eight operations."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from codexlab.models.kernels import c_compiler


def fused_forwards(model: Any) -> dict[Any, Callable[[Tensor], Tensor]]:
    """Return a forward pass, with no gradient, for each norm that is a plain RMSNorm like Llama's."""
    forwards: dict[Any, Callable[[Tensor], Tensor]] = {}
    for module in model.modules():
        if _is_plain_rms_norm(module):
            forwards[module] = functools.partial(_rms_norm, module)
    return forwards


def _is_plain_rms_norm(module: Any) -> bool:
    """Gemma's, for one, adds 1 to its weight. Families that copied Llama's have the very same code."""
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    if not type(module).__name__.endswith("RMSNorm"):
        return False
    own, llamas = (inspect.unwrap(kind.forward).__code__ for kind in (type(module), LlamaRMSNorm))
    return (own.co_code, own.co_names, own.co_consts) == (llamas.co_code, llamas.co_names, llamas.co_consts)


def _rms_norm(module: Any, inputs: Tensor) -> Tensor:
    weight, epsilon = module.weight, module.variance_epsilon
    if inputs.dtype == weight.dtype and weight.dim() == 1:
        if not inputs.is_cpu:
            return torch.nn.functional.rms_norm(inputs, weight.shape, weight, epsilon)
        if inputs.dtype == torch.float32 and (library := c_compiler.compiled("rms_norm")):
            inputs = inputs.contiguous()
            outputs = torch.empty_like(inputs)
            sizes = (inputs.numel() // len(weight), len(weight))
            c_compiler.call(library.rms_norm, (inputs, weight, outputs), sizes, (epsilon,))
            return outputs
    own_result: Tensor = type(module).forward(module, inputs)
    return own_result
