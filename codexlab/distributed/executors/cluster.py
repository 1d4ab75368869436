"""Running tasks on datatrove's Ray and Slurm executors."""

import contextlib
import functools
import math
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from datatrove.executor import RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.executor.base import PipelineExecutor
from datatrove.utils.logging import logger

from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.task import Task
from codexlab.distributed.executors.task_files import PickledTask, pickle_task, run_task_file
from codexlab.io.batching import batches_by_size
from codexlab.io.errors import require
from codexlab.io.files import remove
from codexlab.io.progress import Progress

_MAX_ARRAY_SIZE = 1000  # Slurm's default limit
_ENVIRONMENT_BYTES_PER_JOB = 2**19  # Linux starts no program whose environment has over about 2 MB
_SECONDS_BETWEEN_POLLS = 5
_SECONDS_FOR_FILES_TO_SHOW = 60  # how long NFS may cache a folder's listing


class _RayExecutor(RayPipelineExecutor):  # type: ignore[misc]
    """Gives each rank its own environment variables.

    They travel in this object, through Ray's memory, and not as a `runtime_env`, which Ray describes in its logs.
    """

    def __init__(self, variables_by_rank: list[dict[str, str]], **options: Any) -> None:
        super().__init__(**options)
        self._variables_by_rank = variables_by_rank

    def save_executor_as_json(self) -> None:
        """Do nothing, since this would write the variables to the shared disk."""

    def _run_for_rank(self, rank: int, local_rank: int = 0, node_rank: int = -1) -> Any:
        os.environ.update(self._variables_by_rank[rank])
        # The Ray executor's own version logs through one fixed folder in /tmp, which a node's first user then owns.
        return PipelineExecutor._run_for_rank(self, rank, local_rank, node_rank)


class _SlurmExecutor(SlurmPipelineExecutor):  # type: ignore[misc]
    def get_sbatch_args(self, max_array: int = 1) -> dict[str, Any]:
        return {name: value for name, value in super().get_sbatch_args(max_array).items() if value is not None}

    def launch_merge_stats(self) -> None:
        """Do nothing. Tasks keep their own counts, so that job would only lengthen the queue."""


@contextlib.contextmanager
def connect(config: ExecutorConfig, folder: Path) -> Iterator[None]:
    """Check that the cluster can take jobs, and stay connected to it for the length of the block."""
    with contextlib.ExitStack() as cleanup:
        logger.disable("datatrove")
        cleanup.callback(logger.enable, "datatrove")
        if config.executor == "slurm":
            _check_slurm(folder)
        else:
            _connect_to_ray(config, cleanup)
        yield


def _check_slurm(folder: Path) -> None:
    require(shutil.which("sbatch"), "--executor slurm needs sbatch. Run this on a node that can submit jobs.")
    require(
        re.fullmatch(r"[\w/.,:@+=-]+", str(folder)),  # datatrove writes it into a shell script as it is
        f"With --executor slurm, the path of --out ({folder.parent}) can hold no spaces or shell characters.",
    )


def _connect_to_ray(config: ExecutorConfig, cleanup: contextlib.ExitStack) -> None:
    import ray

    if not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(include_dashboard=False, log_to_driver=False, logging_level="warning")
        cleanup.callback(ray.shutdown)
    require(
        any(node["Resources"].get("memory", 0) >= config.worker_memory_gb * 2**30 for node in ray.nodes()),
        f"No Ray node has {config.worker_memory_gb} GiB for a task. Lower --worker_memory_gb.",
    )


def run(tasks: Sequence[Task], config: ExecutorConfig, folder: Path, progress: Progress) -> None:
    """Run the tasks as one job or, if their secrets are too many for one environment, as several jobs in turn."""
    pickled_tasks = (pickle_task(task, number) for number, task in enumerate(tasks))
    with _track_progress(tasks, progress):
        for batch in batches_by_size(pickled_tasks, PickledTask.environment_bytes, _ENVIRONMENT_BYTES_PER_JOB):
            _run_job(batch, config, folder)


def _run_job(batch: list[PickledTask], config: ExecutorConfig, folder: Path) -> None:
    # A new folder each time: datatrove would skip every rank that an earlier, different job completed there.
    folder.mkdir(parents=True, exist_ok=True)
    job = Path(tempfile.mkdtemp(prefix="job-", dir=folder))
    job.chmod(folder.stat().st_mode)
    for rank, pickled in enumerate(batch):
        (job / f"{rank}.task").write_bytes(pickled.data)

    options = {
        "pipeline": [functools.partial(_run_rank, str(job))],
        "tasks": len(batch),
        "workers": config.workers or -1,
        "mem_per_cpu_gb": config.worker_memory_gb,
        "logging_dir": str(job),
    }
    variables_by_rank = [pickled.variables for pickled in batch]
    if config.executor == "ray":
        _RayExecutor(variables_by_rank, **options).run()
    else:
        _run_on_slurm(variables_by_rank, config, options)

    finished = _count_finished([pickled.task for pickled in batch], job)
    require(
        finished == len(batch),
        f"{len(batch) - finished} of {len(batch)} shards did not finish; see {job}. The same command tries them again.",
    )
    remove(job)


def _run_on_slurm(variables_by_rank: list[dict[str, str]], config: ExecutorConfig, options: dict[str, Any]) -> None:
    """Submit a job array and wait for it."""
    executor = _SlurmExecutor(
        **options,
        job_name="codexlab",
        time=str(config.slurm.minutes),
        partition=config.slurm.partition,
        qos=config.slurm.qos,
        tasks_per_job=math.ceil(len(variables_by_rank) / _MAX_ARRAY_SIZE),
        env_command=f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"',
        sbatch_args={"wait": "", "account": config.slurm.account},
    )
    variables: dict[str, str] = {}
    for rank_variables in variables_by_rank:
        variables.update(rank_variables)
    os.environ.update(variables)  # datatrove submits with --export=ALL
    try:
        with contextlib.suppress(subprocess.CalledProcessError):  # sbatch and the caller's check both say why
            executor.launch_job()
    finally:
        for name in variables:
            del os.environ[name]


def _run_rank(job: str, documents: None, rank: int, world_size: int) -> None:
    """Run one task in a worker. datatrove calls this as the only step of its pipeline."""
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    run_task_file(Path(job, f"{rank}.task"))


def _count_finished(tasks: Sequence[Task], job: Path) -> int:
    """Count the tasks that are done, after waiting for the folders of all completed ranks to show on this node."""

    def count_done() -> int:
        return sum(1 for task in tasks if task.is_done())

    for _ in range(_SECONDS_FOR_FILES_TO_SHOW):
        if count_done() >= len(list(job.glob("completions/*"))):
            break
        time.sleep(1)
    return count_done()


@contextlib.contextmanager
def _track_progress(tasks: Sequence[Task], progress: Progress) -> Iterator[None]:
    """Advance `progress` from a thread, as the tasks' folders appear."""
    ended = threading.Event()

    def poll() -> None:
        waiting = tasks
        while not ended.wait(_SECONDS_BETWEEN_POLLS):
            before = len(waiting)
            waiting = [task for task in waiting if not task.is_done()]
            progress.advance(before - len(waiting))

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
