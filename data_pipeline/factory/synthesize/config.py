"""The settings of `problems synthesize`."""

import dataclasses
from typing import Any

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.records import UNKNOWN
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.io.errors import require
from codexlab.models.settings import SamplingPrecision
from codexlab.sampling.config import SamplingConfig
from codexlab.sandbox.config import SandboxConfig
from codexlab.screening.benchmarks import DecontaminationConfig
from codexlab.settings.checks import require_at_least, require_at_most, require_fraction
from codexlab.settings.identity import ignored_on_reuse, input_path

_MOST_EXERCISES = 100_000  # each is run on the tests of all the earlier ones


@dataclasses.dataclass(frozen=True, kw_only=True)
class SynthesizeConfig(SandboxConfig, ExecutorConfig, DecontaminationConfig):
    """What the model is asked for, and which of its exercises are kept.

    Attributes:
        count: How many exercises to keep.
        topics: A text file with one topic on each line. By default, the packaged list.
        corpus: A folder from `corpus build`. Snippets of its code then take the place of topics.
        distinct_from: Earlier sets of problems, such as builtin:exercises, which no new exercise may repeat.
        solutions: How many solutions are sampled for each exercise.
        agreeing: How many of them must give the same answers: more than half, and by default all.
        weak_tests: Also keep exercises whose tests pass a solution that leaves out a step.
        trivial: Also keep exercises whose solution is one call.
        heldout_fraction: The share of exercises that is marked heldout and never trained on.
        license: The licence to record, which is up to the model's terms.
        seed: It fixes the choice of topics and all the samples.
        precision: As for `sample`.
        memory_gb: As for `sample`.
        chat_template_kwargs: Arguments for the chat template, such as '{enable_thinking: false}'.
        server: The URL of an OpenAI-compatible server that serves the model. OPENAI_API_KEY is its key.
        tokenizer: The served model's tokenizer, if it cannot be loaded by the model's name.
        concurrency: Requests to the server at one time, as for `sample`.
    """

    count: int = 100
    topics: str | None = input_path(None)
    corpus: str | None = input_path(None)
    distinct_from: tuple[str, ...] = ignored_on_reuse(())  # what they hold is an input
    solutions: int = 4
    agreeing: int | None = None
    weak_tests: bool = False
    trivial: bool = False
    heldout_fraction: float = 0.1
    license: str = UNKNOWN
    seed: int = 0
    precision: SamplingPrecision = "auto"
    memory_gb: float | None = ignored_on_reuse(None)
    chat_template_kwargs: dict[str, Any] | None = None
    # What these two turn out to name is part of the model's fingerprint.
    server: str | None = ignored_on_reuse(None)
    tokenizer: str | None = ignored_on_reuse(None)
    concurrency: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        for part in (SandboxConfig, ExecutorConfig, DecontaminationConfig):
            part.__post_init__(self)
        require_at_least(self, 1, "count")
        require_at_most(self, _MOST_EXERCISES, "count")
        require_at_least(self, 2, "solutions", "agreeing")
        require_fraction(self, "heldout_fraction")
        require(
            self.solutions / 2 < self.majority <= self.solutions,
            f"agreeing must be more than half of the {self.solutions} solutions, and at most all, not {self.agreeing}.",
        )
        require(not (self.topics and self.corpus), "Give topics or a corpus, not both.")
        self.sampling()  # which checks its own settings

    @property
    def majority(self) -> int:
        return self.agreeing or self.solutions

    def sampling(self) -> SamplingConfig:
        return SamplingConfig(
            n=1,
            chat=True,
            chat_template_kwargs=self.chat_template_kwargs,
            seed=self.seed,
            precision=self.precision,
            memory_gb=self.memory_gb,
            server=self.server,
            tokenizer=self.tokenizer,
            concurrency=self.concurrency,
        )

    def mining(self) -> MineConfig:
        """Return the settings of the steps that exercises share with mined functions."""
        return MineConfig(isolation=self.isolation, weak_tests=self.weak_tests, trivial=self.trivial, numpy=False)
