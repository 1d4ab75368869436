"""What the scheduler needs from a model (prefill and decode), and a decoder that works with any causal model."""

import abc
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from codexlab.models.loading import accepts


@dataclasses.dataclass(eq=False)
class Prefix:
    """A prefilled prompt, which all its samples share."""

    ids: tuple[int, ...]
    logits: torch.Tensor  # [1, vocabulary], for the first new token
    state: Any  # the decoder's handle on the prompt's KV cache


@dataclasses.dataclass(eq=False, slots=True)
class Branch:
    """A sequence as the decoder sees it: a shared prefix, and the tokens generated after it."""

    prefix: Prefix
    tokens: tuple[int, ...]
    state: Any = None  # the decoder's handle on their KV cache: at first the parent branch's, until `plan` updates it


class PlannedStep(NamedTuple):
    """A decode step for which the host has done its work."""

    branches: list[Branch]
    run: Callable[[], torch.Tensor]  # returns their logits, which the next step may overwrite; a GPU is not waited for


class Decoder(abc.ABC):
    @abc.abstractmethod
    def prefill(self, ids: tuple[int, ...]) -> Prefix: ...

    def prefill_all(self, prompts: Iterable[tuple[int, ...]]) -> Iterator[Prefix]:
        """Yield each prompt's prefix. A decoder may work a few prompts ahead of those that have been taken."""
        return map(self.prefill, prompts)

    @abc.abstractmethod
    def plan(self, branches: Sequence[Branch], most: int, in_flight: Sequence[Branch] = ()) -> PlannedStep:
        """Prepare to decode the last token of up to `most` branches, in any order. Earlier ones are preferred.

        The caller passes every running branch, each time. Those whose last token is decoded but whose next is not yet
        drawn go in `in_flight`. Unless there are some, at least one branch is decoded.
        """

    def step(self, branches: Sequence[Branch]) -> tuple[list[Branch], torch.Tensor]:
        """Plan a step and run it. Return the decoded branches and their logits."""
        planned = self.plan(branches, len(branches))
        return planned.branches, planned.run()


def last_logits_only(model: Any) -> dict[str, int]:
    """Return the arguments that make the model skip the logits of all positions but the last, if it can."""
    return {"logits_to_keep": 1} if accepts(model, "logits_to_keep") else {}


class PlainDecoder(Decoder):
    """Decodes with the model's own KV cache, in which each branch holds a copy of its prompt's keys and values.

    A model that has no usable cache reads the whole sequence again at each step.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache_argument = _cache_argument(model)

    def prefill(self, ids: tuple[int, ...]) -> Prefix:
        logits, cache = self._forward([ids], cache=None)
        return Prefix(ids, logits, cache)

    def plan(self, branches: Sequence[Branch], most: int, in_flight: Sequence[Branch] = ()) -> PlannedStep:
        assert len(branches) <= most and not in_flight, "the branches of one cache cannot be decoded apart"
        # Branches that started together have one length and one cache, so each such cohort is one forward pass.
        cohorts: dict[tuple[Prefix, int], list[Branch]] = {}
        for branch in branches:
            cohorts.setdefault((branch.prefix, len(branch.tokens)), []).append(branch)
        in_order = list(itertools.chain.from_iterable(cohorts.values()))
        return PlannedStep(in_order, lambda: torch.cat([self._step_cohort(cohort) for cohort in cohorts.values()]))

    def _step_cohort(self, cohort: list[Branch]) -> torch.Tensor:
        """Decode one cohort. Here a branch's state is its cohort's cache, that cache's batch size, and its row."""
        prefix = cohort[0].prefix
        if prefix.state is None:
            logits, _ = self._forward([prefix.ids + branch.tokens for branch in cohort], cache=None)
            return logits

        if cohort[0].state is None:  # the first step after the prefill
            cache = copy.deepcopy(prefix.state)
            batch_size = 1
            parent_rows = [0] * len(cohort)
        else:
            cache, batch_size, _ = cohort[0].state
            parent_rows = [branch.state[2] for branch in cohort]
        # Copy the rows of branches that have forked, and drop the rows of those that have finished.
        if parent_rows != list(range(batch_size)):
            cache.reorder_cache(torch.tensor(parent_rows, device=self._model.device))

        logits, cache = self._forward([branch.tokens[-1:] for branch in cohort], cache)
        for row, branch in enumerate(cohort):
            branch.state = (cache, len(cohort), row)
        return logits

    def _forward(self, ids: list[tuple[int, ...]], cache: Any) -> tuple[torch.Tensor, Any]:
        """Return the last position's logits and the new cache, which is None unless its rows can be reordered."""
        arguments: dict[str, Any] = {"use_cache": bool(self._cache_argument), **last_logits_only(self._model)}
        if cache is not None:
            arguments[self._cache_argument] = cache
        output = self._model(input_ids=torch.tensor(ids, device=self._model.device), **arguments)
        new_cache = output.get(self._cache_argument)
        if not hasattr(new_cache, "reorder_cache"):
            new_cache = None
        return output.logits[:, -1].clone(), new_cache


def _cache_argument(model: Any) -> str:
    """Return the name under which the model takes its cache, or "" if it takes none."""
    for name in ("cache", "past_key_values"):  # transformers is renaming this argument
        if accepts(model, name):
            return name
    return ""
