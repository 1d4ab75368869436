"""How programs are contained, and what they may use."""

import dataclasses
from typing import Literal

from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most, require_positive
from codexlab.settings.identity import ignored_on_reuse

Isolation = Literal["auto", "bubblewrap", "landlock", "gvisor", "none"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """What one program may use, with all its child processes.

    Attributes:
        cpu_seconds: CPU time. It decides time-outs, so that verdicts do not depend on load. A function whose
            reference is slow gets four times the reference's time instead.
        wall_seconds: Elapsed time, for programs that sleep or block. null means ten times cpu_seconds.
        memory_mb: Memory, in MiB.
        processes: Processes and threads at one time.
        disk_mb: Space in the temporary folder, in MiB.
        output_mb: Standard output, where it is kept, in MiB.
    """

    cpu_seconds: float = 3.0
    wall_seconds: float | None = None
    memory_mb: int = 2048
    processes: int = 64
    disk_mb: int = 64
    output_mb: int = 16

    def __post_init__(self) -> None:
        require_positive(self, "cpu_seconds", "wall_seconds", "processes", "disk_mb", "output_mb")
        require_at_least(self, 64, "memory_mb")
        require_at_most(self, 10**6, "cpu_seconds", "wall_seconds")
        require_at_most(self, 10**9, "memory_mb", "processes", "disk_mb", "output_mb")

    @property
    def wall_limit(self) -> float:
        return self.wall_seconds or 10 * self.cpu_seconds


@dataclasses.dataclass(frozen=True, kw_only=True)
class SandboxConfig:
    """How programs are isolated, and how many run at once.

    Attributes:
        isolation: auto takes the first of bubblewrap and landlock that passes a self-test. none runs programs with no
            isolation at all.
        workers: Programs that run at once. By default, one for each core.
    """

    isolation: Isolation = "auto"
    workers: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "workers")
        require_at_most(self, MOST_WORKERS, "workers")
