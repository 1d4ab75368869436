"""Running the tasks that are not done yet."""

import contextlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from codexlab.distributed.devices import usable_cores
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.processes import RunAll, process_pool
from codexlab.distributed.executors.task import Task, forget_tasks
from codexlab.io.errors import require
from codexlab.io.progress import Progress


class Runner:
    """Keeps its workers for the length of a `with` block. A cluster's logs go under `folder`."""

    def __init__(self, config: ExecutorConfig, folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._cleanup = contextlib.ExitStack()
        self._run_all: RunAll | None = None
        self._used: set[Path] = set()

    def __enter__(self) -> Self:
        if self._config.executor != "local":
            for package in ("datatrove", *(["ray"] if self._config.executor == "ray" else [])):
                require(
                    importlib.util.find_spec(package),
                    f"--executor {self._config.executor} needs {package}. Install codexlab with its extra `cluster`.",
                )
            from codexlab.distributed.executors import cluster

            self._cleanup.enter_context(cluster.connected(self._config, self._folder))
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()
        if self._config.executor == "local":  # what the workers that were stopped have left; a cluster's may go on
            for work in self._used:
                forget_tasks(work, suffix=".partial")

    def run(self, label: str, tasks: Sequence[Task]) -> None:
        self._used.update(task.folder.parent for task in tasks)
        distinct = {task.folder: task for task in tasks}.values()
        waiting = [task for task in distinct if not task.is_done()]
        with Progress(label, len(distinct), "shards", len(distinct) - len(waiting)) as progress:
            if waiting and self._config.executor != "local":
                from codexlab.distributed.executors import cluster

                cluster.run(waiting, self._config, self._folder, progress)
            elif min(len(waiting), self._config.workers or usable_cores()) > 1:
                self._in_processes(waiting, progress)
            else:
                for task in waiting:
                    task.run()
                    progress.advance()

    def _in_processes(self, tasks: list[Task], progress: Progress) -> None:
        if self._run_all is None:
            workers = min(len(tasks), self._config.workers or usable_cores())
            self._run_all = self._cleanup.enter_context(process_pool(workers))
        for _ in self._run_all(task.run for task in tasks):
            progress.advance()
