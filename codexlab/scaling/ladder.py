"""A ladder of model sizes. The number of non-embedding parameters sets each model's shape and learning rate."""

import dataclasses
import functools
import itertools
import math
from typing import TYPE_CHECKING, Any, Literal

from codexlab.io.errors import require
from codexlab.models.loading import random_model, weightless_model
from codexlab.models.settings import FreshModelConfig
from codexlab.settings.checks import require_at_least, require_at_most, require_positive
from codexlab.settings.identity import with_settings
from codexlab.train.config import TrainConfig, TrainingSettings
from codexlab.train.schedule import learning_rate_for_size

if TYPE_CHECKING:  # it imports torch
    from codexlab.train.cost import Shape

_FEWEST_LAYERS = 2  # one layer cannot learn to copy from its context, which would bend the curve
_FINE_TUNING_TOKENS = 1_000_000

# A ladder from random weights always sets these two, since `train` would choose differently for each token budget.
_BATCH_SIZE = 32
_WARMUP_STEPS = 175

_REFERENCE_SIZE = 1e5  # the size at which `learning_rate` applies


@dataclasses.dataclass(frozen=True, kw_only=True)
class LadderConfig:
    """Which models are trained, for how long.

    Attributes:
        sizes: Non-embedding parameters to aim for. The fit uses each model's real count.
        models: Pretrained models to fine-tune instead of sizes, as folders or names on the Hub.
        random_start: With models, also train the smallest one's architecture from random weights.
        heldout_pieces: With models, the pieces of held-out text, of about one context each, that all are measured on.
        token_budgets: Every size is trained for each of these numbers of tokens. The power law is fitted on the
            largest. With training.optim.schedule wsd, a size's budgets share one run and branch for the decay.
            With models it is a million by default.
        tokens_per_parameter: Budgets as multiples of each size, such as 5,20,80, instead of token_budgets.
        compute_budgets: Budgets as FLOPs, 6 N D, instead of token_budgets. Each gives an IsoFLOP curve.
        seeds: Repeat every run with each of these seeds, such as 0,1,2. By default training.seed alone.
        embeddings: Count the embeddings in N for tokens_per_parameter, compute_budgets and the fit, but not for sizes.
        architecture: The Hugging Face architecture.
        aspect_ratio: Width over layers.
        head_size: The width of an attention head. A model that is narrower than two heads has a single head.
        learning_rate: The peak learning rate at 100,000 parameters. By default the paper's for each size. With
            models, every model gets this rate, or by default about the one that `train` would choose for it.
        rate_exponent: With learning_rate, a size N gets learning_rate * (N / 100,000) ** -rate_exponent.
        rate_factors: Train at each of these multiples of the learning rate. The lowest held-out loss counts.
        training: Every run's other settings.
    """

    sizes: tuple[int, ...] = ()
    models: tuple[str, ...] = ()
    random_start: bool = False
    heldout_pieces: int = 256
    token_budgets: tuple[int, ...] = ()
    tokens_per_parameter: tuple[float, ...] = ()
    compute_budgets: tuple[float, ...] = ()
    seeds: tuple[int, ...] = ()
    embeddings: bool = False
    architecture: Literal["gpt2", "llama"] = "gpt2"
    aspect_ratio: float = 64
    head_size: int = 64
    learning_rate: float | None = None
    rate_exponent: float = 0.25
    rate_factors: tuple[float, ...] = (1.0,)
    training: TrainingSettings = TrainingSettings()

    def __post_init__(self) -> None:
        require(self.sizes or self.models, "Name a config, such as cpu, or pass --sizes or --models.")
        require(
            not (self.sizes and self.models),
            "sizes and models are both set. For pretrained models, name no config, or `pythia` or `pythia-gpu`.",
        )
        require(self.models or not self.random_start, "random_start is for models: sizes start from random weights.")
        if self.models and not (self.token_budgets or self.tokens_per_parameter or self.compute_budgets):
            object.__setattr__(self, "token_budgets", (_FINE_TUNING_TOKENS,))
        budgets = [name for name in ("tokens_per_parameter", "compute_budgets", "token_budgets") if getattr(self, name)]
        require(budgets, "token_budgets, tokens_per_parameter or compute_budgets must be set.")
        require(all(0 <= seed < 2**63 for seed in self.seeds), "seeds must list whole numbers from 0 up.")
        for name in (*budgets, "rate_factors"):
            require(min(getattr(self, name), default=0) > 0, f"{name} must list numbers above 0.")
        require_at_least(self, 1, "heldout_pieces")
        require_positive(self, "aspect_ratio", "learning_rate")
        require_at_least(self, -10, "rate_exponent")
        require_at_most(self, 10, "rate_exponent")
        require(self.head_size > 0 and self.head_size % 2 == 0, "head_size must be even and above 0.")

        training = self.training
        require(
            training.tokens is None and training.epochs is None and training.optim.learning_rate is None,
            "training cannot set tokens, epochs or optim.learning_rate. Use token_budgets and learning_rate.",
        )
        if self.models:
            require(not training.lora, "A ladder trains all the weights of its models. Leave training.lora out.")
            return

        require(min(self.sizes) > 0, "sizes must list numbers above 0.")
        shapes = {shape_for(size, self) for size in self.sizes}
        require(len(shapes) >= 3, "sizes must give at least three different models, or there is nothing to fit.")
        if training.batch_size is None:
            training = with_settings(training, {"batch_size": _BATCH_SIZE})
        if training.optim.warmup_steps is None:
            training = with_settings(training, {"optim.warmup_steps": _WARMUP_STEPS})
        object.__setattr__(self, "training", training)


def micro_batch_size_of(config: TrainConfig) -> int:
    """Return the size to plan a run with. If it is left unset, the run itself will fit it to the device."""
    return config.micro_batch_size or 4


def batch_size_of(settings: TrainingSettings) -> int:
    assert settings.batch_size, "a ladder always sets it"
    return settings.batch_size


def shape_for(size: int, ladder: LadderConfig) -> FreshModelConfig:
    """Choose the layers, width and heads of a model, from size = 12 * layers * width ** 2."""
    ideal_layers = (size / 12 / ladder.aspect_ratio**2) ** (1 / 3)
    layers = max(_FEWEST_LAYERS, round(ideal_layers))
    ideal_width = math.sqrt(size / 12 / layers)
    if ideal_width >= 1.75 * ladder.head_size:
        heads = round(ideal_width / ladder.head_size)
        width = heads * ladder.head_size
    else:
        heads = 1
        width = 4 * max(1, round(ideal_width / 4))
    return FreshModelConfig(
        architecture=ladder.architecture,
        layers=layers,
        width=width,
        heads=heads,
        context_length=ladder.training.context_length,
        seed=ladder.training.seed,
    )


@functools.cache
def measure_shape(fresh: FreshModelConfig, vocabulary: int) -> "Shape":
    """Count a model's parameters exactly, without allocating its weights."""
    from codexlab.train.cost import Shape

    return Shape.of(random_model(fresh, vocabulary, "meta"))


@functools.cache
def pretrained_shape(model: str) -> "Shape":
    from codexlab.train.cost import Shape

    return Shape.of(weightless_model(model))


def shape_of(config: TrainConfig, vocabulary: int) -> "Shape":
    """Return the shape of a run's model. `vocabulary` is the size that a fresh one gets."""
    return measure_shape(config.fresh, vocabulary) if config.fresh else pretrained_shape(config.model)


def load_weightless(config: TrainConfig, vocabulary: int) -> Any:
    return random_model(config.fresh, vocabulary, "meta") if config.fresh else weightless_model(config.model or "")


def run_name(model: str, tokens: int, learning_rate: float, seed: int, ladder: LadderConfig) -> tuple[str, float]:
    """Return the name of a run's folder, and its learning rate to the three digits that the name has."""
    learning_rate = float(f"{learning_rate:.3g}")
    name = f"{model}-tokens{tokens}-rate{learning_rate:g}"
    if seed != ladder.training.seed:
        name += f"-seed{seed}"
    return name, learning_rate


def plan_runs(ladder: LadderConfig, data: str, vocabulary: int = 1) -> dict[str, TrainConfig]:
    """Return each run's config by its folder's name, from the smallest model to the largest, and then by budget."""
    training = ladder.training
    seeds = ladder.seeds or (training.seed,)
    shapes = {shape_for(size, ladder) for size in ladder.sizes}
    runs = {}
    for shape in sorted(shapes, key=lambda shape: (_nominal_size(shape), shape.layers)):
        base_learning_rate = _learning_rate(ladder, _nominal_size(shape))
        size = measure_shape(shape, vocabulary).size(ladder.embeddings)
        budgets = token_budgets(ladder, size, batch_size_of(training) * training.context_length)
        for factor, seed, tokens in itertools.product(ladder.rate_factors, seeds, budgets):
            model = f"{shape.layers}x{shape.width}"
            name, learning_rate = run_name(model, tokens, factor * base_learning_rate, seed, ladder)
            optim = dataclasses.replace(training.optim, learning_rate=learning_rate)
            settings = dataclasses.replace(training, tokens=tokens, optim=optim, seed=seed)
            runs[name] = TrainConfig(data=data, fresh=dataclasses.replace(shape, seed=seed), **vars(settings))
    return runs


def _nominal_size(shape: FreshModelConfig) -> int:
    return 12 * shape.layers * shape.width**2


def _learning_rate(ladder: LadderConfig, size: int) -> float:
    if ladder.learning_rate is None:
        return learning_rate_for_size(size)
    return float(ladder.learning_rate * (size / _REFERENCE_SIZE) ** -ladder.rate_exponent)


def token_budgets(ladder: LadderConfig, size: int, tokens_per_step: int) -> list[int]:
    """Return the numbers of tokens that a model of this size is trained for, ascending."""
    if not ladder.tokens_per_parameter and not ladder.compute_budgets:
        return sorted(ladder.token_budgets)
    budgets = [ratio * size for ratio in ladder.tokens_per_parameter]
    budgets += [compute / (6 * size) for compute in ladder.compute_budgets]
    require(
        min(budgets) >= tokens_per_step,
        f"{size:,} parameters would get {min(budgets):,.0f} tokens, less than one step of {tokens_per_step:,}. "
        "Raise the smallest budget, or leave that size out.",
    )
    return sorted(map(round, budgets))
