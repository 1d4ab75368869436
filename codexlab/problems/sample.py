"""A model's attempt at a problem."""

import dataclasses
from typing import Literal

SAMPLES = "samples.jsonl"
VERDICTS = "verdicts.jsonl"
FinishReason = Literal["stop", "eos", "length", "prompt_too_long"]


@dataclasses.dataclass(frozen=True)
class Completion:
    """Log-probabilities are at temperature 1, before the nucleus cut, and cover every token drawn."""

    completion: str
    num_tokens: int
    sum_logprob: float | None
    mean_logprob: float | None
    finish_reason: FinishReason


PROMPT_TOO_LONG = Completion("", 0, None, None, "prompt_too_long")
