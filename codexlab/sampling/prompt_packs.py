"""Short prompts are prefilled several at a time, as one row of tokens in which a common start stands once.

Alone, a short prompt leaves a CPU waiting for the weights, and a GPU for the host. And chat prompts all start alike.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codexlab.sampling.kv_cache import IntArray

Ids = tuple[int, ...]
_MOST_TOKENS = 2048  # with each prompt padded to the longest, as attention takes them
_MOST_PROMPTS = 32  # each holds its logits until its samples start


class PromptPack(NamedTuple):
    """A token's place is its index in the row."""

    ids: IntArray  # [place]
    positions: IntArray  # [place]: in the token's prompts
    first_prompts: IntArray  # [place]: the first prompt that has the token
    places: IntArray  # [prompt, position], padded with zeros
    last_places: IntArray  # [prompt]


def in_groups(prompts: Iterable[Ids]) -> Iterator[list[Ids]]:
    """Yield the prompts in order, as many at a time as fit in a pack. A long one stands alone."""
    group: list[Ids] = []
    for ids in prompts:
        padded_tokens = (len(group) + 1) * max(map(len, [*group, ids]))
        if group and (padded_tokens > _MOST_TOKENS or len(group) == _MOST_PROMPTS):
            yield group
            group = []
        group.append(ids)
    if group:
        yield group


def pack_prompts(prompts: Sequence[Ids]) -> PromptPack:
    tokens: list[tuple[int, int, int]] = []  # each with its position and its first prompt
    known: dict[tuple[int | None, int], int] = {}  # a token's place, by the place before it and its id
    places = np.zeros((len(prompts), max(map(len, prompts))), np.int64)
    for prompt, prompt_ids in enumerate(prompts):
        place = None
        for position, token in enumerate(prompt_ids):
            place = known.setdefault((place, token), len(tokens))
            if place == len(tokens):
                tokens.append((token, position, prompt))
            places[prompt, position] = place

    ids, positions, first_prompts = np.array(tokens, np.int64).T.copy()
    last_places = places[range(len(prompts)), [len(prompt_ids) - 1 for prompt_ids in prompts]]
    return PromptPack(ids, positions, first_prompts, places, last_places)
