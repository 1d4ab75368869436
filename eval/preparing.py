"""Building the environments that problems run in, so that one which cannot be built stops a stage at its start."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from codexlab.distributed.devices import usable_cores
from codexlab.environments.cache import prepare
from codexlab.io.progress import Progress
from codexlab.problems.archives import archives_of
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import SandboxConfig

_MOST_BUILDS_AT_ONCE = 4  # each downloads and unpacks packages


def prepare_environments(problems: Iterable[Problem], config: SandboxConfig) -> None:
    """Build each of the problems' environments that the cache lacks."""
    archives = archives_of(problems)
    if not archives:
        return
    builds_at_once = min(config.workers or usable_cores(), _MOST_BUILDS_AT_ONCE)
    with (
        Progress("building environments", len(archives), "projects") as progress,
        ThreadPoolExecutor(builds_at_once) as threads,
    ):
        for _ in threads.map(lambda name: prepare(name, archives[name], config), archives):
            progress.advance()
