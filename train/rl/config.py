"""The settings of reinforcement learning."""

import dataclasses
from typing import Literal, get_args

from codexlab.io.errors import require
from codexlab.sandbox.config import Isolation, Limits
from codexlab.settings.checks import require_at_least, require_at_most, require_positive
from codexlab.settings.identity import ignored_on_reuse

Advantage = Literal["mean", "grpo", "maxrl"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RLConfig:
    """How reinforcement learning samples and rewards. A sample's reward is 1 if it passes all its tests, and else 0.

    Attributes:
        n: Samples of each problem in a step. Together they are its group.
        max_new_tokens: The most tokens in a sample. By default twice what 95% of the reference solutions need, with
            more room in a chat.
        temperature: Samples are drawn, and their probabilities are trained, at this temperature. There is no nucleus.
        advantage: A sample's weight in the loss. mean is its reward less its group's mean. grpo divides that by the
            group's standard deviation, and maxrl by the group's mean.
        allow_one_process: Also train on problems whose tests must share a process with the sample, which could rig
            them.
        limits: What one sample may use.
        isolation: As for `grade`.
    """

    n: int = 16
    max_new_tokens: int | None = None
    temperature: float = 0.8
    advantage: Advantage = "maxrl"
    allow_one_process: bool = False
    limits: Limits = Limits()
    isolation: Isolation = ignored_on_reuse("auto")

    def __post_init__(self) -> None:
        require(self.n >= 2, f"n must be at least 2, not {self.n}: a sample is compared with the others of its group.")
        require_at_least(self, 1, "max_new_tokens")
        require_at_most(self, 10**4, "n")
        require_at_most(self, 10**6, "max_new_tokens")
        require_positive(self, "temperature")
        names = get_args(Advantage)
        require(self.advantage in names, f"advantage must be one of {', '.join(names)}, not {self.advantage!r}.")
