"""A training run's settings. The optimiser and the schedule default to the paper's."""

import dataclasses

from codexlab.io.errors import require
from codexlab.models.settings import FreshModelConfig, Precision
from codexlab.settings.checks import require_at_least, require_at_most, require_fraction, require_positive
from codexlab.settings.identity import ignored_on_reuse, input_path
from codexlab.train.objectives import OBJECTIVES, ObjectiveName


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimConfig:
    """Adam with decoupled weight decay, a linear warm-up and a cosine decay.

    Attributes:
        learning_rate: The peak rate. By default the paper's for a model of this size, and for Codex-S and Codex-D a
            tenth of the rate that their Codex was trained with.
        beta1: Adam's first beta.
        beta2: Adam's second beta.
        epsilon: Adam's epsilon.
        weight_decay: Applied to matrices, not to biases or norms.
        warmup_steps: Steps of linear warm-up.
        final_rate_fraction: The share of the peak rate that the cosine ends at.
        max_grad_norm: Gradients are clipped to this norm.
    """

    learning_rate: float | None = None
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: float = 0.1
    warmup_steps: int = 175
    final_rate_fraction: float = 0.1
    max_grad_norm: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "epsilon", "max_grad_norm")
        require_at_least(self, 0, "weight_decay", "warmup_steps")
        require_fraction(self, "final_rate_fraction")
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "beta1 and beta2 must be at least 0 and below 1.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The held-out loss, measured before the first step, along the way and after the last.

    Attributes:
        every_steps: Steps between measurements. By default a tenth of the run.
        max_sequences: The most held-out sequences to measure, spread evenly over the split.
        fraction: For Codex-S and Codex-D, the share of problems held out.
        patience: Codex-S and Codex-D stop after this many measurements with no new best, and keep the best model.
    """

    every_steps: int | None = None
    max_sequences: int = 512
    fraction: float = 0.05
    patience: int = 3

    def __post_init__(self) -> None:
        require_at_least(self, 1, "every_steps", "max_sequences", "patience")
        require_fraction(self, "fraction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """How to train, whatever the model and the data.

    Attributes:
        context_length: Tokens in a sequence, or the model's own limit if that is lower.
        batch_size: Sequences in a step, over all devices.
        micro_batch_size: The most sequences that one device takes at once. It changes memory and speed, not the result.
        tokens: Train on this many target tokens.
        epochs: Train for this many passes over the data. With tokens too, the smaller wins; with neither, one pass.
        optim: The optimiser and the schedule.
        validation: The held-out loss.
        precision: Of the arithmetic; weights stay in fp32. auto is bf16 on a GPU that has it, else fp32.
        gradient_checkpointing: Save memory by computing activations twice.
        compile: Compile the model's blocks with torch.compile. On a CPU that needs a C++ compiler.
        checkpoint_minutes: Minutes between checkpoints. SIGTERM saves one too.
        keep_checkpoints: How many of the latest checkpoints stay on disk.
        device_tflops: The peak that flops_utilisation is a share of. By default a device's measured matmul rate.
        seed: Fixes the order of the data, and dropout.
        wandb_project: Also send the metrics to this Weights & Biases project.
    """

    context_length: int = 2048
    batch_size: int = 32
    micro_batch_size: int = ignored_on_reuse(4)
    tokens: int | None = None
    epochs: float | None = None
    optim: OptimConfig = OptimConfig()
    validation: ValidationConfig = ValidationConfig()
    precision: Precision = "auto"
    gradient_checkpointing: bool = ignored_on_reuse(False)
    compile: bool = ignored_on_reuse(False)
    checkpoint_minutes: float = ignored_on_reuse(10.0)
    keep_checkpoints: int = ignored_on_reuse(2)
    device_tflops: float | None = ignored_on_reuse(None)
    seed: int = 0
    wandb_project: str | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "context_length", "batch_size", "micro_batch_size", "tokens", "keep_checkpoints")
        require_at_least(self, 0, "checkpoint_minutes", "seed")
        require_positive(self, "epochs", "device_tflops")
        require_at_most(self, 10**7, "batch_size", "epochs")
        require_at_most(self, 10**18, "tokens")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(TrainingSettings):
    """What to train, on what, and how.

    Attributes:
        objective: codex predicts every token of a corpus, codex-s a problem's solution, codex-d its docstring.
        data: For codex, a folder from `corpus pack`; otherwise a file of problems or a stage's folder.
        model: The model to start from: a folder, a training run's folder, or a name on the Hub.
        fresh: Start from random weights instead; set any of its keys.
    """

    objective: ObjectiveName = "codex"
    data: str = input_path()
    model: str | None = input_path(None)
    fresh: FreshModelConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require((self.model is None) != (self.fresh is None), "model or fresh must be set, and not both.")
        require(
            self.objective in OBJECTIVES,
            f"objective cannot be {self.objective!r}. Choose from: {', '.join(OBJECTIVES)}.",
        )
        is_supervised = OBJECTIVES[self.objective].is_supervised
        require(self.model or not is_supervised, f"model must be set: {self.objective} starts from a Codex.")
