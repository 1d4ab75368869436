"""Tasks on datatrove's Ray and Slurm executors."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import secrets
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
from codexlab.io.errors import require
from codexlab.io.files import remove
from codexlab.io.progress import Progress

_KEY_VARIABLE = "CODEXLAB_JOB_KEY"
_LARGEST_ARRAY = 1000  # Slurm's default limit
_SECONDS_BETWEEN_LOOKS = 5
_SECONDS_FOR_FILES_TO_SHOW = 60  # how long NFS may cache a folder's listing


class _Ray(RayPipelineExecutor):  # type: ignore[misc]
    def save_executor_as_json(self) -> None:
        """It would write the job's key to disk."""

    # Its own version logs through one fixed folder in /tmp, which the first user of a node then owns.
    _run_for_rank = PipelineExecutor._run_for_rank


class _Slurm(SlurmPipelineExecutor):  # type: ignore[misc]
    def get_sbatch_args(self, max_array: int = 1) -> dict[str, Any]:
        return {name: value for name, value in super().get_sbatch_args(max_array).items() if value is not None}

    def launch_merge_stats(self) -> None:
        """Tasks keep their own counts, so that job would only lengthen the queue."""


@contextlib.contextmanager
def connected(config: ExecutorConfig, folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        logger.disable("datatrove")
        cleanup.callback(logger.enable, "datatrove")
        if config.executor == "slurm":
            require(shutil.which("sbatch"), "--executor slurm needs sbatch. Run this on a node that can submit jobs.")
            require(
                re.fullmatch(r"[\w/.,:@+=-]+", str(folder)),  # datatrove writes it into a shell script as it is
                f"With --executor slurm, the path of --out ({folder.parent}) can hold no spaces or shell characters.",
            )
        else:
            import ray

            if not ray.is_initialized():
                os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
                ray.init(include_dashboard=False, log_to_driver=False, logging_level="warning")
                cleanup.callback(ray.shutdown)
            require(
                any(node["Resources"].get("memory", 0) >= config.worker_memory_gb * 2**30 for node in ray.nodes()),
                f"No Ray node has {config.worker_memory_gb} GiB for a task. Lower --worker_memory_gb.",
            )
        yield


def run(tasks: Sequence[Task], config: ExecutorConfig, folder: Path, progress: Progress) -> None:
    # A new folder each time: datatrove would skip every rank that an earlier, different job completed there.
    folder.mkdir(parents=True, exist_ok=True)
    job = Path(tempfile.mkdtemp(prefix="job-", dir=folder))
    job.chmod(folder.stat().st_mode)
    # A task may hold a URL's password. The key reaches the workers in memory or in their environment, never in a file.
    key = secrets.token_hex(32)
    for rank, task in enumerate(tasks):
        (job / f"{rank}.task").write_bytes(_cipher(pickle.dumps(task), key, rank))
    shared = {
        "pipeline": [functools.partial(_run_rank, str(job), key if config.executor == "ray" else None)],
        "tasks": len(tasks),
        "workers": config.workers or -1,
        "mem_per_cpu_gb": config.worker_memory_gb,
        "logging_dir": str(job),
    }
    with _watching(tasks, progress):
        if config.executor == "ray":
            _Ray(**shared).run()
        else:
            os.environ[_KEY_VARIABLE] = key  # datatrove submits with --export=ALL
            try:
                with contextlib.suppress(subprocess.CalledProcessError):  # sbatch and the check below both say why
                    _slurm(len(tasks), config, shared).launch_job()
            finally:
                del os.environ[_KEY_VARIABLE]
    for _ in range(_SECONDS_FOR_FILES_TO_SHOW):
        if sum(task.is_done() for task in tasks) >= len(list(job.glob("completions/*"))):
            break
        time.sleep(1)
    failed = sum(not task.is_done() for task in tasks)
    require(
        not failed, f"{failed} of {len(tasks)} shards did not finish; see {job}. The same command tries them again."
    )
    remove(job)


def _slurm(count: int, config: ExecutorConfig, shared: dict[str, Any]) -> Any:
    return _Slurm(
        **shared,
        job_name="codexlab",
        time=str(config.slurm.minutes),
        partition=config.slurm.partition,
        qos=config.slurm.qos,
        tasks_per_job=-(-count // _LARGEST_ARRAY),
        env_command=f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"',
        sbatch_args={"wait": "", "account": config.slurm.account},
    )


def _run_rank(job: str, key: str | None, documents: None, rank: int, world_size: int) -> None:
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    stored = Path(job, f"{rank}.task").read_bytes()
    task = pickle.loads(_cipher(stored, key or os.environ[_KEY_VARIABLE], rank))
    task.run()


def _cipher(data: bytes, key: str, rank: int) -> bytes:
    """Encrypts and decrypts, with SHAKE-256 as the key stream. A job has its own key, and a rank its own stream."""
    stream = hashlib.shake_256(f"{key} {rank}".encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


@contextlib.contextmanager
def _watching(tasks: Sequence[Task], progress: Progress) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        waiting = tasks
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            before = len(waiting)
            waiting = [task for task in waiting if not task.is_done()]
            progress.advance(before - len(waiting))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
