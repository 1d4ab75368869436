"""Counts the memory of a forward and backward pass, by running the model's own code on tensors that hold no data."""

import collections
import copy
import itertools
import weakref
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from codexlab.models.kernels.patches import fuse_gelus
from codexlab.models.kernels.training import checkpoint_activations, transformer_blocks
from codexlab.problems.prompts import Example
from codexlab.train.data.batches import collate
from codexlab.train.losses import TargetLoss
from codexlab.train.target_head import TargetHead

_BLOCKS_RUN_OF_A_KIND = 2  # the first may save less than the others, if its input needs no gradient


class ActivationCounter:
    """The fake tensors are a CPU's, because only there do autocast and the fused attention kernels work as on a GPU."""

    def __init__(self, weightless_model: Any, width: int, is_padded: bool, uses_bf16: bool) -> None:
        fuse_gelus(weightless_model)
        self.head = TargetHead(_without_blocks(weightless_model))
        self._loss = TargetLoss(weightless_model, self.head)
        self._width = width
        self._is_padded = is_padded
        self._dtype = torch.bfloat16 if uses_bf16 else torch.float32

    def peak_bytes(self, rows: int, checkpoints: bool, autocasts: bool) -> int:
        """Return the most bytes that one micro-batch holds at once, beside the weights and their summed gradients.

        With `autocasts`, the trained weights stay in fp32, and each is cast to bf16 as it is used.
        """
        batch = collate([Example((0,), (0,) * self._width)] * rows)
        if self._is_padded:
            batch = batch._replace(attention_mask=torch.ones_like(batch.input_ids))

        with FakeTensorMode(allow_non_fake_inputs=True) as fake_mode:
            loss = _with_fake_tensors(self._loss, self._dtype, torch.float32 if autocasts else self._dtype).train()
            if checkpoints:
                checkpoint_activations(loss.model)
            inputs = [fake_mode.from_tensor(value) if isinstance(value, torch.Tensor) else value for value in batch]
            with _LiveBytes(loss) as live:
                skipped = _SkippedBlocks(loss.model, live)
                with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
                    terms = loss(*inputs)
                skipped.last_output = None
                terms.sum().backward()
        return int(live.peak + skipped.bytes)


def _without_blocks(weightless_model: Any) -> Any:
    """Return a copy that can really run, to try its head out. Each of its tensors is one zero, repeated."""
    replacements: dict[int, Any] = {}  # by the original's identity
    for tensor in itertools.chain(weightless_model.parameters(), weightless_model.buffers()):
        zeros = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        replacements[id(tensor)] = torch.nn.Parameter(zeros, False) if isinstance(tensor, torch.nn.Parameter) else zeros
    blocks = set(transformer_blocks(weightless_model))
    for module in weightless_model.modules():
        if blocks & set(module.children()):
            replacements[id(module)] = torch.nn.ModuleList()
    return copy.deepcopy(weightless_model, replacements)


def _with_fake_tensors(loss: TargetLoss, weights: torch.dtype, trained_weights: torch.dtype) -> TargetLoss:
    fakes: dict[int, Any] = {}  # by the real tensor's identity
    for buffer in loss.buffers():
        fakes[id(buffer)] = torch.empty(buffer.shape, dtype=buffer.dtype)
    for parameter in loss.parameters():
        values = torch.empty(parameter.shape, dtype=trained_weights if parameter.requires_grad else weights)
        fakes[id(parameter)] = fake = torch.nn.Parameter(values, parameter.requires_grad)
        if parameter.requires_grad:  # an engine adds a gradient to its sum, and frees it
            fake.register_post_accumulate_grad_hook(lambda parameter: setattr(parameter, "grad", None))
    return copy.deepcopy(loss, fakes)


class _LiveBytes(TorchDispatchMode):
    """Follows the bytes of all the tensors that are made within it, for as long as each lives."""

    def __init__(self, model: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.now = 0
        self.peak = 0
        tensors = itertools.chain(model.parameters(), model.buffers())
        self._seen = weakref.WeakSet(tensor.untyped_storage() for tensor in tensors)

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.ops.aten._grouped_mm.default:  # a mixture of experts' matmul can be faked only in bf16
            left, right, *others = arguments
            result = function(left.bfloat16(), right.bfloat16(), *others, **options or {}).to(left.dtype)
        else:
            result = function(*arguments, **options or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()) not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, count: int) -> None:
        self.now += count
        self.peak = max(self.peak, self.now)


class _SkippedBlocks:
    """Fake operations are slow, so only the first blocks of each kind run. The others keep as many bytes as those."""

    def __init__(self, model: Any, live: _LiveBytes) -> None:
        self.bytes = 0
        self.last_output: Any = None
        self._live = live
        self._kept: dict[object, list[int]] = collections.defaultdict(list)  # by each block that ran, by its kind
        for block in transformer_blocks(model):
            self._intercept(block)

    def _intercept(self, block: Any) -> None:
        """Wrap the block's whole call, since gradient checkpointing lies outside its `forward`."""
        own_class = type(block)
        kept = self._kept[tuple((name, parameter.shape) for name, parameter in block.named_parameters())]

        def call(_: Any, *inputs: Any, **options: Any) -> Any:
            if len(kept) == _BLOCKS_RUN_OF_A_KIND:
                self.bytes += kept[-1]
            else:
                before = self._live.now
                self.last_output = own_class.__call__(block, *inputs, **options)
                kept.append(self._live.now - before)
            return self.last_output

        block.__class__ = type(own_class.__name__, (own_class,), {"__call__": call})
