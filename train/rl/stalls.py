"""Notices when the steps stop giving useful groups, and says what to do."""

import dataclasses
from collections.abc import Sequence

from codexlab.io.errors import CodexlabError
from codexlab.train.rl.groups import Group

# A stall is at least this many steps in a row without a useful group. A small batch can be unlucky for that long, so
# the steps must also have drawn this many groups, unless the pool is too small to give them.
_STEPS = 5
_GROUPS = 100
_NOTABLE_SHARE_CUT_OFF = 0.25


@dataclasses.dataclass
class Stall:
    """What has been drawn since the last useful group. The fields are stored in checkpoints."""

    steps: int = 0
    groups: int = 0
    samples: int = 0
    passes: int = 0
    cut_off: int = 0  # samples that reached the limit on tokens

    def add_step(self, groups: Sequence[Group]) -> None:
        self.steps += 1
        self.groups += len(groups)
        for group in groups:
            self.samples += len(group.samples)
            self.passes += group.passes
            self.cut_off += sum(sample.completion.finish_reason == "length" for sample in group.samples)

    def is_long(self, pool_size: int) -> bool:
        return self.steps >= _STEPS and self.groups >= min(_GROUPS, _STEPS * pool_size)

    def no_pass_error(self, step: int) -> CodexlabError:
        """Return the error for a stall in which no sample has passed."""
        message = f"None of the last {self.samples:,} samples passed its tests, so there is nothing to learn from."
        has_trained = self.steps < step
        if self.cut_off > _NOTABLE_SHARE_CUT_OFF * self.samples:
            message += (
                f" {self.cut_off / self.samples:.0%} were cut off, so they may need a larger --rl.max_new_tokens or "
                "--context_length."
            )
        if has_trained:
            message += " Earlier samples did pass, so training may have harmed the model: lower --optim.learning_rate."
        else:
            message += (
                " Fine-tune on these problems first, with `train codex-s`; or keep those that the model can solve, "
                "with `problems filter`; or take a stronger model."
            )
        return CodexlabError(message)
