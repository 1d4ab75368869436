"""The settings of `problems trace`."""

import dataclasses

from codexlab.data_pipeline.corpus.licenses import check_identifiers
from codexlab.data_pipeline.problems.assembly import DatasetConfig
from codexlab.sandbox.config import Limits
from codexlab.settings.checks import require_at_least


@dataclasses.dataclass(frozen=True, kw_only=True)
class TraceConfig(DatasetConfig):
    """Which functions become problems.

    Attributes:
        min_tests: A function with fewer distinct recorded calls is dropped.
        max_tests: The most calls to keep as tests.
        max_prompt_characters: The longest header, signature and docstring.
        max_solution_characters: The longest body.
        describe_by_examples: Give a function with no docstring one of recorded calls, which are then not its tests.
        licenses: Keep only functions under these SPDX identifiers, such as [MIT, BSD-3-Clause]. By default, all.
        limits: What a project's build, and each of its test commands, may use. What was recorded until then is kept.
    """

    min_tests: int = 3
    max_tests: int = 10
    max_prompt_characters: int = 4000
    max_solution_characters: int = 2000
    describe_by_examples: bool = False
    licenses: tuple[str, ...] = ()
    limits: Limits = Limits(
        cpu_seconds=120, wall_seconds=300, memory_mb=4096, processes=256, disk_mb=1024, output_mb=256
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 2, "min_tests")
        require_at_least(self, self.min_tests, "max_tests")
        require_at_least(self, 1, "max_prompt_characters", "max_solution_characters")
        check_identifiers(self.licenses)
