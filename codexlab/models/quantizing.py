"""Frozen weights in 4 bits, for QLoRA (Dettmers et al. 2023), through bitsandbytes."""

import importlib.util
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from codexlab.io.errors import require
from codexlab.models.kernels.training import transformer_blocks
from codexlab.models.libraries import import_bitsandbytes
from codexlab.models.multimodal import text_modules

_MOST_LEFT_UNQUANTIZED = 0.5  # of the blocks' parameters


def quantizable_layers(model: Any) -> list[str]:
    """Return the names of the linear layers in the text model's blocks. Fail if those hold too few of its weights."""
    require(
        importlib.util.find_spec("bitsandbytes"), "lora.quantize needs bitsandbytes. Install codexlab's extra `qlora`."
    )
    modules = text_modules(model)
    blocks = set(transformer_blocks(model)) & set(modules.values())
    in_blocks = set().union(*(block.modules() for block in blocks))
    names = [
        name for name, module in modules.items() if module in in_blocks and type(module) in (torch.nn.Linear, Conv1D)
    ]

    total = sum(parameter.numel() for block in blocks for parameter in block.parameters())
    quantized = sum(modules[name].weight.numel() for name in names)
    require(
        quantized > (1 - _MOST_LEFT_UNQUANTIZED) * total,
        "lora.quantize would save little: bitsandbytes takes only linear layers, and most of this model's weights lie "
        "elsewhere, as a mixture of experts' do.",
    )
    return names


def quantize(model: Any, names: list[str], dtype: torch.dtype, device: torch.device) -> None:
    """Replace these layers by ones in NF4 that compute in `dtype`. The device gets one at a time."""
    bitsandbytes = import_bitsandbytes()
    for name in names:
        layer = model.get_submodule(name)
        weight = layer.weight.detach().T if type(layer) is Conv1D else layer.weight.detach()
        outputs, inputs = weight.shape
        quantized: Any = bitsandbytes.nn.Linear4bit(inputs, outputs, False, dtype, quant_type="nf4", device="meta")
        quantized.weight = bitsandbytes.nn.Params4bit(
            weight.to(dtype).contiguous(), requires_grad=False, quant_type="nf4", module=quantized
        ).to(device)
        quantized.bias = layer.bias
        # On some CPUs, its first pass in evaluation would repack the weights into a form that has no backward pass.
        quantized.support_avx512bf16_for_cpu = False
        model.set_submodule(name, quantized)
    model.is_loaded_in_4bit = True  # peft chooses its adapters' class by this
