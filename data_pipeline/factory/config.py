"""The settings of `problems mine` and `problems trace`."""

import dataclasses

from codexlab.data_pipeline.datasets.assembly import DatasetConfig
from codexlab.io.errors import require
from codexlab.sandbox.config import Limits
from codexlab.settings.checks import require_at_least, require_fraction
from codexlab.settings.identity import ignored_on_reuse

_MOST_TESTS = 15


@dataclasses.dataclass(frozen=True, kw_only=True)
class MineConfig(DatasetConfig):
    """Which functions become problems.

    Attributes:
        functions: Take only the functions whose dotted names end with one of these, such as [pricing.total, Cart.add].
        min_tests: A function with fewer tests is dropped.
        max_tests: The most tests to keep. By default 15, or min_tests if that is more.
        min_coverage: The least share of a solution's statements and branches that its tests must run; even at 0, a
            function is dropped if no inputs are found for three quarters of them.
        min_mutation_score: The least share of held-out mutants that its tests must kill, even if those are too few
            to give a score.
        weak_tests: Also keep problems whose tests pass a solution that leaves out a step or a promised exception.
        max_added_examples: The most examples to add to a docstring that leaves a format or an edge case open.
        max_prompt_characters: The longest prompt: the imports and helpers, the signature and the docstring.
        max_solution_characters: The longest body.
        numpy: Keep problems that need NumPy.
        trivial: Also keep getters, setters, single forwarding calls, and every function of a repeated template.
        standalone: Keep only problems that run alone, on the standard library and NumPy.
        describe_by_examples: Give a function that has no docstring one made of three example calls.
        describe_with: A chat model or a Codex-D, which writes a docstring for each function that has none. A docstring
            is kept only if a solution that is written from it passes the function's tests.
        solve_with: The model that writes those solutions. By default the same model, which suits no Codex-D.
        chat: Ask those models through their chat templates. By default, as each was trained.
        server: The URL of an OpenAI-compatible server that serves those models.
        tokenizer: The tokenizer of a served describe_with, if it cannot be loaded by the model's name.
    """

    functions: tuple[str, ...] = ()
    min_tests: int = 3
    max_tests: int | None = None
    min_coverage: float = 0.0
    min_mutation_score: float = 0.0
    weak_tests: bool = False
    max_added_examples: int = 3
    max_prompt_characters: int = 4000
    max_solution_characters: int = 2000
    numpy: bool = True
    trivial: bool = False
    standalone: bool = False
    describe_by_examples: bool = False
    describe_with: str | None = None
    solve_with: str | None = None
    chat: bool | None = None
    # What these two turn out to name is part of the model's fingerprint.
    server: str | None = ignored_on_reuse(None)
    tokenizer: str | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 2, "min_tests")
        require_at_least(self, self.min_tests, "max_tests")
        require_at_least(self, 1, "max_prompt_characters", "max_solution_characters")
        require_at_least(self, 0, "max_added_examples")
        require_fraction(self, "min_coverage", "min_mutation_score")
        for name in ("solve_with", "chat", "server"):
            require(
                self.describe_with or not getattr(self, name), f"{name} is for describe_with. Name the model there."
            )

    @property
    def most_tests(self) -> int:
        return self.max_tests or max(_MOST_TESTS, self.min_tests)

    def takes_function(self, dotted_name: str) -> bool:
        return not self.functions or any(f".{dotted_name}".endswith(f".{ending}") for ending in self.functions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TraceConfig(MineConfig):
    """How projects' tests are run, and which functions become problems.

    Attributes:
        mine: Also make problems from the project's functions that its tests never call.
        libraries: Also make problems from the functions of other libraries that the project calls.
        versions_from: An earlier output folder, or its projects.jsonl. Each project gets the dependencies listed there.
        limits: What a project's build, and each of its test commands, may use. What was recorded until then is kept.
    """

    mine: bool = True
    libraries: bool = False
    versions_from: str | None = ignored_on_reuse(None)  # what it lists is an input
    limits: Limits = Limits(
        cpu_seconds=120, wall_seconds=300, memory_mb=4096, processes=256, disk_mb=1024, output_mb=256
    )
