"""A recipe: one section for each stage, holding that stage's own settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.problems.config import TraceConfig
from codexlab.eval.grading import EvaluateConfig
from codexlab.eval.pass_rate_filter import FilterConfig
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.settings import FreshModelConfig
from codexlab.problems.chains import ChainsConfig
from codexlab.sandbox.config import Isolation
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse
from codexlab.settings.loading import load_config
from codexlab.tokenizer.training import VocabularyConfig
from codexlab.tokenizer.whitespace import ExtendConfig
from codexlab.train.config import TrainingSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProblemSources:
    """Where the training problems come from. All that are set are used.

    Attributes:
        projects: Projects, as `problems trace` takes them.
        tracing: Which traced functions become problems.
        files: Files, as `problems import` takes them.
        chains: Synthetic chains; set any of its keys.
        limit: Give only this many problems to the filter.
    """

    projects: tuple[str, ...] = ()
    tracing: TraceConfig = TraceConfig()
    files: tuple[str, ...] = ()
    chains: ChainsConfig | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        require_at_least(self, 1, "limit")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationPlan(EvaluateConfig):
    """Which models are scored, on what.

    Attributes:
        problems: A benchmark, a file or a folder; :SUBSET may follow. The benchmarks are humaneval, humaneval+,
            humaneval-infill, mbpp, mbpp-function, mbpp-sanitized, mbpp+ and apps.
        chains: Score on synthetic chains instead; set any of its keys.
        limit: Take only this many problems, from the start.
        models: Any of base, codex and codex-s.
    """

    problems: str = "humaneval"
    chains: ChainsConfig | None = None
    limit: int | None = None
    models: tuple[Literal["base", "codex", "codex-s"], ...] = ("base", "codex", "codex-s")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "limit")
        require(self.chains is None or self.chains.split == "test", "chains.split must be test: the rest are taught.")
        require(
            self.chains is None or self.problems == "humaneval",
            "problems and chains are both set. Set the one that you do not want to null.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every stage's settings.

    Attributes:
        description: Shown when the run starts, and in its report.
        model: The model to start from: a folder, or a name on the Hub.
        fresh: Start from random weights and a new vocabulary instead; set any of its keys.
        vocabulary: The new vocabulary of a fresh model.
        sources: The corpus's sources, as `corpus build` takes them, such as [src, data.parquet].
        corpus: What is dropped, redacted and held out. Its benchmarks screen problems.files too.
        tokenizer: The whitespace runs to add.
        codex: Training on the corpus.
        problems: Where the training problems come from.
        filter: The pass-rate filter.
        codex_s: Training on the problems' solutions.
        codex_d: Training on the problems' docstrings.
        evaluation: Which models are scored, on what.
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
    filter: FilterConfig = FilterConfig()
    codex_s: TrainingSettings = TrainingSettings()
    codex_d: TrainingSettings = TrainingSettings()
    evaluation: EvaluationPlan = EvaluationPlan()
    processes: int | None = ignored_on_reuse(None)
    isolation: Isolation | None = None
    workers: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        require((self.model is None) != (self.fresh is None), "Set model or fresh, and the other to null.")
        require(self.sources, "This recipe needs a corpus. Pass --sources FOLDER, or a list such as '[a, b.parquet]'.")
        require(
            self.problems.projects or self.problems.files or self.problems.chains,
            "This recipe needs training problems. Pass --problems.projects FOLDER to trace a project's tests, "
            "or --problems.files FILE for problems in HumanEval's form.",
        )
        require(
            not (self.filter.server or self.evaluation.server),
            "A recipe samples the models that it trains, so it takes no server. Use `evaluate` or `problems filter`.",
        )
        require_at_least(self, 1, "processes", "workers")
        require_at_most(self, MOST_WORKERS, "processes", "workers")


def load_recipe(source: StrPath, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe from a YAML file or by its packaged name, with overrides such as {"filter.n": 20}."""
    return load_config(Recipe, source, "recipes", overrides)
