"""A step's examples as padded micro-batches, dealt out to the processes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from codexlab.distributed.accelerator import all_gather
from codexlab.models.loading import context_limit
from codexlab.problems.prompts import Example
from codexlab.train.objectives import MASKED, pad_and_mask

# Every process must take part in every exchange of weights and gradients, even with nothing to learn from.
IDLE = (Example((0,), (0,)),)
# What one more micro-batch costs, as a number of padding tokens.
_OVERHEAD_TOKENS = {"cpu": 48, "gpu": 1024}


@dataclasses.dataclass(frozen=True)
class Batch:
    """`labels` go with the last columns of `input_ids`."""

    input_ids: torch.Tensor
    attention_mask: torch.Tensor | None  # None where nothing is padded on the left
    labels: torch.Tensor


def collate(examples: Sequence[Example], device: torch.device | str = "cpu") -> Batch:
    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(device)

    ids, attention_mask, labels = pad_and_mask(examples)
    first_target = int((labels != MASKED).any(axis=0).argmax())
    return Batch(
        input_ids=tensor(ids[:, :-1]),  # the last token is predicted, and never read
        attention_mask=None if attention_mask.all() else tensor(attention_mask[:, :-1]),
        labels=tensor(labels[:, first_target:]),  # no logits are computed for the masked columns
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
