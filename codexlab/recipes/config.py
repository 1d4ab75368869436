"""A recipe: one section for each stage, holding that stage's own settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.factory.config import TraceConfig
from codexlab.eval.grading import EvaluateConfig
from codexlab.eval.pass_rate_filter import FilterConfig
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.settings import FreshModelConfig
from codexlab.problems.chains import ChainsConfig
from codexlab.recipes.rounds import LoopConfig
from codexlab.sandbox.config import Isolation
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse
from codexlab.settings.loading import load_config
from codexlab.tokenizer.training import VocabularyConfig
from codexlab.tokenizer.whitespace import ExtendConfig
from codexlab.train.config import TrainingSettings
from codexlab.train.rl.config import RLConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProblemSources:
    """Where the training problems come from. Every source that is set is used.

    Attributes:
        projects: Projects, as `problems trace` takes them.
        tracing: Which traced functions become problems.
        files: Files, as `problems import` takes them.
        chains: Synthetic chains. Set any of its keys to turn it on.
        limit: Give only this many problems to the filter.
    """

    projects: tuple[str, ...] = ()
    tracing: TraceConfig = TraceConfig()
    files: tuple[str, ...] = ()
    chains: ChainsConfig | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        require_at_least(self, 1, "limit")

    @property
    def may_hold_out(self) -> bool:
        """Whether some of the problems may land in a held-out split."""
        splits_projects = bool(self.projects and self.tracing.heldout_fraction)
        return splits_projects or bool(self.files)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterPlan(FilterConfig):
    """The pass-rate filter's settings, and the model that it samples.

    Attributes:
        model: A stronger model for the first round's filter: a folder, a name on the Hub, or its name on the server.
            By default the recipe's Codex.
    """

    model: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.model or not self.server, "server needs filter.model, the model's name there.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RLPlan(TrainingSettings, RLConfig):
    """How reinforcement learning trains, samples and rewards."""

    def __post_init__(self) -> None:
        TrainingSettings.__post_init__(self)
        RLConfig.__post_init__(self)

    @property
    def learns_from_tests(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationPlan(EvaluateConfig):
    """Which models are scored, on what.

    Attributes:
        problems: A benchmark, a file or a folder; :SUBSET may follow. The benchmarks are humaneval, humaneval+,
            humaneval-infill, mbpp, mbpp-function, mbpp-sanitized, mbpp+ and apps.
        chains: Score on synthetic chains instead. Set any of its keys to turn it on.
        also: More sets to score on, named as for problems. Two more names work here: heldout is the held-out split of
            the training problems, and chains are synthetic chains that are never trained on.
        limit: Take only this many problems of each set, from the start.
        models: The models to score: any of base, codex and codex-s. codex-s includes the model of every round, and
            that of rl.
    """

    problems: str = "humaneval"
    chains: ChainsConfig | None = None
    also: tuple[str, ...] = ()
    limit: int | None = None
    models: tuple[Literal["base", "codex", "codex-s"], ...] = ("base", "codex", "codex-s")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "limit")
        if self.chains is not None:
            require(self.chains.split == "test", "chains.split must be test: the other chains are trained on.")
            require(
                self.problems == "humaneval",
                "problems and chains are both set. Set the one that you do not want to null.",
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FunctionsPlan(EvaluateConfig):
    """How the functions of the held-out files become problems, and are scored.

    Attributes:
        temperature: 0 is greedy.
        limit: Make problems of at most this many functions.
        tracing: Which of them become problems.
    """

    n: int = 1
    temperature: float | tuple[float, ...] = 0.0
    k: tuple[int, ...] = (1,)
    limit: int = 200
    tracing: TraceConfig = TraceConfig(heldout_fraction=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "limit")
        require(not self.server, "server cannot be set here: a recipe scores the model that it trains.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every stage's settings.

    Attributes:
        description: Shown when the run starts, and in its report.
        model: The model to start from: a folder, or a name on the Hub.
        fresh: Start from random weights and a new vocabulary instead. Set any of its keys to turn it on.
        vocabulary: The new vocabulary of a fresh model.
        sources: The corpus's sources, as `corpus build` takes them, such as [src, data.parquet].
        corpus: What is dropped, redacted and held out. Its benchmarks screen problems.files too.
        tokenizer: The whitespace runs to add.
        codex: Training on the corpus.
        problems: Where the training problems come from.
        filter: The pass-rate filter.
        unfiltered: Skip the first round's filter, and train on every verified reference.
        rounds: Each round after the first samples the latest Codex-S, and trains it further on the problems solved so
            far, with its own solutions. Raising this later keeps the finished rounds.
        loop: What the rounds after the first sample, and train on.
        codex_s: Training on the problems' solutions.
        codex_d: Training on the problems' docstrings.
        rl: Reinforcement learning from the last Codex-S, on all the training problems. Set any of its keys to turn it
            on. Adding it later keeps the finished stages.
        evaluation: Which models are scored, on what.
        functions: In a run that ends with Codex, pass@1 on the held-out files' functions. null measures none, and then
            none of the repository's code is run.
        skip: Stages to leave out: tokenizer, codex, codex-s or codex-d. Without codex, no corpus is built and Codex-S
            starts from model. Without codex-s, the run ends with Codex, measured on the held-out files. Without
            tokenizer, no whitespace runs are added.
        processes: Processes that train and sample. By default one for each GPU, or one on a CPU.
        isolation: The isolation of every stage that runs code.
        workers: Programs that run at once, in every stage that runs code.
    """

    description: str = ignored_on_reuse("")
    model: str | None = None
    fresh: FreshModelConfig | None = None
    vocabulary: VocabularyConfig = VocabularyConfig()
    sources: tuple[str, ...] = ()
    corpus: CorpusConfig = CorpusConfig()
    tokenizer: ExtendConfig = ExtendConfig()
    codex: TrainingSettings = TrainingSettings()
    problems: ProblemSources = ProblemSources()
    filter: FilterPlan = FilterPlan()
    unfiltered: bool = False
    rounds: int = ignored_on_reuse(1)  # each round's folders guard themselves
    loop: LoopConfig = LoopConfig()
    codex_s: TrainingSettings = TrainingSettings()
    codex_d: TrainingSettings = TrainingSettings()
    rl: RLPlan | None = ignored_on_reuse(None)  # its folder guards itself
    evaluation: EvaluationPlan = EvaluationPlan()
    functions: FunctionsPlan | None = FunctionsPlan()
    skip: tuple[Literal["tokenizer", "codex", "codex-s", "codex-d"], ...] = ()
    processes: int | None = ignored_on_reuse(None)
    isolation: Isolation | None = None
    workers: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        require((self.model is None) != (self.fresh is None), "Set model or fresh, and the other to null.")
        require(
            isinstance(self.filter, FilterPlan),
            f"filter must be a FilterPlan, not a {type(self.filter).__name__}. Write filter=codexlab.FilterPlan(...), "
            "which takes the same keys as FilterConfig.",
        )
        self._check_stages()
        require(
            not self.evaluation.server,
            "A recipe scores the models that it trains, so its evaluation takes no server. Use `evaluate`.",
        )
        require(
            not (self.unfiltered and self.filter.model),
            "filter.model is for the first round's filter, which unfiltered skips. Pass --unfiltered false.",
        )
        require_at_least(self, 1, "rounds", "processes", "workers")
        require_at_most(self, 1000, "rounds")
        require_at_most(self, MOST_WORKERS, "processes", "workers")

    def _check_stages(self) -> None:
        """Check that the stages which run have their data, and that none is given to a stage which is skipped."""
        if "codex" in self.skip:
            require(self.model, "A fresh model knows nothing yet, so codex cannot be skipped.")
        else:
            require(
                self.sources, "This recipe needs a corpus. Pass --sources FOLDER, or a list such as '[a, b.parquet]'."
            )

        if self.ends_with_codex:
            require("codex" not in self.skip, "skip leaves nothing to train. Take codex or codex-s out of it.")
            require(self.corpus.heldout_fraction, "This recipe measures held-out files. Raise corpus.heldout_fraction.")
            require(
                self.problems == ProblemSources() and self.rounds == 1 and not self.rl,
                "This recipe skips codex-s, so it takes no problems, rounds or rl. Take codex-s out of skip.",
            )
        else:
            require(
                self.problems.projects or self.problems.files or self.problems.chains,
                "This recipe needs training problems. Pass --problems.projects FOLDER to trace a project's tests, "
                "or --problems.files FILE for problems in HumanEval's form.",
            )

    @property
    def ends_with_codex(self) -> bool:
        return "codex-s" in self.skip


def load_recipe(source: StrPath, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe from a YAML file or by its packaged name, with overrides such as {"filter.n": 20}."""
    return load_config(Recipe, source, "recipes", overrides)
