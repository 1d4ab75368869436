"""The paper's learning rates: the peak for a model's size, and the schedule."""

import math

import numpy as np

from codexlab.train.config import OptimConfig

# Non-embedding parameters, and the rate of the GPT-3 model of that size.
_GPT_LEARNING_RATES = {85e6: 6e-4, 300e6: 3e-4, 679e6: 2.5e-4, 2.5e9: 1.6e-4, 12e9: 1e-4}
_LARGEST_BY_FORMULA = 42e6


def learning_rate_for_size(parameters: int) -> float:
    """Kaplan et al.'s formula for small models, the GPT rates for large ones, and a power law in between."""

    def kaplan(size: float) -> float:
        return 0.003239 - 0.0001395 * math.log(size)

    if parameters <= _LARGEST_BY_FORMULA:
        return kaplan(parameters)
    sizes, rates = np.log([(_LARGEST_BY_FORMULA, kaplan(_LARGEST_BY_FORMULA)), *_GPT_LEARNING_RATES.items()]).T
    return math.exp(np.interp(math.log(parameters), sizes, rates))


def last_stable_step(steps: int, optim: OptimConfig) -> int | None:
    """Up to here, a warm-up, stable, decay run is the start of any longer one. The last step may be a short batch."""
    return steps - max(1, round(optim.decay_fraction * steps)) if optim.schedule == "wsd" else None


def learning_rate_at(step: int, steps: int, peak: float, optim: OptimConfig) -> float:
    """The rate of step 1 to `steps`."""
    warmup = optim.warmup_steps
    assert warmup is not None, "the plan works it out"
    stable = last_stable_step(steps, optim)
    if stable is not None:
        decayed = max(0, step - stable) / (steps - stable) if optim.decay_fraction else 0
        return peak * min(1, step / max(warmup, 1)) * (1 - (1 - optim.final_rate_fraction) * decayed)
    if step <= warmup:
        return peak * step / warmup
    cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return peak * (optim.final_rate_fraction + (1 - optim.final_rate_fraction) * cosine)
