"""A ladder of model sizes. One dial, the non-embedding parameters, sets each model's shape and learning rate."""

import dataclasses
import functools
import itertools
import math
from typing import TYPE_CHECKING, Literal

from codexlab.io.errors import require
from codexlab.models.loading import random_model
from codexlab.models.settings import FreshModelConfig
from codexlab.settings.checks import require_at_least, require_at_most, require_positive
from codexlab.settings.identity import with_settings
from codexlab.train.config import OptimConfig, TrainConfig, TrainingSettings
from codexlab.train.schedule import learning_rate_for_size

if TYPE_CHECKING:  # it imports torch
    from codexlab.train.cost import Shape

# A ladder leaves neither to `train`, whose choice would differ from one token budget to the next.
_BATCH_SIZE = 32
_WARMUP_STEPS = 175
_REFERENCE_SIZE = 1e5


@dataclasses.dataclass(frozen=True, kw_only=True)
class LadderConfig:
    """Which models are trained, for how long.

    Attributes:
        sizes: Non-embedding parameters to aim for. The fit uses each model's real count.
        token_budgets: Every size is trained for each. The power law is fitted on the largest. With
            training.optim.schedule wsd, a size's budgets share one run and branch for the decay.
        tokens_per_parameter: Budgets as multiples of each size, such as 5,20,80, instead of token_budgets.
        compute_budgets: Budgets as FLOPs, 6 N D, instead of token_budgets. Each gives an IsoFLOP curve.
        seeds: Repeat every run with each of these seeds, such as 0,1,2. By default training.seed alone.
        embeddings: Count the embeddings in N: in those two kinds of budget and in the fit, but not in sizes.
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
    token_budgets: tuple[int, ...] = ()
    tokens_per_parameter: tuple[float, ...] = ()
    compute_budgets: tuple[float, ...] = ()
    seeds: tuple[int, ...] = ()
    embeddings: bool = False
    architecture: Literal["gpt2", "llama"] = "gpt2"
    aspect_ratio: float = 64
    min_layers: int = 2
    head_size: int = 64
    learning_rate: float | None = None
    rate_exponent: float = 0.25
    rate_factors: tuple[float, ...] = (1.0,)
    training: TrainingSettings = TrainingSettings(batch_size=_BATCH_SIZE, optim=OptimConfig(warmup_steps=_WARMUP_STEPS))

    def __post_init__(self) -> None:
        budgets = [name for name in ("tokens_per_parameter", "compute_budgets", "token_budgets") if getattr(self, name)]
        require(budgets, "token_budgets, tokens_per_parameter or compute_budgets must be set.")
        require(all(0 <= seed < 2**63 for seed in self.seeds), "seeds must list whole numbers from 0 up.")
        for name in ("sizes", *budgets, "rate_factors"):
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
        if self.training.batch_size is None:
            object.__setattr__(self, "training", with_settings(self.training, {"batch_size": _BATCH_SIZE}))
        if self.training.optim.warmup_steps is None:
            object.__setattr__(self, "training", with_settings(self.training, {"optim.warmup_steps": _WARMUP_STEPS}))


def batch_size_of(settings: TrainingSettings) -> int:
    assert settings.batch_size, "a ladder always sets it"
    return settings.batch_size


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


@functools.cache
def measure_shape(fresh: FreshModelConfig, vocabulary: int) -> "Shape":
    from codexlab.train.cost import Shape

    return Shape.of(random_model(fresh, vocabulary, "meta"))


def _budgets(ladder: LadderConfig, fresh: FreshModelConfig, vocabulary: int) -> list[int]:
    if not (ladder.tokens_per_parameter or ladder.compute_budgets):
        return sorted(ladder.token_budgets)
    size = measure_shape(fresh, vocabulary).size(ladder.embeddings)
    tokens = [ratio * size for ratio in ladder.tokens_per_parameter]
    tokens += [compute / (6 * size) for compute in ladder.compute_budgets]
    step = batch_size_of(ladder.training) * ladder.training.context_length
    require(
        min(tokens) >= step,
        f"{size:,} parameters would get {min(tokens):,.0f} tokens, less than one step of {step:,}. "
        "Raise the smallest budget, or leave that size out.",
    )
    return sorted(map(round, tokens))


def rungs(ladder: LadderConfig, data: str, vocabulary: int = 1) -> dict[str, TrainConfig]:
    """Each run by its folder's name, from the smallest model to the largest, and then by budget."""
    runs = {}
    training = ladder.training
    shapes = {shape_for(size, ladder) for size in ladder.sizes}
    for shape in sorted(shapes, key=lambda each: (each.layers * each.width**2, each.layers)):
        size = 12 * shape.layers * shape.width**2
        own_rate = ladder.learning_rate and ladder.learning_rate * (size / _REFERENCE_SIZE) ** -ladder.rate_exponent
        variants = (ladder.rate_factors, ladder.seeds or [training.seed], _budgets(ladder, shape, vocabulary))
        for factor, seed, tokens in itertools.product(*variants):
            learning_rate = float(f"{factor * (own_rate or learning_rate_for_size(size)):.3g}")
            optim = dataclasses.replace(training.optim, learning_rate=learning_rate)
            settings = dataclasses.replace(training, tokens=tokens, optim=optim, seed=seed)
            name = f"{shape.layers}x{shape.width}-tokens{tokens}-rate{learning_rate:g}"
            name += "" if seed == training.seed else f"-seed{seed}"
            runs[name] = TrainConfig(data=data, fresh=dataclasses.replace(shape, seed=seed), **vars(settings))
    return runs
