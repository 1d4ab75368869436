"""A training run's settings. defaults.py works out the ones that are left unset."""

import dataclasses
import os
from typing import Any, Literal, get_args

from codexlab.io.errors import require
from codexlab.models.settings import AttentionKernel, FreshModelConfig, LoraConfig, Precision
from codexlab.sandbox.config import Isolation
from codexlab.settings.checks import require_at_least, require_at_most, require_fraction, require_positive
from codexlab.settings.identity import ignored_on_reuse, input_path
from codexlab.train.objectives import OBJECTIVES, ObjectiveName
from codexlab.train.rl.config import RLConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimConfig:
    """Adam with decoupled weight decay, a linear warm-up and a decay.

    Attributes:
        optimizer: muon takes Muon for the matrices of the model's blocks, and AdamW for the rest.
        learning_rate: The peak learning rate, by default from the model's weights and the batch. For a fresh model
            it is the paper's for that size.
        beta1: Adam's first beta.
        beta2: Adam's second beta.
        epsilon: Adam's epsilon.
        weight_decay: Applied to matrices, not to biases or norms.
        warmup_steps: Steps of linear warm-up, by default a tenth of the run and at most the paper's 175.
        final_rate_fraction: The share of the peak learning rate that the decay ends at.
        max_grad_norm: Gradients are clipped to this norm.
        schedule: cosine is the paper's. wsd (warm-up, stable, decay) holds the peak and then decays linearly, so the
            run can be made longer.
        decay_fraction: Under wsd, the share of the steps that the decay takes.
    """

    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float | None = None
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: float = 0.1
    warmup_steps: int | None = None
    final_rate_fraction: float = 0.1
    max_grad_norm: float = 1.0
    schedule: Literal["cosine", "wsd"] = "cosine"
    decay_fraction: float = 0.2

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "epsilon", "max_grad_norm")
        require_at_least(self, 0, "weight_decay", "warmup_steps")
        require_fraction(self, "final_rate_fraction", "decay_fraction")
        require(self.optimizer in ("adamw", "muon"), f"optimizer must be adamw or muon, not {self.optimizer!r}.")
        require(self.schedule in ("cosine", "wsd"), f"schedule must be cosine or wsd, not {self.schedule!r}.")
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "beta1 and beta2 must be at least 0 and below 1.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The held-out loss, measured before the first step, along the way and after the last.

    Attributes:
        every_steps: Steps between measurements. By default a tenth of the run, or more if its length is left unset.
        max_sequences: The most held-out sequences to measure, spread evenly over the split.
        fraction: For problems and examples, the share of prompts held out.
        patience: A run that keeps its best model stops after this many measurements with no new best.
        keep: Which model to keep: the last, or the best by a measure. auto is heldout_loss, except that a Codex run
            from random weights, or with its learning rate set, keeps the last. So does rl.
    """

    every_steps: int | None = None
    max_sequences: int = 512
    fraction: float = 0.05
    patience: int = 3
    keep: Literal["auto", "last", "heldout_loss", "pass_at_k"] = "auto"

    def __post_init__(self) -> None:
        require_at_least(self, 1, "every_steps", "max_sequences", "patience")
        require_fraction(self, "fraction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PassAtKConfig:
    """pass@k while training, from samples that run in the sandbox.

    Attributes:
        problems: Measure pass@k on these while training: a benchmark, a file or a folder, such as DIR:heldout.
        limit: Take only this many problems, from the start.
        every_steps: Steps between measurements. By default, as often as the held-out loss.
        n: Samples for each problem.
        k: The k of each pass@k. The first is the one that can choose the best model.
        temperature: 0 is greedy.
        max_new_tokens: The most tokens in a sample. By default, as for `evaluate`.
        isolation: As for `grade`.
    """

    problems: str = input_path()
    limit: int | None = None
    every_steps: int | None = None
    n: int = 4
    k: tuple[int, ...] = (1,)
    temperature: float = 0.2
    max_new_tokens: int | None = None
    isolation: Isolation = ignored_on_reuse("auto")

    def __post_init__(self) -> None:
        require_at_least(self, 1, "limit", "every_steps", "n", "max_new_tokens")
        require_at_most(self, 10**6, "n", "max_new_tokens")
        require_at_least(self, 0, "temperature")
        require(self.k and 1 <= min(self.k) <= max(self.k) <= self.n, f"k must list numbers from 1 to n, {self.n}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """How to train, whatever the model and the data.

    Attributes:
        context_length: Tokens in a sequence, or the model's own limit if that is lower.
        batch_size: Sequences in a step over all devices, by default from the amount of data. For rl, problems.
        micro_batch_size: The most sequences that one device takes at once, by default as many as suit its memory. It
            changes memory and speed, not the result.
        tokens: Train on this many target tokens. The number of steps follows from this or epochs, and batch_size.
        epochs: Passes over the data, by default two for most fine-tunes. With tokens too, the smaller wins.
        optim: The optimiser and the schedule.
        validation: The held-out loss.
        pass_at_k: Also measure pass@k along the way; set its problems.
        lora: Train adapters instead of the whole model; set any of its keys.
        fim_rate: The share of a corpus's files that are rearranged to teach filling in the middle, such as 0.5.
        chat: Put problems and prompts to the model as a user's messages. Rows of messages always are.
        chat_template: A Jinja file, or plain, to use instead of the model's own chat template.
        chat_template_kwargs: Arguments for the chat template, such as '{enable_thinking: false}'. The saved template
            has them as its defaults.
        precision: The number format of the arithmetic and of frozen weights. auto is bf16 on a GPU that has it, else
            fp32.
        gradient_checkpointing: Save memory by computing activations twice. By default, if the run does not fit without.
        packing: Put examples end to end in rows, with no attention across them, instead of padding them. The loss is
            the same. By default, wherever that is faster.
        truncate: Cut the end off an example that is too long for the context, instead of dropping it.
        attention: One of transformers' attention kernels. auto is sdpa for most models.
        compile: Compile the model's blocks with torch.compile. By default, for a run of minutes or more on a GPU.
            On a CPU it needs a C++ compiler.
        checkpoint_minutes: Minutes between checkpoints. SIGTERM saves one too.
        keep_checkpoints: How many of the latest checkpoints stay on disk, also after the run. By default, two stay
            during the run, and afterwards only the one that a longer wsd run would resume from.
        device_tflops: A device's peak TFLOP/s, which flops_utilisation is a share of. By default it is measured with
            a matmul.
        device_gib: A device's memory, by default its own. With --dry_run, it stands for a GPU that is not there.
        test_splits: Also train on benchmarks' test problems, or keep the model that is best on them. Its card and its
            scores then say so.
        seed: Fixes the order of the data, and dropout.
        wandb_project: Also send the metrics to this Weights & Biases project.
        tensorboard: Also write the metrics for TensorBoard, to tensorboard/ in the run's folder.
    """

    context_length: int = 2048
    batch_size: int | None = None
    micro_batch_size: int | None = ignored_on_reuse(None)
    tokens: int | None = None
    epochs: float | None = None
    optim: OptimConfig = OptimConfig()
    validation: ValidationConfig = ValidationConfig()
    pass_at_k: PassAtKConfig | None = None
    lora: LoraConfig | None = None
    fim_rate: float = 0.0
    chat: bool = False
    chat_template: str | None = input_path(None)
    chat_template_kwargs: dict[str, Any] | None = None
    precision: Precision = "auto"
    gradient_checkpointing: bool | None = ignored_on_reuse(None)
    packing: bool | None = ignored_on_reuse(None)
    truncate: bool = False
    attention: AttentionKernel = ignored_on_reuse("auto")
    compile: bool | None = ignored_on_reuse(None)
    checkpoint_minutes: float = ignored_on_reuse(10.0)
    keep_checkpoints: int | None = ignored_on_reuse(None)
    device_tflops: float | None = ignored_on_reuse(None)
    device_gib: float | None = ignored_on_reuse(None)
    test_splits: bool = False
    seed: int = 0
    wandb_project: str | None = ignored_on_reuse(None)
    tensorboard: bool = ignored_on_reuse(False)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "context_length", "batch_size", "micro_batch_size", "tokens", "keep_checkpoints")
        require_at_least(self, 0, "checkpoint_minutes", "seed")
        require_positive(self, "epochs", "device_tflops", "device_gib")
        require_at_most(self, 10**7, "batch_size", "epochs")
        require_at_most(self, 10**18, "tokens")
        require_fraction(self, "fim_rate")
        kernels = get_args(AttentionKernel)
        require(self.attention in kernels, f"attention must be one of {', '.join(kernels)}, not {self.attention!r}.")
        if self.learns_from_tests:
            require(self.packing is None and self.attention == "auto", "rl has its own packing and attention.")
            require(not self.truncate, "rl cannot truncate: it leaves out a prompt that is too long.")
            require(self.validation.keep != "heldout_loss", "rl measures no held-out loss. Keep last or pass_at_k.")
            require(not self.fim_rate, "fim_rate applies to packed tokens, which rl does not read.")
            require(not self.compile, "rl cannot be compiled, since every micro-batch has its own shape.")
        else:
            require(self.pass_at_k or self.validation.keep != "pass_at_k", "validation.keep needs pass_at_k.problems.")

    @property
    def learns_from_tests(self) -> bool:
        """Whether these are the settings of reinforcement learning."""
        return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(TrainingSettings):
    """What to train, on what, and how.

    Attributes:
        objective: codex predicts every token of a corpus, codex-s a problem's solution, codex-d its docstring. rl
            learns from the tests' verdicts on the model's own samples.
        data: For codex, a folder from `corpus pack`; else examples or problems, as a file, a folder or hf:NAME. A list
            mixes several.
        weights: For a mix, each source's share of the sequences, such as 0.9,0.1. By default, in proportion to size.
        model: The model to start from: a model's, a run's or an adapter's folder, or a name on the Hub.
        fresh: Start from random weights instead; set any of its keys.
        chat: Put problems and prompts to the model as a user's messages. Rows of messages always are. By default, rl
            does so if the model was trained on chats.
        rl: How rl samples and rewards.
    """

    objective: ObjectiveName = "codex"
    data: str | tuple[str, ...] = input_path()
    weights: tuple[float, ...] = ()
    model: str | None = input_path(None)
    fresh: FreshModelConfig | None = None
    chat: bool | None = None  # type: ignore[assignment]
    rl: RLConfig | None = None

    def __post_init__(self) -> None:
        if self.learns_from_tests:
            object.__setattr__(self, "rl", self.rl or RLConfig())
        else:
            require(self.rl is None, f"rl's keys are for `train rl`, not {self.objective}.")
            object.__setattr__(self, "chat", bool(self.chat))
        super().__post_init__()
        require((self.model is None) != (self.fresh is None), "model or fresh must be set, and not both.")
        require(
            self.objective in OBJECTIVES,
            f"objective cannot be {self.objective!r}. Choose from: {', '.join(OBJECTIVES)}.",
        )
        objective = OBJECTIVES[self.objective]
        if not self.model:
            require(not objective.fine_tunes_codex, f"model must be set: {self.objective} starts from a Codex.")
            require(not self.lora, "lora adapts a trained model. Set model, or leave lora out.")
        if self.chat:
            require(objective.can_chat, f"chat is for codex-s and rl, not {self.objective}.")

        names = self.data_names
        require(names and len(set(names)) == len(names), "data must list at least one source, and none twice.")
        if self.weights:
            require(len(self.weights) == len(names), f"weights must list {len(names)} numbers, one for each source.")
            require(min(self.weights) > 0, "weights must all be above 0.")

    @property
    def learns_from_tests(self) -> bool:
        return self.objective == "rl"

    @property
    def data_names(self) -> list[str]:
        """`data` as a list, even if it is one source."""
        if isinstance(self.data, tuple | list):
            return [os.fspath(name) for name in self.data]
        return [os.fspath(self.data)]
