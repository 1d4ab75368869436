"""Single-threaded worker processes on this machine."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from typing import Any

from tqdm import tqdm

from codexlab.io.errors import CodexlabError

RunAll = Callable[[Iterable[Callable[[], Any]]], Iterator[Any]]
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


@contextlib.contextmanager
def process_pool(workers: int) -> Iterator[RunAll]:
    """Yield a function that runs calls in the workers, and yields their results in the order in which they end."""
    # Unlike multiprocessing, loky neither forks a process that has threads nor runs the user's script again.
    import loky

    # loky replaces a worker whose memory has grown, as it does after a large shard. That costs nothing.
    warnings.filterwarnings("ignore", "A worker was restarted", UserWarning, "loky")
    environment = dict.fromkeys(_THREAD_COUNTS, "1")
    pool = loky.ProcessPoolExecutor(workers, initializer=_prepare_worker, initargs=(os.getpid(),), env=environment)

    def run_all(calls: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        try:
            # No list of the futures is kept, so that each result can be freed once it is used.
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


def _prepare_worker(parent: int) -> None:
    # tqdm's default lock is a named semaphore. Workers are killed, so Python would warn at exit that it has leaked.
    tqdm.set_lock(threading.RLock())
    _exit_with_parent(parent)


def _exit_with_parent(parent: int) -> None:
    """End this worker when its parent dies, even if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
