"""Sets a model up for fast training: fused kernels, gradient checkpointing and torch.compile."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.pytorch_utils import Conv1D

from codexlab.distributed.devices import has_triton, is_launched_with
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.models.kernels.attention_form import without_cudnn_attention
from codexlab.models.kernels.matmul import allowing_tf32, linear_layer
from codexlab.models.kernels.patches import fuse_gelus, keep_freed_memory
from codexlab.models.settings import AttentionKernel

_SECONDS_THAT_REPAY_COMPILING = 120
_MAX_COMPILED_SHAPES = 32
_ATTENTION_PACKAGES = {"flash_attention_2": "flash_attn", "flash_attention_3": "flash_attn_interface"}


def repays_compiling(model: Any, device: torch.device, seconds_at_peak: float) -> bool:
    """Return whether torch.compile would save time, in a run whose sequences all have one length."""
    has_experts = any(name.endswith("experts") for name, _ in model.named_modules())
    # Experts' shapes vary all the same, DeepSpeed hooks every layer, and bitsandbytes has kernels of its own.
    if has_experts or is_launched_with("DEEPSPEED") or getattr(model, "is_loaded_in_4bit", False):
        return False
    return seconds_at_peak >= _SECONDS_THAT_REPAY_COMPILING and has_triton(device)


def _use_onednn_linears(model: Any) -> None:
    for layer in model.modules():
        if type(layer) in (torch.nn.Linear, Conv1D):
            layer.forward = functools.partial(linear_layer, layer)


def transformer_blocks(model: Any) -> list[Any]:
    """Return the model's blocks, but none that lies inside another."""
    block_classes = set(model._no_split_modules or ())

    def find_in(parent: Any) -> Iterator[Any]:
        for module in parent.children():
            is_block = type(module).__name__ in block_classes and isinstance(parent, torch.nn.ModuleList)
            yield from [module] if is_block else find_in(module)

    return list(find_in(model))


def checkpoint_activations(model: Any) -> None:
    """Keep only each block's input in the forward pass, and compute the rest again in the backward pass."""
    # transformers is renaming this method.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    try:
        enable()
    except ValueError as error:
        raise CodexlabError(f"{first_line(error)} Pass --gradient_checkpointing false.") from None


def use_attention(model: Any, kernel: AttentionKernel) -> None:
    """Have the model's own attention use one of transformers' kernels."""
    if kernel == "auto":
        return
    # Without the package, transformers would download a kernel from the Hub and run it.
    if package := _ATTENTION_PACKAGES.get(kernel):
        require(importlib.util.find_spec(package), f"attention {kernel} needs the module {package}. Install it.")
    try:
        model.set_attn_implementation(kernel)
    except (ValueError, ImportError) as error:
        raise CodexlabError(f"This model cannot use attention {kernel}: {first_line(error)}") from None
    is_taken = model.config.get_text_config()._attn_implementation == kernel
    require(is_taken, f"This model cannot switch its attention to {kernel}. Leave out --attention.")


class Kernels:
    """Patches the model in place, and gives the contexts in which to run it."""

    def __init__(self, model: Any, device: torch.device, *, gradient_checkpointing: bool, compile: bool) -> None:
        self.is_compiled = compile
        fuse_gelus(model)
        if device.type == "cpu":
            keep_freed_memory()
            if not compile and not is_launched_with("DEEPSPEED"):
                _use_onednn_linears(model)
        self._model = model
        self.checkpoints_activations = False
        if gradient_checkpointing:
            self.checkpoint_activations()
        if compile:  # the blocks are alike, so they all share the first one's compiled code
            for block in transformer_blocks(model) or [model.base_model]:
                block.compile()

    def checkpoint_activations(self) -> None:
        checkpoint_activations(self._model)
        self.checkpoints_activations = True

    @contextlib.contextmanager
    def training_step(self, *, tf32: bool, has_one_length: bool, must_compile: bool) -> Iterator[None]:
        """Wrap the forward and backward passes of a training step."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(allowing_tf32(tf32))
            if self.is_compiled:
                dynamo_settings = {
                    "automatic_dynamic_shapes": False,
                    "recompile_limit": _MAX_COMPILED_SHAPES,
                    "suppress_errors": not must_compile,
                }
                stack.enter_context(torch._dynamo.config.patch(dynamo_settings))
            elif not has_one_length:
                stack.enter_context(without_cudnn_attention())
            yield

    @contextlib.contextmanager
    def uncompiled(self) -> Iterator[None]:
        """Wrap passes that are too few to repay compiling or cuDNN's planning, such as those over held-out data."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(without_cudnn_attention())
            if self.is_compiled:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield


@contextlib.contextmanager
def known_padding(is_padded: bool) -> Iterator[None]:
    """Tell transformers whether the batch is padded, since to ask the device would make the host wait.

    Pass the model a mask even so, or it looks for packing.
    """
    original = ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    overrides = {"allow_is_causal_skip": False} if is_padded else {"attention_mask": None}

    def make_mask(*arguments: Any, **options: Any) -> Any:
        return original(*arguments, **(options | overrides))

    ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = make_mask
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
