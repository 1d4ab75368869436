"""Where shards run. None of it changes their output."""

import dataclasses
import re
from typing import Literal

from codexlab.io.errors import require
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse

Executor = Literal["local", "ray", "slurm"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlurmConfig:
    """What each job asks Slurm for.

    Attributes:
        partition: The partition to submit to. By default, the cluster's own default.
        account: The account to charge. By default, the user's own.
        qos: The quality of service. By default, the cluster's own default.
        minutes: The time limit of one job.
    """

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    minutes: int = 120

    def __post_init__(self) -> None:
        require_at_least(self, 1, "minutes")
        for name in ("partition", "account", "qos"):
            value = getattr(self, name)
            require(value is None or re.fullmatch(r"[\w.,@+-]+", value), f"{name} must be a name, not {value!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExecutorConfig:
    """Where shards run.

    Attributes:
        executor: Where shards run: here, or on a cluster. ray and slurm need the extra `cluster`, and the same
            files and environment on every node.
        workers: Processes that work at once: by default one for each core here, and no limit on a cluster.
        worker_memory_gb: Memory to reserve for each shard on a cluster, in GiB.
        slurm: What each job asks Slurm for.
    """

    executor: Executor = ignored_on_reuse("local")
    workers: int | None = ignored_on_reuse(None)
    worker_memory_gb: int = ignored_on_reuse(2)
    slurm: SlurmConfig = ignored_on_reuse(SlurmConfig())

    def __post_init__(self) -> None:
        require_at_least(self, 1, "workers", "worker_memory_gb")
        require_at_most(self, MOST_WORKERS, "workers")
