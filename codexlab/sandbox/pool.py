"""Several workers behind one queue."""

import collections
import functools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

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


class Sandbox:
    """Runs jobs for the length of a `with` block.

    A worker that dies is replaced, and its job runs again. A second death raises SandboxError: it is never a verdict.
    """

    def __init__(
        self, config: SandboxConfig, limits: Limits, readable: Sequence[Path] = (), hash_seed: int = 0, setup: str = ""
    ) -> None:
        """`setup` is our own code, which each worker runs once, unconfined, to load what all its jobs need."""
        self.isolation = choose_isolation(config.isolation)
        self.workers = config.workers or usable_cores()
        self._connect = functools.partial(Connection, self.isolation, limits, readable, hash_seed, setup=setup)
        self._idle: dict[tuple[str, ...], queue.SimpleQueue[Connection]] = {}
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
        idle = self._idle.setdefault((), queue.SimpleQueue())
        for connection in list(self._threads.map(self._start, [()] * (self.workers - idle.qsize()))):
            idle.put(connection)

    def run(self, job: Job) -> Execution:
        """Run one job and wait for it. Call it from a function given to `submit` or `map` to run several at once."""
        libraries = job.libraries
        idle = self._idle.setdefault(libraries, queue.SimpleQueue())
        try:
            connection = idle.get_nowait()
        except queue.Empty:
            connection = self._start(libraries)
        try:
            return self._run_on(connection, job, idle)
        except SandboxError:
            if self._is_closed:
                raise
            return self._run_on(self._start(libraries), job, idle)  # the worker may have been killed from outside

    def _run_on(self, connection: Connection, job: Job, idle: queue.SimpleQueue[Connection]) -> Execution:
        try:
            execution = connection.run(job)
        except SandboxError:
            self._connections.remove(connection)
            connection.close()
            raise
        idle.put(connection)
        return execution

    def _start(self, libraries: tuple[str, ...]) -> Connection:
        try:
            connection = self._connect(libraries)
        except SandboxError:
            if not libraries:
                raise
            connection = self._connect(())  # the library is missing or broken, which the program will find
        self._connections.append(connection)
        return connection

    def submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        return self._threads.submit(function, item)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        started = ((None, self.submit(function, item)) for item in items)
        return (result for _, result in in_order(started, self.workers))


def in_order(started: Iterable[tuple[T, Future[R]]], workers: int) -> Iterator[tuple[T, R]]:
    """Yield results in the order in which they were started, holding only a bounded number."""
    waiting: collections.deque[tuple[T, Future[R]]] = collections.deque()
    for entry in started:
        waiting.append(entry)
        while waiting and (waiting[0][1].done() or len(waiting) > _LOOKAHEAD_PER_WORKER * workers):
            item, future = waiting.popleft()
            yield item, future.result()
    while waiting:
        item, future = waiting.popleft()
        yield item, future.result()
