"""Every objective's data as (context, target) examples, and the batch as a function of the step."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from codexlab.io.errors import require
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import unit_hash
from codexlab.outputs.token_shards import PackedTokens, TokenStream
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.prompts import Example, encode_example
from codexlab.tokenizer.codec import Codec
from codexlab.train.config import TrainConfig
from codexlab.train.objectives import OBJECTIVES, code_window


@dataclasses.dataclass(frozen=True)
class Split:
    size: int
    target_tokens: int
    example: Callable[[int], Example]

    def spread(self, most: int) -> list[int]:
        """Up to so many indices, evenly spaced."""
        return list(np.linspace(0, self.size, min(self.size, most), endpoint=False, dtype=int).tolist())


@dataclasses.dataclass(frozen=True)
class Data:
    train: Split
    heldout: Split
    dropped: dict[str, int]


def corpus_data(packed: PackedTokens, context_length: int) -> Data:
    def windows(stream: TokenStream) -> Split:
        targets = max(len(stream) - 1, 0)
        window = functools.partial(code_window, stream, length=context_length)
        return Split(math.ceil(targets / context_length), targets, window)

    return Data(windows(packed.split("train")), windows(packed.split("heldout")), {})


def problem_data(problems: Sequence[Problem], codec: Codec, config: TrainConfig, context_length: int) -> Data:
    dropped: collections.Counter[str] = collections.Counter()
    by_prompt: dict[str, list[Example]] = {}
    prompt_and_target = OBJECTIVES[config.objective].prompt_and_target
    assert prompt_and_target
    for problem in problems:
        has_solution = bool(problem.canonical_solution.strip())
        texts = prompt_and_target(problem) if has_solution else None
        example = encode_example(codec, *texts) if texts else None
        if problem.split == HELDOUT:
            dropped["heldout_split"] += 1
        elif example is None:
            dropped["no_docstring" if has_solution else "no_solution"] += 1
        elif example.tokens_read > context_length:
            dropped["too_long"] += 1
        else:
            by_prompt.setdefault(problem.prompt, []).append(example)
    require(by_prompt, f"No problem in {config.data} can train {config.objective}. Dropped: {dict(dropped)}.")
    if dropped:
        warn(f"{dropped.total()} of {len(problems)} problems are left out: {dict(dropped)}")
    # By prompt, so that two solutions of one problem never fall on both sides.
    prompts = sorted(by_prompt, key=lambda prompt: unit_hash("validation", prompt))
    held = min(math.ceil(config.validation.fraction * len(prompts)), len(prompts) - 1)

    def split(chosen: list[str]) -> Split:
        examples = [example for prompt in chosen for example in by_prompt[prompt]]
        return Split(len(examples), sum(len(example.target) for example in examples), examples.__getitem__)

    return Data(split(prompts[held:]), split(prompts[:held]), dict(dropped))


class Order:
    """Shuffled passes over a split, cut into batches. It holds no position, so resuming needs only the step."""

    def __init__(self, split: Split, config: TrainConfig) -> None:
        self._size = split.size
        self._batch_size = config.batch_size
        self._seed = config.seed
        budgets = [] if config.epochs is None else [config.epochs * split.size]
        if config.tokens is not None:
            steps = max(1, round(config.tokens * split.size / split.target_tokens / config.batch_size))
            budgets.append(steps * config.batch_size)
        self.examples = math.ceil(min(budgets, default=split.size))
        self.steps = math.ceil(self.examples / config.batch_size)
        self._epoch = -1
        self._permutation = np.arange(0)

    def batch(self, step: int) -> list[int]:
        indices = []
        for position in range((step - 1) * self._batch_size, min(step * self._batch_size, self.examples)):
            epoch, offset = divmod(position, self._size)
            if epoch != self._epoch:
                self._epoch = epoch
                self._permutation = np.random.default_rng([self._seed, epoch]).permutation(self._size)
            indices.append(int(self._permutation[offset]))
        return indices
