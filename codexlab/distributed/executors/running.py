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
    """Runs tasks where `config` says. It keeps its workers for a `with` block. A cluster's logs go under `folder`."""

    def __init__(self, config: ExecutorConfig, folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._cleanup = contextlib.ExitStack()
        self._run_all: RunAll | None = None
        self._work_folders: set[Path] = set()

    def __enter__(self) -> Self:
        if self._config.executor != "local":
            self._require_installed("datatrove")
            if self._config.executor == "ray":
                self._require_installed("ray")
            from codexlab.distributed.executors import cluster

            self._cleanup.enter_context(cluster.connect(self._config, self._folder))
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()
        # Delete what the stopped workers left half done. A cluster's jobs may still be running.
        if self._config.executor == "local":
            for work in self._work_folders:
                forget_tasks(work, suffix=".partial")

    def run(self, label: str, tasks: Sequence[Task], in_this_process: bool = False) -> None:
        """Run the tasks that are not done. Tasks that fill the same folder run once.

        With `in_this_process` they take turns, unless there is a cluster. That suits tasks that share a loaded model.
        """
        self._work_folders.update(task.folder.parent for task in tasks)
        distinct = {task.folder: task for task in tasks}.values()
        waiting = [task for task in distinct if not task.is_done()]
        workers = min(len(waiting), self._config.workers or usable_cores())
        with Progress(label, len(distinct), "shards", done=len(distinct) - len(waiting)) as progress:
            if waiting and self._config.executor != "local":
                from codexlab.distributed.executors import cluster

                cluster.run(waiting, self._config, self._folder, progress)
            elif workers > 1 and not in_this_process:
                self._run_in_processes(waiting, workers, progress)
            else:
                for task in waiting:
                    task.run()
                    progress.advance()

    def _run_in_processes(self, tasks: list[Task], workers: int, progress: Progress) -> None:
        if self._run_all is None:
            self._run_all = self._cleanup.enter_context(process_pool(workers))
        for _ in self._run_all(task.run for task in tasks):
            progress.advance()

    def _require_installed(self, package: str) -> None:
        require(
            importlib.util.find_spec(package),
            f"--executor {self._config.executor} needs {package}. Install codexlab with its extra `cluster`.",
        )
