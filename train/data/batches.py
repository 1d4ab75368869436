"""A step's examples as padded micro-batches, dealt out to the processes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from codexlab.distributed.accelerator import all_gather
from codexlab.models.kernels.transfer import to_device
from codexlab.models.loading import context_limit
from codexlab.problems.prompts import Example
from codexlab.train.objectives import MASKED, pad_and_mask

# Every process must take part in every exchange of weights and gradients, even with nothing to learn from.
IDLE = (Example((0,), (0,)),)
# What one more micro-batch costs, as a number of padding tokens.
_OVERHEAD_TOKENS = {"cpu": 48, "gpu": 1024}
_NARROWEST = 128


@dataclasses.dataclass(frozen=True)
class Batch:
    """`labels` go with the last columns of `input_ids`."""

    input_ids: torch.Tensor
    attention_mask: torch.Tensor | None  # None where nothing is padded on the left
    labels: torch.Tensor
    places: torch.Tensor  # of the targets in the flattened labels; a device that looked for them would stall the host


@dataclasses.dataclass(frozen=True)
class StaticShapes:
    """A compiled block takes one shape, so batches are padded to a few: these rows, by a power of two or a limit."""

    rows: int
    limits: tuple[int, ...]

    def holding(self, width: int) -> tuple[int, int]:
        widths = (max(_NARROWEST, 1 << (width - 1).bit_length()), *self.limits)
        return self.rows, min(each for each in widths if each >= width)


def collate(
    examples: Sequence[Example], device: torch.device | str = "cpu", shapes: StaticShapes | None = None
) -> Batch:
    ids, attention_mask, labels = pad_and_mask(examples)
    first_target = int((labels != MASKED).any(axis=0).argmax())
    count, width = ids[:, :-1].shape  # the last token is predicted, and never read
    rows, columns = shapes.holding(width) if shapes else (count, width)

    def padded(array: np.ndarray, filler: int) -> np.ndarray:
        return np.pad(array, [(0, rows - count), (0, columns - width)], constant_values=filler)

    labels = padded(labels[:, first_target:], MASKED)  # no logits are computed for the masked columns
    return Batch(
        input_ids=to_device(padded(ids[:, :-1], 0), device),
        attention_mask=None if attention_mask.all() else to_device(padded(attention_mask[:, :-1], 1), device),
        labels=to_device(labels, device),
        places=to_device(np.flatnonzero(labels != MASKED), device),
    )


def deal(accelerator: Any, own: Sequence[Example], most: int, model: Any) -> tuple[list[Sequence[Example]], int]:
    """This process's micro-batches, as many as every other's, and the target tokens of all processes."""
    batches = micro_batches(own, most, context_limit(model) or 2**31, accelerator.device)
    counts, targets = all_gather(accelerator, len(batches), sum(example.target_tokens for example in own))
    return batches + [IDLE] * (int(counts.max()) - len(batches)), int(targets.sum())


def micro_batches(
    examples: Sequence[Example], most: int, width_limit: int, device: torch.device
) -> list[Sequence[Example]]:
    """Groups of at most `most` examples of like lengths, cut so that padding and overhead together cost least."""
    overhead = _OVERHEAD_TOKENS["cpu" if device.type == "cpu" else "gpu"]
    orders = [
        sorted(examples, key=lambda example: len(example.context) + weight * len(example.target)) for weight in (1, 0)
    ]
    return min((_cheapest_cuts(order, most, width_limit, overhead) for order in orders), key=lambda plan: plan[0])[1]


def _cheapest_cuts(
    examples: list[Example], most: int, width_limit: int, overhead: int
) -> tuple[float, list[Sequence[Example]]]:
    lengths = [(len(example.context), len(example.target)) for example in examples]
    if len(set(lengths)) == 1:
        return 0, [examples[start : start + most] for start in range(0, len(examples), most)]
    best = [(0.0, 0)]  # for the first so many examples: the least cost, and where its last group starts
    for end in range(1, len(examples) + 1):
        context = 0
        target = 0
        choice = (math.inf, 0)
        for start in reversed(range(max(0, end - most), end)):
            context = max(context, lengths[start][0])
            target = max(target, lengths[start][1])
            if context + target - 1 > width_limit and start < end - 1:
                break  # each would fit the model alone, but not lined up with the others
            choice = min(choice, (best[start][0] + overhead + (end - start) * (context + target), start))
        best.append(choice)
    groups: list[Sequence[Example]] = []
    end = len(examples)
    while end:
        groups.append(examples[best[end][1] : end])
        end = best[end][1]
    return best[-1][0], groups
