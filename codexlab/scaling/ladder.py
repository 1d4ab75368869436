"""A ladder of model sizes. One dial, the non-embedding parameters, sets each model's shape and learning rate."""

import dataclasses
import itertools
import math
from typing import Literal

from codexlab.io.errors import require
from codexlab.models.settings import FreshModelConfig
from codexlab.settings.checks import require_at_least, require_at_most, require_positive
from codexlab.train.config import TrainConfig, TrainingSettings
from codexlab.train.schedule import learning_rate_for_size

_REFERENCE_SIZE = 1e5


@dataclasses.dataclass(frozen=True, kw_only=True)
class LadderConfig:
    """Which models are trained, for how long.

    Attributes:
        sizes: Non-embedding parameters to aim for. The fit uses each model's real count.
        token_budgets: Every size is trained once for each. The power law is fitted on the largest.
        architecture: The Hugging Face architecture.
        aspect_ratio: Width over layers.
        min_layers: One layer cannot learn to copy from its context, which would bend the curve.
        head_size: The width of an attention head. A model narrower than two has one.
        learning_rate: The peak rate at 100,000 parameters. By default the paper's rate for each size.
        rate_exponent: With learning_rate, the rate falls as the size to this power.
        rate_factors: Train at each of these multiples of the rate. The lowest held-out loss counts.
        training: Every run's other settings.
    """

    sizes: tuple[int, ...]
    token_budgets: tuple[int, ...]
    architecture: Literal["gpt2", "llama"] = "gpt2"
    aspect_ratio: float = 64
    min_layers: int = 2
    head_size: int = 64
    learning_rate: float | None = None
    rate_exponent: float = 0.25
    rate_factors: tuple[float, ...] = (1.0,)
    training: TrainingSettings = TrainingSettings()

    def __post_init__(self) -> None:
        for name in ("sizes", "token_budgets", "rate_factors"):
            require(min(getattr(self, name), default=0) > 0, f"{name} must list numbers above 0.")
        require_positive(self, "aspect_ratio", "learning_rate")
        require_at_least(self, 1, "min_layers")
        require_at_most(self, 10**4, "min_layers")
        require_at_least(self, -10, "rate_exponent")
        require_at_most(self, 10, "rate_exponent")
        require(self.head_size > 0 and self.head_size % 2 == 0, "head_size must be even and above 0.")
        shapes = {shape_for(size, self) for size in self.sizes}
        require(len(shapes) >= 3, "sizes must give at least three different models, or there is nothing to fit.")
        require(
            self.training.tokens is self.training.epochs is self.training.optim.learning_rate is None,
            "training cannot set tokens, epochs or optim.learning_rate. Use token_budgets and learning_rate.",
        )


def shape_for(size: int, ladder: LadderConfig) -> FreshModelConfig:
    """From size = 12 x layers x width squared."""
    layers = max(ladder.min_layers, round((size / 12 / ladder.aspect_ratio**2) ** (1 / 3)))
    ideal = math.sqrt(size / 12 / layers)
    heads = round(ideal / ladder.head_size) if ideal >= 1.75 * ladder.head_size else 1
    return FreshModelConfig(
        architecture=ladder.architecture,
        layers=layers,
        width=heads * ladder.head_size if heads > 1 else 4 * max(1, round(ideal / 4)),
        heads=heads,
        context_length=ladder.training.context_length,
        seed=ladder.training.seed,
    )


def rungs(ladder: LadderConfig, data: str) -> dict[str, TrainConfig]:
    """Each run by its folder's name, the costliest first."""
    runs = []
    for size, tokens, factor in itertools.product(ladder.sizes, ladder.token_budgets, ladder.rate_factors):
        shape = shape_for(size, ladder)
        size = 12 * shape.layers * shape.width**2
        own_learning_rate = (
            ladder.learning_rate and ladder.learning_rate * (size / _REFERENCE_SIZE) ** -ladder.rate_exponent
        )
        learning_rate = float(f"{factor * (own_learning_rate or learning_rate_for_size(size)):.3g}")
        optim = dataclasses.replace(ladder.training.optim, learning_rate=learning_rate)
        settings = dataclasses.replace(ladder.training, tokens=tokens, optim=optim)
        config = TrainConfig(data=data, fresh=shape, **vars(settings))
        runs.append((-size * tokens, f"{shape.layers}x{shape.width}-tokens{tokens}-rate{learning_rate:g}", config))
    return {name: config for _, name, config in sorted(runs, key=lambda run: run[:2])}
