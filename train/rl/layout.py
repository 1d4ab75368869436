"""Lays a step's samples out as the tensors that `PolicyLoss` takes.

A group's samples share their prompt, and often their first tokens. As a prefix tree, each shared token is read once:

    prompt -+- "return" -+- " x"    samples 0 and 2
            |            +- " 1"    sample 3
            +- "if" ------- " x"    sample 1

A target's weight is the sum of the advantages of the samples that drew it. A model that cannot read trees gets one row
for each sample instead.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codexlab.models.kernels.transfer import to_device
from codexlab.models.kernels.tree_attention import TreeAttention
from codexlab.problems.prompts import common_prefix_length

# Groups share a micro-batch up to this many tokens. On a CPU, more would take more memory and be no faster.
_CPU_TOKENS = 1024


class Episode(NamedTuple):
    """One sample, as it is trained on."""

    ids: tuple[int, ...]  # the prompt's and the sample's
    logprobs: tuple[float, ...]  # the sampler's, for the last ids: those that get credit
    advantage: float


class PolicyBatch(NamedTuple):
    """The arguments of `PolicyLoss`. The last five have one value for each target."""

    input_ids: Tensor
    positions: Tensor | None  # these two are None if each row is one sample
    attention: TreeAttention | None
    target_indices: Tensor  # into the flattened input: the token that the target follows
    labels: Tensor
    advantages: Tensor  # summed over the samples that drew the target
    samples: Tensor  # how many drew it
    sampler_logprobs: Tensor


@dataclasses.dataclass
class _Target:
    sampler_logprob: float
    advantage: float = 0
    samples: int = 0


class _Targets(dict[tuple[int, int], _Target]):
    """The targets of a micro-batch, by the index of the token before and by their own token."""

    def add(self, episode: Episode, indices: Sequence[int]) -> None:
        """`indices` tells where in the input each token stands that the episode reads."""
        first = len(episode.ids) - len(episode.logprobs)
        for position, logprob in enumerate(episode.logprobs, start=first):
            target = self.setdefault((indices[position - 1], episode.ids[position]), _Target(logprob))
            target.advantage += episode.advantage
            target.samples += 1

    def tensors(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        indices, labels = to_device(np.array(list(self)).T, device)
        values = [(target.advantage, target.samples, target.sampler_logprob) for target in self.values()]
        advantages, samples, sampler_logprobs = to_device(np.array(values, np.float32).T, device)
        return indices, labels, advantages, samples, sampler_logprobs


def as_trees(episodes: Sequence[Episode], device: torch.device) -> PolicyBatch:
    """Return the episodes as prefix trees, in one row."""
    ids: list[int] = []
    positions: list[int] = []
    subtree_ends: list[int] = []
    targets = _Targets()

    path: list[int] = []  # the indices of the tokens that the latest episode reads
    for episode, shared in _depth_first(episodes):
        # The branch leaves the latest episode's path, whose later tokens therefore get no more descendants.
        for index in path[shared:]:
            subtree_ends[index] = len(ids)
        new_ids = episode.ids[shared:-1]
        path[shared:] = range(len(ids), len(ids) + len(new_ids))
        ids += new_ids
        positions += range(shared, shared + len(new_ids))
        subtree_ends += [0] * len(new_ids)
        targets.add(episode, path)
    for index in path:
        subtree_ends[index] = len(ids)

    attention = TreeAttention(np.array(subtree_ends), np.array(positions), device)
    return PolicyBatch(to_device([ids], device), to_device([positions], device), attention, *targets.tensors(device))


def as_rows(episodes: Sequence[Episode], device: torch.device) -> PolicyBatch:
    """Return a row for each episode. No target looks at the padding, which is on the right."""
    width = max(len(episode.ids) - 1 for episode in episodes)
    ids = np.zeros((len(episodes), width), np.int64)
    targets = _Targets()
    for row, episode in enumerate(episodes):
        ids[row, : len(episode.ids) - 1] = episode.ids[:-1]
        targets.add(episode, range(row * width, (row + 1) * width))
    return PolicyBatch(to_device(ids, device), None, None, *targets.tensors(device))


def tree_tokens(episodes: Sequence[Episode]) -> int:
    """Return how many tokens the model reads for these episodes, as trees."""
    return sum(len(episode.ids) - 1 - shared for episode, shared in _depth_first(episodes))


def microbatches_of_trees(
    groups: Sequence[Sequence[Episode]], max_tokens: int, device: torch.device
) -> list[list[Episode]]:
    """Put whole groups into micro-batches. Only a group of over `max_tokens` is split, and reads its prompt again."""
    tokens_to_fill = min(max_tokens, _CPU_TOKENS) if device.type == "cpu" else max_tokens
    microbatches: list[list[Episode]] = []
    room = 0
    for part in itertools.chain.from_iterable(_split_tree(group, max_tokens) for group in groups):
        tokens = tree_tokens(part)
        if tokens > room:
            microbatches.append([])
            room = tokens_to_fill
        microbatches[-1] += part
        room -= tokens
    return microbatches


def microbatches_of_rows(groups: Sequence[Sequence[Episode]], max_rows: int) -> list[list[Episode]]:
    """Put episodes of similar lengths together."""
    episodes = sorted(itertools.chain.from_iterable(groups), key=lambda episode: len(episode.ids))
    return [episodes[start : start + max_rows] for start in range(0, len(episodes), max_rows)]


def _split_tree(episodes: Sequence[Episode], max_tokens: int) -> list[list[Episode]]:
    parts: list[list[Episode]] = []
    room = 0
    for episode, shared in _depth_first(episodes):
        tokens_read = len(episode.ids) - 1
        if tokens_read - shared > room:
            parts.append([episode])
            room = max_tokens - tokens_read
        else:
            parts[-1].append(episode)
            room -= tokens_read - shared
    return parts


def _depth_first(episodes: Sequence[Episode]) -> Iterator[tuple[Episode, int]]:
    """Yield the episodes in their trees' order, each with how many input tokens it shares with the one before."""
    previous_input: tuple[int, ...] = ()
    for episode in sorted(episodes, key=lambda episode: episode.ids[:-1]):
        own_input = episode.ids[:-1]  # the last token is predicted, and never read
        yield episode, common_prefix_length(previous_input, own_input)
        previous_input = own_input
