"""The learning rate: its peak from the model's size, and its value as a function of the step."""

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


def learning_rate_at(step: int, steps: int, peak: float, optim: OptimConfig) -> float:
    """The rate of step 1 to `steps`."""
    if step <= optim.warmup_steps:
        return peak * step / optim.warmup_steps
    cosine = (1 + math.cos(math.pi * (step - optim.warmup_steps) / (steps - optim.warmup_steps))) / 2
    return peak * (optim.final_rate_fraction + (1 - optim.final_rate_fraction) * cosine)
