"""What the scheduler needs from a model, and the way to get it from any causal model."""

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from codexlab.models.loading import accepts


@dataclasses.dataclass(eq=False)
class Prefix:
    """A prompt that has been read once, for all its samples."""

    ids: tuple[int, ...]
    logits: torch.Tensor
    state: Any


@dataclasses.dataclass(eq=False, slots=True)
class Branch:
    """The tokens after a prefix. `state` starts as that of the branch it grew from; the decoder updates it."""

    prefix: Prefix
    tokens: tuple[int, ...]
    state: Any = None


class Decoder(Protocol):
    def prefill(self, ids: tuple[int, ...]) -> Prefix: ...

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], torch.Tensor]:
        """Read the last token of some branches, at least one. Return those, in any order, and their next-token logits.

        Earlier branches are preferred. Every live branch is given, each time.
        """


def last_logits_only(model: Any) -> dict[str, int]:
    return {"logits_to_keep": 1} if accepts(model, "logits_to_keep") else {}


class PlainDecoder:
    """Uses the model's own cache, so each branch holds a copy of its prompt's. Without a cache, it reads all again."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # transformers is renaming this argument.
        self._cache_name = next((name for name in ("cache", "past_key_values") if accepts(model, name)), "")

    def prefill(self, ids: tuple[int, ...]) -> Prefix:
        logits, cache = self._forward([ids], None)
        return Prefix(ids, logits, cache)

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], torch.Tensor]:
        # Branches that started together have one length and one cache.
        cohorts: dict[tuple[Prefix, int], list[Branch]] = {}
        for branch in branches:
            cohorts.setdefault((branch.prefix, len(branch.tokens)), []).append(branch)
        logits = [self._step_cohort(cohort) for cohort in cohorts.values()]
        return list(itertools.chain.from_iterable(cohorts.values())), torch.cat(logits)

    def _step_cohort(self, cohort: list[Branch]) -> torch.Tensor:
        prefix = cohort[0].prefix
        if prefix.state is None:
            return self._forward([prefix.ids + branch.tokens for branch in cohort], None)[0]
        cache, size, _ = cohort[0].state or (copy.deepcopy(prefix.state), 1, 0)
        rows = [branch.state[2] if branch.state else 0 for branch in cohort]
        if rows != list(range(size)):
            cache.reorder_cache(torch.tensor(rows, device=self._model.device))
        logits, cache = self._forward([branch.tokens[-1:] for branch in cohort], cache)
        for row, branch in enumerate(cohort):
            branch.state = (cache, len(cohort), row)
        return logits

    def _forward(self, ids: list[tuple[int, ...]], cache: Any) -> tuple[torch.Tensor, Any]:
        arguments: dict[str, Any] = {"use_cache": bool(self._cache_name), **last_logits_only(self._model)}
        if cache is not None:
            arguments[self._cache_name] = cache
        output = self._model(input_ids=torch.tensor(ids, device=self._model.device), **arguments)
        cache = output.get(self._cache_name)
        return output.logits[:, -1].clone(), cache if hasattr(cache, "reorder_cache") else None
