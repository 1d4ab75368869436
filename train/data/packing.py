"""Packs examples end to end into rows, with no attention across them. The loss is that of the padded examples.

ids        p p t t p p p t . .      p: prompt, t: target, .: padding
positions  0 1 2 3 0 1 2 3 0 1      transformers knows an example's start by its position
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codexlab.io.errors import first_line
from codexlab.models.kernels.custom_attention import trial_failure
from codexlab.models.kernels.packed_attention import PackedAttention
from codexlab.models.kernels.transfer import to_device
from codexlab.problems.prompts import Example
from codexlab.train.data.batches import Batch
from codexlab.train.objectives import MASKED, pad_and_mask

_CPU_TOKENS = 2048  # a longer row would take more memory, and be no faster
_PROBE_EXAMPLES = (Example((11, 42), (7, 23)), Example((5, 9, 31), (3, 17)))


@dataclasses.dataclass(frozen=True)
class PackedRows:
    """Rows of one width. A micro-batch has a power of two of them, so a compiled model sees only a few shapes."""

    width: int
    device: torch.device
    joins_rows: bool = False  # transformers' flash attention keeps examples apart only in a batch of one row

    def group(self, examples: Sequence[Example], micro_batch_size: int) -> list[list[list[Example]]]:
        rows = fill_rows(examples, self.width)
        groups = []
        while rows:
            count = 1 << (min(len(rows), micro_batch_size).bit_length() - 1)
            groups.append(rows[:count])
            del rows[:count]
        return groups

    def __call__(self, examples: Sequence[Example], micro_batch_size: int) -> list[Batch]:
        batches = [pack(rows, self.width, self.device) for rows in self.group(examples, micro_batch_size)]
        return list(map(_as_one_row, batches)) if self.joins_rows else batches


@dataclasses.dataclass(frozen=True)
class OnePackedRow:
    """For a CPU, which needs no static shapes: a micro-batch is one row with no padding."""

    longest: int  # of all the examples

    def __call__(self, examples: Sequence[Example], micro_batch_size: int) -> list[Batch]:
        max_tokens = min(micro_batch_size * self.longest, max(self.longest, _CPU_TOKENS))
        batches = []
        for row in fill_rows(examples, max_tokens):
            lengths = [example.tokens_read for example in row]
            batches.append(pack([row], sum(lengths), "cpu")._replace(attention=PackedAttention(lengths)))
        return batches


def fill_rows(examples: Sequence[Example], width: int) -> list[list[Example]]:
    """Put each example, the longest first, into the first row that has room for it."""
    rows: list[list[Example]] = []
    room = np.full(len(examples), width)
    for example in sorted(examples, key=lambda example: example.tokens_read, reverse=True):
        assert example.tokens_read <= width
        row = int((room >= example.tokens_read).argmax())
        if row == len(rows):
            rows.append([])
        rows[row].append(example)
        room[row] -= example.tokens_read
    return rows


def pack(rows: Sequence[Sequence[Example]], width: int, device: torch.device | str) -> Batch:
    ids = np.zeros((len(rows), width), np.int64)
    positions = np.zeros_like(ids)
    labels = np.full_like(ids, MASKED)
    for row, examples in enumerate(rows):
        start = 0
        for example in examples:
            (example_ids,), _, (example_labels,) = pad_and_mask([example])
            end = start + example.tokens_read
            ids[row, start:end] = example_ids[:-1]  # the last token is predicted, and never read
            labels[row, start:end] = example_labels[1:]
            positions[row, start:end] = range(end - start)
            start = end
        positions[row, start:] = range(width - start)

    return Batch(
        input_ids=to_device(ids, device),
        attention_mask=None,
        labels=to_device(labels, device),
        target_indices=to_device(np.flatnonzero(labels != MASKED), device),
        positions=to_device(positions, device),
    )


def _as_one_row(batch: Batch) -> Batch:
    assert batch.positions is not None
    ids, labels, positions = (tensor.view(1, -1) for tensor in (batch.input_ids, batch.labels, batch.positions))
    return batch._replace(input_ids=ids, labels=labels, positions=positions)


def why_rows_cannot_be_packed(model: Any) -> str | None:
    """Return what keeps the model from reading the second example of a row as if it stood alone."""
    first, second = _PROBE_EXAMPLES
    batch = pack([_PROBE_EXAMPLES], first.tokens_read + second.tokens_read, model.device)

    def find_logits() -> Tensor:
        logits: Tensor = model.eval()(input_ids=batch.input_ids, position_ids=batch.positions, use_cache=False).logits
        return logits[0, -1]

    if failure := trial_failure(model, (second.context + second.target)[:-1], find_logits):
        return f"it does not keep packed examples apart ({failure})"

    # Rounding can hide a small leak, such as a recurrent layer's. But a gradient through a mask is exactly zero.
    embeddings: list[Tensor] = []

    def watch(module: Any, inputs: Any, output: Tensor) -> Tensor:
        embeddings.append(output.detach().requires_grad_())
        return embeddings[-1].clone()

    try:
        with model.get_input_embeddings().register_forward_hook(watch), torch.enable_grad():
            (gradient,) = torch.autograd.grad(find_logits().max(), embeddings[0])
    except Exception as error:  # an unusual architecture can fail in any way
        return f"a trial failed with {type(error).__name__}: {first_line(error)}"
    return "it does not keep packed examples apart" if gradient[0, : first.tokens_read].any() else None
