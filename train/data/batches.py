"""Shares examples among the processes, groups them into micro-batches, and pads those into tensors."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from codexlab.distributed.accelerator import all_gather
from codexlab.models.kernels.packed_attention import PackedAttention
from codexlab.models.kernels.transfer import to_device
from codexlab.problems.prompts import Example
from codexlab.train.objectives import MASKED, pad_and_mask

Key = TypeVar("Key")
# A micro-batch on its device, as the arguments of a loss. The trainer and the engines never look inside.
Tensors = tuple[object, ...]

# The micro-batch of a process that has no examples left. It must still take part in every exchange of weights and
# gradients.
IDLE = (Example((0,), (0,)),)
# What one more micro-batch costs, as a number of padding tokens.
_CPU_OVERHEAD_TOKENS = 48
GPU_OVERHEAD_TOKENS = 1024
_MIN_STATIC_WIDTH = 128


class Batch(NamedTuple):
    """The tensors that `TargetLoss` takes."""

    input_ids: torch.Tensor
    attention_mask: torch.Tensor | None  # None if nothing is padded on the left
    labels: torch.Tensor  # for the last columns of input_ids; the columns before hold no target
    target_indices: torch.Tensor  # into the flattened labels; finding them on the device would stall the host
    positions: torch.Tensor | None = None  # only for packed rows
    attention: PackedAttention | None = None  # in place of the model's own


# Turns one process's examples into micro-batches of at most the given size.
Layout = Callable[[Sequence[Example], int], list[Batch]]


@dataclasses.dataclass(frozen=True)
class StaticShapes:
    """The few shapes that a compiled model's batches are padded to: `rows` by a power of two or an extra width."""

    rows: int
    extra_widths: tuple[int, ...]

    def smallest_for(self, width: int) -> tuple[int, int]:
        next_power_of_two = 1 << (width - 1).bit_length()
        candidates = [max(_MIN_STATIC_WIDTH, next_power_of_two), *self.extra_widths]
        return self.rows, min(candidate for candidate in candidates if candidate >= width)


def collate(
    examples: Sequence[Example], device: torch.device | str = "cpu", shapes: StaticShapes | None = None
) -> Batch:
    ids, attention_mask, labels = pad_and_mask(examples)
    has_left_padding = not attention_mask.all()

    # The last token is predicted, and never read. No logits are computed for the columns before the first target.
    ids = ids[:, :-1]
    attention_mask = attention_mask[:, :-1]
    first_target_column = int((labels != MASKED).any(axis=0).argmax())
    labels = labels[:, first_target_column:]

    rows, width = ids.shape
    padded_rows, padded_width = shapes.smallest_for(width) if shapes else (rows, width)
    padding = [(0, padded_rows - rows), (0, padded_width - width)]
    ids = np.pad(ids, padding, constant_values=0)
    labels = np.pad(labels, padding, constant_values=MASKED)
    device_mask = None
    if has_left_padding:
        device_mask = to_device(np.pad(attention_mask, padding, constant_values=1), device)

    return Batch(
        input_ids=to_device(ids, device),
        attention_mask=device_mask,
        labels=to_device(labels, device),
        target_indices=to_device(np.flatnonzero(labels != MASKED), device),
    )


@dataclasses.dataclass(frozen=True)
class Padded:
    """The paper's layout: a row for each example, with shorter prompts padded on the left."""

    max_width: int | None  # the model's limit
    device: torch.device
    static_widths: tuple[int, ...] | None = None  # for a compiled model: the widths to pad to, beside powers of two

    def group(self, examples: Sequence[Example], micro_batch_size: int) -> list[Sequence[Example]]:
        return group_microbatches(examples, micro_batch_size, self.max_width or 2**31, self.device)

    def __call__(self, examples: Sequence[Example], micro_batch_size: int) -> list[Batch]:
        shapes = None if self.static_widths is None else StaticShapes(micro_batch_size, self.static_widths)
        return [collate(group, self.device, shapes) for group in self.group(examples, micro_batch_size)]


@dataclasses.dataclass(frozen=True)
class Shard:
    """One process's share of some examples."""

    examples: list[Example]
    batches: list[Batch]
    idle_batches: int  # it must run so many more, to have as many as every other process
    total_target_tokens: int  # of all processes together


def shard_examples(
    accelerator: Any, keys: Sequence[Key], load: Callable[[Key], Example], layout: Layout, micro_batch_size: int
) -> Shard:
    """Load this process's share of the examples that `keys` name, as micro-batches."""
    own_keys = keys[accelerator.process_index :: accelerator.num_processes]
    examples = [load(key) for key in own_keys]
    batches = layout(examples, micro_batch_size)

    own_target_tokens = sum(example.target_tokens for example in examples)
    batch_counts, target_tokens = all_gather(accelerator, len(batches), own_target_tokens)
    return Shard(examples, batches, int(batch_counts.max()) - len(batches), int(target_tokens.sum()))


class _Grouping(NamedTuple):
    cost: float  # in tokens, padding and overhead included
    groups: list[Sequence[Example]]


def group_microbatches(
    examples: Sequence[Example], max_size: int, max_width: int, device: torch.device
) -> list[Sequence[Example]]:
    """Group examples of similar lengths, so that the padding and the overhead of the groups together cost least."""
    overhead = _CPU_OVERHEAD_TOKENS if device.type == "cpu" else GPU_OVERHEAD_TOKENS

    # Prompts and targets are padded separately, so neither of these two orders is always the better one.
    by_whole_length = sorted(examples, key=lambda example: len(example.context) + len(example.target))
    by_prompt_length = sorted(examples, key=lambda example: len(example.context))
    groupings = [
        _cheapest_grouping(order, max_size, max_width, overhead) for order in (by_whole_length, by_prompt_length)
    ]
    return min(groupings, key=lambda grouping: grouping.cost).groups


def _cheapest_grouping(examples: list[Example], max_size: int, max_width: int, overhead: int) -> _Grouping:
    """Cut the examples, in this order, into the groups that cost least. It works by dynamic programming."""
    lengths = [(len(example.context), len(example.target)) for example in examples]
    if len(set(lengths)) == 1:  # nothing is padded, however they are cut
        return _Grouping(0, [examples[start : start + max_size] for start in range(0, len(examples), max_size)])

    # For the first n examples: the least cost of grouping them, and where the last of those groups starts.
    least_cost = [0.0]
    last_group_start = [0]
    for end in range(1, len(examples) + 1):
        best_cost, best_start = math.inf, 0
        prompt_width = target_width = 0
        for start in reversed(range(max(0, end - max_size), end)):
            prompt_length, target_length = lengths[start]
            prompt_width = max(prompt_width, prompt_length)
            target_width = max(target_width, target_length)
            size = end - start
            if size > 1 and prompt_width + target_width - 1 > max_width:
                break  # each example would fit the model alone, but not lined up with the others
            cost = least_cost[start] + overhead + size * (prompt_width + target_width)
            if cost <= best_cost:
                best_cost, best_start = cost, start
        least_cost.append(best_cost)
        last_group_start.append(best_start)

    # Follow the cuts back from the last example.
    groups: list[Sequence[Example]] = []
    end = len(examples)
    while end:
        start = last_group_start[end]
        groups.append(examples[start:end])
        end = start
    return _Grouping(least_cost[-1], groups)
