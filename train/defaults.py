"""What the settings that were left unset come to, from the model and the amount of data.

docs/training.md gives these rules in words, and scripts/check_defaults.py compares them with a grid.
"""

import collections
import math
import random

from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data.splits import Split
from codexlab.train.schedule import learning_rate_for_size

_PAPER_BATCH_TOKENS = 2**19
_PAPER_WARMUP_STEPS = 175
_TOKENS_WORTH_ONE_PASS = 20_000_000
_FEWEST_STEPS = 24
_MOST_PASSES = 10
_HELDOUT_TOKENS_TO_CHOOSE_BY = 2000

# The learning rate as a share of a typical weight, at this batch and this depth.
_RELATIVE_RATE = 2.5e-4
_REFERENCE_BATCH_TOKENS = 256
_REFERENCE_LAYERS = 6
_DROPOUT_FACTOR = 3
_MOST_REPETITION_FACTOR = 4
_SAMPLED_TARGETS = 48
_SAMPLED_TOKENS = 24  # of each
LORA_FACTOR = 20
_REFERENCE_LORA_ALPHA = 32
_HIGHEST_LORA_RATE = 3e-3


def default_batch_size(tokens: float, mean_length: float, devices: int) -> int:
    """A step's tokens and the number of steps both grow as the square root of the data."""
    batch_tokens = min(4 * math.sqrt(tokens), _PAPER_BATCH_TOKENS)
    sequences = max(1, batch_tokens / mean_length)
    power_of_two: int = 2 ** math.floor(math.log2(sequences))
    return max(power_of_two, devices)


def default_epochs(config: TrainConfig, sequences: float, mean_length: float, batch_size: int) -> int | None:
    """A second pass still lowers a fine-tune's held-out loss. A handful of examples needs more, for enough steps."""
    if config.tokens is not None:
        return None
    if config.fresh or sequences * mean_length > _TOKENS_WORTH_ONE_PASS:
        return 1
    passes_for_enough_steps = math.ceil(_FEWEST_STEPS * batch_size / sequences)
    return min(max(2, passes_for_enough_steps), _MOST_PASSES)


def default_warmup_steps(steps: int) -> int:
    return min(math.ceil(steps / 10), steps - 1, _PAPER_WARMUP_STEPS)


def default_validation_interval(config: TrainConfig, steps: int, heldout_tokens: int) -> int | None:
    """None is a tenth of the run.

    A fine-tune of the default length is too short to overfit much, and gains most from its decay. So it is measured
    too seldom to stop early, and only at its end if a choice by so few held-out tokens would be a choice by noise.
    """
    if config.fresh or config.tokens is not None or config.epochs is not None:
        return None
    return steps if heldout_tokens < _HELDOUT_TOKENS_TO_CHOOSE_BY else math.ceil(steps / 4)


def repetition(split: Split) -> float:
    """How alike the targets are: in pieces of a few of them, the share of token triples that another piece has too."""
    generator = random.Random(0)
    counts: collections.Counter[tuple[int, ...]] = collections.Counter()
    for number in split.spread(_SAMPLED_TARGETS):
        target = split.example(number).parts()[1]
        start = generator.randint(0, max(0, len(target) - _SAMPLED_TOKENS))
        piece = target[start : start + _SAMPLED_TOKENS]
        counts.update({piece[at : at + 3] for at in range(len(piece) - 2)})
    return sum(count for count in counts.values() if count > 1) / max(counts.total(), 1)


def fine_tuning_rate(shape: Shape, weight_scale: float, batch_tokens: float, repeated_share: float) -> float:
    """For all the weights of a trained model.

    Adam moves each weight by about the learning rate, whatever the gradient's size. So what a model can bear follows
    the size of its weights, which differs tenfold between families.
    """
    learning_rate = _RELATIVE_RATE * weight_scale
    # A deeper model adds up more of those moves.
    learning_rate *= math.sqrt(_REFERENCE_LAYERS / max(shape.layers, 1))
    # The moves are less noisy in a larger batch, and where the examples all teach the same pattern.
    learning_rate *= math.cbrt(batch_tokens / _REFERENCE_BATCH_TOKENS)
    learning_rate /= max(1 - repeated_share, 1 / _MOST_REPETITION_FACTOR)
    if shape.has_dropout:  # such a model is slower to fit that noise
        learning_rate *= _DROPOUT_FACTOR
    return _rounded(min(learning_rate, learning_rate_for_size(shape.non_embedding_parameters)))


def lora_rate(whole_weights_rate: float, alpha: float) -> float:
    for_alpha = math.sqrt(_REFERENCE_LORA_ALPHA / alpha)
    return _rounded(min(LORA_FACTOR * whole_weights_rate * for_alpha, _HIGHEST_LORA_RATE))


def _rounded(learning_rate: float) -> float:
    return float(f"{learning_rate:.2g}")
