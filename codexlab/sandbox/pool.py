"""`Sandbox`: a pool of workers that runs jobs in parallel."""

import collections
import functools
import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from codexlab.distributed.devices import usable_cores
from codexlab.io.errors import SandboxError
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.connection import Connection
from codexlab.sandbox.jobs import Execution, Job
from codexlab.sandbox.selftest import choose_isolation

T = TypeVar("T")
R = TypeVar("R")
# Enough to keep the other workers busy while one program runs out its time.
_LOOKAHEAD_PER_WORKER = 2048


class _WorkerKind(NamedTuple):
    """What a worker is given when it starts. It runs only the jobs that need just that."""

    libraries: tuple[str, ...] = ()
    mounts_from: str = ""  # the folder above its jobs' `mounted`


class Sandbox:
    """Runs jobs for the length of a `with` block.

    A worker that dies is replaced, and its job runs again. A second death raises SandboxError: it is never a verdict.

    Args:
        config: The isolation, and the number of workers.
        limits: What one program may use.
        readable: Paths that programs may read, beside Python and the system's libraries.
        hash_seed: The workers' PYTHONHASHSEED.
        setup: codexlab's own code, which each worker runs once, unconfined, to load what all its jobs need.
    """

    def __init__(
        self, config: SandboxConfig, limits: Limits, readable: Sequence[Path] = (), hash_seed: int = 0, setup: str = ""
    ) -> None:
        self.isolation = choose_isolation(config.isolation)
        self.workers = config.workers or usable_cores()
        self._connect = functools.partial(Connection, self.isolation, limits, readable, hash_seed, setup=setup)
        self._idle: dict[_WorkerKind, queue.SimpleQueue[Connection]] = {}
        self._connections: list[Connection] = []
        self._threads = ThreadPoolExecutor(self.workers)
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for connection in list(self._connections):
            connection.hang_up()
        self._threads.shutdown()
        while self._connections:
            self._connections.pop().close()

    def warm_up(self) -> None:
        """Start the workers now, and not at their first jobs."""
        idle = self._idle.setdefault(_WorkerKind(), queue.SimpleQueue())
        missing = self.workers - idle.qsize()
        started = list(self._threads.map(self._start, [_WorkerKind()] * missing))
        for connection in started:
            idle.put(connection)

    def run(self, job: Job) -> Execution:
        """Run one job and wait for it. Call it from a function given to `submit` or `map` to run several at once."""
        kind = _WorkerKind(job.libraries, os.path.dirname(job.mounted))
        idle = self._idle.setdefault(kind, queue.SimpleQueue())
        try:
            connection = idle.get_nowait()
        except queue.Empty:
            connection = self._start(kind)
        try:
            return self._run_on(connection, job, idle)
        except SandboxError:
            if self._is_closed:
                raise
            return self._run_on(self._start(kind), job, idle)  # the worker may have been killed from outside

    def _run_on(self, connection: Connection, job: Job, idle: queue.SimpleQueue[Connection]) -> Execution:
        try:
            execution = connection.run(job)
        except SandboxError:
            self._connections.remove(connection)
            connection.close()
            raise
        idle.put(connection)
        return execution

    def _start(self, kind: _WorkerKind) -> Connection:
        try:
            connection = self._connect(kind.libraries, mounts_from=kind.mounts_from)
        except SandboxError:
            if not kind.libraries:
                raise
            # The library is missing or broken, which the program will find.
            connection = self._connect((), mounts_from=kind.mounts_from)
        self._connections.append(connection)
        return connection

    def submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        return self._threads.submit(function, item)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` for each item, in order. As many calls run at once as there are workers."""
        started = ((None, self.submit(function, item)) for item in items)
        return (result for _, result in in_order(started, self.workers))


def in_order(started: Iterable[tuple[T, Future[R]]], workers: int) -> Iterator[tuple[T, R]]:
    """Yield each item with its future's result, in the order of `started`, of which a bounded number is read ahead."""
    pending: collections.deque[tuple[T, Future[R]]] = collections.deque()
    max_pending = _LOOKAHEAD_PER_WORKER * workers
    for entry in started:
        pending.append(entry)
        while pending:
            item, future = pending[0]
            if not future.done() and len(pending) <= max_pending:
                break
            pending.popleft()
            yield item, future.result()
    while pending:
        item, future = pending.popleft()
        yield item, future.result()
