"""The values of the settings that a user leaves unset, from the model and the amount of data.

docs/training.md gives these rules in words, and scripts/check_defaults.py compares them with a grid.
"""

import collections
import math
import random
from collections.abc import Sequence

import numpy as np

from codexlab.io.progress import say
from codexlab.models.weight_files import weight_scale
from codexlab.problems.problem import Problem
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import EXTRA_CHAT_TOKENS, default_new_tokens
from codexlab.sampling.model_profile import can_reason, read_profile
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data.splits import Split
from codexlab.train.lineage import Lineage
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.schedule import learning_rate_for_size
from codexlab.train.start import Start

_PAPER_BATCH_TOKENS = 2**19
_PAPER_WARMUP_STEPS = 175
_TOKENS_WORTH_ONE_EPOCH = 20_000_000
_MIN_STEPS = 24
_MAX_EPOCHS = 10
_MIN_HELDOUT_TOKENS_TO_CHOOSE_BY = 2000

# A fine-tune's learning rate is this share of a typical weight, at the reference batch and depth.
_RELATIVE_LEARNING_RATE = 2.5e-4
_REFERENCE_BATCH_TOKENS = 256
_REFERENCE_LAYERS = 6
USUAL_WEIGHT_SCALE = 0.02
_DROPOUT_FACTOR = 3
_MAX_REPETITION_FACTOR = 4

# Repetition is measured on one short piece from each of a few targets.
_PIECES = 48
_PIECE_TOKENS = 24

# LoRA's learning rate is this many times that for all the weights, at the reference alpha.
_LORA_FACTOR = 20
_REFERENCE_LORA_ALPHA = 32
_MAX_LORA_LEARNING_RATE = 3e-3

# RL. Its gradients are noisier than a fine-tune's, so its learning rate is a share of that for the reference batch.
_RL_LEARNING_RATE_FACTOR = 0.5
_RL_REFERENCE_BATCH = 8  # problems
_MAX_RL_BATCH = 256
_MIN_RL_STEPS = 40
_RL_REFERENCES_TO_MEASURE = 1000  # of each source
_MIN_RL_NEW_TOKENS = 64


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
    if config.fresh or sequences * mean_length > _TOKENS_WORTH_ONE_EPOCH:
        return 1
    epochs_for_enough_steps = math.ceil(_MIN_STEPS * batch_size / sequences)
    return min(max(2, epochs_for_enough_steps), _MAX_EPOCHS)


def default_chat(config: TrainConfig) -> bool:
    """RL asks a model in the way that it was trained to be asked, as `evaluate` does."""
    if config.chat_template or config.chat_template_kwargs:
        return True
    is_chat = read_profile(config.model or "", SamplingConfig()).is_chat
    if is_chat:
        say("  this model was trained on chats, so it is asked through its template; --chat false gives bare prompts")
    return is_chat


def default_rl_batch_size(problems: float, devices: int) -> int:
    """The problems of a step grow as the square root of the pool, from 8 for a pool of under 4,096."""
    power_of_two: int = 2 ** math.floor(math.log2(math.sqrt(problems) / 4))
    batch_size = min(max(power_of_two, _RL_REFERENCE_BATCH), _MAX_RL_BATCH, math.ceil(problems))
    return max(batch_size, devices)


def default_rl_epochs(config: TrainConfig, problems: float, batch_size: int) -> int | None:
    """An epoch trains on as many groups as there are problems. Their samples are always new, so few can take many."""
    if config.tokens is not None:
        return None
    return math.ceil(_MIN_RL_STEPS * batch_size / problems)


def default_rl_new_tokens(splits: Sequence[Split], start: Start, context_length: int) -> int:
    """A step waits for its longest sample, and one that is far longer than the references has mostly gone astray."""
    problems: list[Problem] = []
    reference_lengths = []
    for split in splits:
        problems += split.problems
        for number in split.evenly_spaced(_RL_REFERENCES_TO_MEASURE):
            if split.problems[number].canonical_solution.strip():
                reference_lengths.append(len(split.example(number).target))

    is_reasoning_model = start.is_chat and can_reason(start.codec)
    tokens = default_new_tokens(problems, start.is_chat, is_reasoning_model)
    if reference_lengths and not is_reasoning_model:
        tokens = max(2 * math.ceil(np.percentile(reference_lengths, 95)), _MIN_RL_NEW_TOKENS)
        tokens += EXTRA_CHAT_TOKENS if start.is_chat else 0
    return min(tokens, context_length)


def default_warmup_steps(steps: int) -> int:
    return min(math.ceil(steps / 10), steps - 1, _PAPER_WARMUP_STEPS)


def default_validation_interval(config: TrainConfig, steps: int, heldout_tokens: int) -> int | None:
    """Return the steps between measurements. None stands for a tenth of the run."""
    if config.rl:  # a measurement draws as many samples as a step or two
        return math.ceil(steps / 4)
    if config.fresh or config.tokens is not None or config.epochs is not None:
        return None
    # A fine-tune of the default length is too short to overfit much, and gains most from its decay. So it is measured
    # too seldom to stop early, and only at its end if a choice by so few held-out tokens would be a choice by noise.
    if heldout_tokens < _MIN_HELDOUT_TOKENS_TO_CHOOSE_BY:
        return steps
    return math.ceil(steps / 4)


def default_keep(config: TrainConfig, lineage: Lineage) -> str:
    """Return which model the run ends with: the one with the lowest held-out loss, or the last."""
    if config.rl:  # pass@1 on a few problems is so noisy that the best is mostly the luckiest
        return "last"
    if OBJECTIVES[config.objective].fine_tunes_codex:
        return "heldout_loss"
    # A fine-tune at a learning rate that the user did not choose must not end worse than it began.
    if config.optim.learning_rate is None and not lineage.is_untrained:
        return "heldout_loss"
    return "last"


def default_learning_rate(
    config: TrainConfig, shape: Shape, lineage: Lineage, split: Split, batch_tokens: float
) -> float:
    """`config` has its batch size worked out."""
    if lineage.is_untrained:
        learning_rate = learning_rate_for_size(shape.non_embedding_parameters)
    else:
        scale = weight_scale(config.model or "")
        if not scale:
            say("  the model's weights cannot be read here yet, so this learning rate is for weights of a usual size")
            scale = USUAL_WEIGHT_SCALE
        if config.rl:  # its noise depends on the number of groups, and not on their tokens or their references
            batch_tokens = _REFERENCE_BATCH_TOKENS * (config.batch_size or 1) / _RL_REFERENCE_BATCH
        repetition = 0 if config.rl else measure_repetition(split)
        learning_rate = fine_tuning_learning_rate(shape, scale, batch_tokens, repetition)

    # The paper takes a tenth of Codex's. Here that is only the floor: it is too slow after a Codex that was itself a
    # gentle fine-tune.
    if OBJECTIVES[config.objective].fine_tunes_codex and lineage.codex_learning_rate:
        learning_rate = max(learning_rate, lineage.codex_learning_rate / 10)

    if config.rl:
        learning_rate *= _RL_LEARNING_RATE_FACTOR
    if config.lora:
        return lora_learning_rate(learning_rate, config.lora.scaling_alpha)
    return learning_rate


def codex_learning_rate(config: TrainConfig, lineage: Lineage, learning_rate: float) -> float | None:
    """Return the learning rate of the Codex that this run trains or descends from, as if it trained all its weights."""
    if OBJECTIVES[config.objective].fine_tunes_codex:
        return lineage.codex_learning_rate
    if config.lora:
        return learning_rate / _LORA_FACTOR
    return learning_rate


def fine_tuning_learning_rate(shape: Shape, weight_scale: float, batch_tokens: float, repetition: float) -> float:
    """Return the learning rate for all the weights of a trained model.

    Adam moves each weight by about the learning rate, whatever the gradient's size. So what a model can bear follows
    the size of its weights, which differs tenfold between families.
    """
    learning_rate = _RELATIVE_LEARNING_RATE * weight_scale
    # A deeper model adds up more of those moves.
    learning_rate *= math.sqrt(_REFERENCE_LAYERS / max(shape.layers, 1))
    # The moves are less noisy in a larger batch, and where the examples all teach the same pattern.
    learning_rate *= math.cbrt(batch_tokens / _REFERENCE_BATCH_TOKENS)
    learning_rate /= max(1 - repetition, 1 / _MAX_REPETITION_FACTOR)
    if shape.has_dropout:  # such a model is slower to fit that noise
        learning_rate *= _DROPOUT_FACTOR

    fresh_learning_rate = learning_rate_for_size(shape.non_embedding_parameters)
    return _round_to_two_digits(min(learning_rate, fresh_learning_rate))


def lora_learning_rate(full_learning_rate: float, alpha: float) -> float:
    """Return the adapters' learning rate, given the one for training all the weights."""
    alpha_factor = math.sqrt(_REFERENCE_LORA_ALPHA / alpha)
    learning_rate = _LORA_FACTOR * full_learning_rate * alpha_factor
    return _round_to_two_digits(min(learning_rate, _MAX_LORA_LEARNING_RATE))


def measure_repetition(split: Split) -> float:
    """Return how alike the targets are: the share of a piece's token trigrams that another piece has too."""
    generator = random.Random(0)
    pieces_with_trigram: collections.Counter[tuple[int, ...]] = collections.Counter()
    for number in split.evenly_spaced(_PIECES):
        _prompt, target, *_later_turns = split.example(number).parts()
        start = generator.randint(0, max(0, len(target) - _PIECE_TOKENS))
        piece = target[start : start + _PIECE_TOKENS]
        trigrams = {piece[index : index + 3] for index in range(len(piece) - 2)}
        pieces_with_trigram.update(trigrams)
    repeated = sum(count for count in pieces_with_trigram.values() if count > 1)
    return repeated / max(pieces_with_trigram.total(), 1)


def _round_to_two_digits(learning_rate: float) -> float:
    return float(f"{learning_rate:.2g}")
