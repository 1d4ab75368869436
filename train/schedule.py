"""The paper's learning rates: the peak for a model's size, and the schedule."""

import math

import numpy as np

from codexlab.train.config import OptimConfig

# The learning rates of the GPT-3 models, by their non-embedding parameters.
_GPT_LEARNING_RATES = {85e6: 6e-4, 300e6: 3e-4, 679e6: 2.5e-4, 2.5e9: 1.6e-4, 12e9: 1e-4}
_LARGEST_BY_FORMULA = 42e6


def learning_rate_for_size(parameters: int) -> float:
    """Return a fresh model's peak learning rate: Kaplan et al.'s for a small model, and GPT-3's for a large one."""
    if parameters <= _LARGEST_BY_FORMULA:
        return _kaplan_learning_rate(parameters)

    # Between two known sizes it follows a power law, which is a straight line in logarithms.
    known = {_LARGEST_BY_FORMULA: _kaplan_learning_rate(_LARGEST_BY_FORMULA), **_GPT_LEARNING_RATES}
    log_sizes, log_learning_rates = np.log(list(known.items())).T
    return math.exp(np.interp(math.log(parameters), log_sizes, log_learning_rates))


def _kaplan_learning_rate(parameters: float) -> float:
    return 0.003239 - 0.0001395 * math.log(parameters)


def last_stable_step(steps: int, optim: OptimConfig) -> int | None:
    """Return the last step before the decay of a warm-up, stable, decay (wsd) run, or None under another schedule.

    Up to that step, the run is the start of any longer one. It is never the run's last, which may be a short batch.
    """
    if optim.schedule != "wsd":
        return None
    decay_steps = max(1, round(optim.decay_fraction * steps))
    return steps - decay_steps


def learning_rate_at(step: int, steps: int, peak: float, optim: OptimConfig) -> float:
    """Return the learning rate of a step, counted from 1 to `steps`."""
    warmup_steps = optim.warmup_steps
    assert warmup_steps is not None, "the plan works it out"
    final_fraction = optim.final_rate_fraction

    # wsd: a linear warm-up, the peak, and a linear decay.
    decay_start = last_stable_step(steps, optim)
    if decay_start is not None:
        warmup_progress = min(1, step / max(warmup_steps, 1))
        decay_progress = 0.0
        if optim.decay_fraction:
            decay_progress = max(0, step - decay_start) / (steps - decay_start)
        return peak * warmup_progress * (1 - (1 - final_fraction) * decay_progress)

    # The paper's schedule: a linear warm-up, and a cosine decay.
    if step <= warmup_steps:
        return peak * step / warmup_steps
    cosine = (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2
    return peak * (final_fraction + (1 - final_fraction) * cosine)
