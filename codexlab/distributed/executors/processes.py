"""Single-threaded worker processes on this machine."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from typing import Any

from codexlab.io.errors import CodexlabError

RunAll = Callable[[Iterable[Callable[[], Any]]], Iterator[Any]]
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


@contextlib.contextmanager
def process_pool(workers: int) -> Iterator[RunAll]:
    """Yields a function that makes calls in the workers and gives their results as they come."""
    # Unlike multiprocessing, loky neither forks a process that has threads nor runs the user's script again.
    import loky

    # It replaces a worker that has grown, which a large shard causes and which costs nothing.
    warnings.filterwarnings("ignore", "A worker was restarted", UserWarning, "loky")
    environment = dict.fromkeys(_THREAD_COUNTS, "1")
    pool = loky.ProcessPoolExecutor(workers, initializer=_end_with, initargs=(os.getpid(),), env=environment)

    def run_all(calls: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        try:
            for future in as_completed([pool.submit(call) for call in calls]):
                yield future.result()
        except BrokenExecutor:
            raise CodexlabError(
                "A worker was killed, most likely for lack of memory. Use fewer workers: finished work is kept."
            ) from None

    try:
        yield run_all
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
