"""A warm fork server: it reads a job, runs it in confined processes under limits, and says how that ended."""

import _socket
import contextlib
import gc
import mmap
import os
import select
import signal
import site
import sys
import time
from collections.abc import Callable
from typing import Any

from . import children, metadata, pipes, processes, scripts  # noqa: F401 (a job may name a function of `scripts`)
from .confinement import KEPT, Place, Walls
from .libc import memory_file, prctl, set_dumpable, set_thread_stack
from .report import Report

_PRELOADED = ("bisect", "cmath", "collections", "copy", "heapq", "itertools", "math", "operator", "string", "typing")
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_LOOKS = 0.05
_WAKING_SIGNALS = (signal.SIGCHLD, signal.SIGIO)
_THREAD_STACK_BYTES = 2**23


class Worker:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.limits = settings["limits"]
        self.walls = Walls(settings)
        self.resident: children.Resident | None = None
        self.null = os.open(os.devnull, os.O_RDWR)
        os.environ["HOME"] = os.environ["TMPDIR"] = self.walls.scratch.folders[0]
        set_thread_stack(_THREAD_STACK_BYTES)  # the usual size, which an unlimited main stack would lower
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        set_dumpable(False)
        # A namespace's first process receives only the signals that it handles.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, _WAKING_SIGNALS)
        self.walls.prepare()  # torch needs a temporary folder to load
        for name in [*_PRELOADED, *settings["libraries"]]:
            __import__(name)
        exec(settings["setup"], {})
        with Report().memory:  # each job's process has one
            self.walls.own_address_space = processes.own_address_space()

    def run(self, job: dict[str, Any]) -> None:
        """`job` is the header that the host sent."""
        resident = self.resident
        if resident and (resident.key != _key(job) or self.walls.scratch.is_touched()):
            self.end_resident()
        self.walls.prepare(tuple(job["covered"]))
        with contextlib.ExitStack() as cleanup:
            Run(self, job, cleanup).complete()

    def end_resident(self) -> None:
        if self.resident:
            processes.end_all([self.resident.pid])
            self.resident.close()
            self.resident = None


def _key(job: dict[str, Any]) -> object:
    return job["guest"], job["key"], job["time_factor"]


class Run:
    """One job, from its request to its reply."""

    def __init__(self, worker: Worker, job: dict[str, Any], cleanup: contextlib.ExitStack) -> None:
        self._worker = worker
        self._walls = worker.walls
        self._limits = worker.limits
        self._job = job
        self._cleanup = cleanup
        self._request = self._closing(pipes.receive_file(job["request_bytes"] + job["attachment_bytes"]))
        self._stdin = self._stdout = worker.null
        if job["stdin_bytes"] is not None:
            self._stdin = self._closing(pipes.receive_file(job["stdin_bytes"]))
            self._stdout = self._closing(memory_file())
        self._fault = cleanup.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
        self._requests = None
        if not self._walls.sets_metadata:
            self._requests = metadata.Requests(self._walls.scratch.folders[0])
            cleanup.callback(self._requests.close)
        self._leaders: list[int] = []  # of the process groups: the job's own, and then its guest's
        self._guests_end: _socket.socket | None = None
        self._seconds_before = 0.0  # that a resident has spent on earlier jobs
        self._resident_stays = False

    def _closing(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def complete(self) -> None:
        try:
            self._start_processes()
            breach = self._watch()
        finally:
            exit_codes, seconds = self._end_processes()
        reply = {
            "fault": self._fault.readline().rstrip(b"\0").decode(errors="replace") if self._fault[0] else "",
            "breach": breach,
            "exit_codes": exit_codes,
            "seconds": seconds - self._seconds_before,
            "report_bytes": self._report.used_bytes,
            "stdout_bytes": min(os.fstat(self._stdout).st_size, self._limits["output_bytes"]),
        }
        pipes.send_header(reply)
        pipes.write_bytes(1, self._report.memory, reply["report_bytes"])
        pipes.send_file(self._stdout, reply["stdout_bytes"])

    def _start_processes(self) -> None:
        job = self._job
        place = Place(self._stdin, self._stdout, self._limits["cpu_seconds"] * job["time_factor"], self._requests)
        covering = place._replace(covered=tuple(job["covered"]), cover=job["cover"])
        if not job["guest"]:
            self._report = Report()
            self._cleanup.enter_context(self._report.memory)
            self._fork(covering._replace(descriptor=self._request), self._do_job_alone)
            return

        resident = self._worker.resident or children.Resident(self._walls, place, self._fault, _key(job))
        self._worker.resident = resident
        self._leaders.append(resident.pid)
        self._report = resident.report
        self._seconds_before = resident.seconds
        residents_end, self._guests_end = _socket.socketpair()
        self._cleanup.callback(self._guests_end.close)
        self._cleanup.callback(residents_end.close)
        guests_place = covering._replace(descriptor=self._guests_end.fileno(), spared=resident.pid)
        self._fork(guests_place, children.function_named(job["guest"]))
        resident.begin(job["function"], job["request_bytes"], self._request, residents_end.fileno())

    def _fork(self, place: Place, work: Callable[[], object]) -> None:
        self._leaders.append(children.fork(self._walls, place, self._fault, work))

    def _do_job_alone(self) -> None:
        children.do_job(self._job["function"], self._job["request_bytes"], KEPT, self._report)

    def _end_processes(self) -> tuple[list[int], float]:
        """The leaders' exit codes, and the CPU seconds of all."""
        resident = self._worker.resident
        # With no isolation, the guest's descendants can leave its group, and are found only when no child is left.
        if resident and self._resident_stays and self._walls.is_confined:
            exit_code, seconds = processes.end_group(self._leaders[1])
            return [0, exit_code], seconds + resident.seconds
        if resident:
            self._cleanup.callback(resident.close)
            self._worker.resident = None
        return processes.end_all(self._leaders)

    def _watch(self) -> str | None:
        """Wait for the job's own process to finish, or return the first limit that is broken."""
        limits = self._limits
        scratch = self._walls.scratch
        began = step_began = time.monotonic()
        step = None
        seconds_before_step = 0.0
        while True:
            has_finished = self._wait_for_next_look()
            if os.fstat(self._stdout).st_size > limits["output_bytes"]:
                return "output"
            if scratch.is_touched() and scratch.used_bytes(limits["disk_bytes"]) >= limits["disk_bytes"]:
                return "disk"
            if has_finished:
                return None

            # The two groups share the time. Each has the memory and the processes to itself.
            usages = [processes.usage(leader) for leader in self._leaders]
            if any(usage.tasks > limits["processes"] for usage in usages):
                return "process"
            if any(usage.resident_bytes > limits["memory_bytes"] for usage in usages):
                return "memory"
            seconds = sum(usage.seconds for usage in usages) - self._seconds_before
            if self._is_over(self._job["time_factor"], seconds, began):
                return "time"

            # All that follows the ending counts as one step.
            has_ending = self._report.has_ending
            step_factor = self._job["factor_after_ending" if has_ending else "step_factor"]
            current_step = "after the ending" if has_ending else self._report.steps
            if step != current_step:
                step = current_step
                seconds_before_step = seconds
                step_began = time.monotonic()
            elif step_factor and self._is_over(step_factor, seconds - seconds_before_step, step_began):
                return "time"
            if select.select([0], [], [], 0)[0]:
                sys.exit()  # the host has hung up

    def _is_over(self, factor: float, cpu_seconds: float, began: float) -> bool:
        limits = self._limits
        return bool(
            cpu_seconds > factor * limits["cpu_seconds"] or time.monotonic() - began > factor * limits["wall_seconds"]
        )

    def _wait_for_next_look(self) -> bool:
        """Return early, with True, if the job's own process has finished."""
        next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        resident = self._worker.resident
        while not processes.has_exited(self._leaders[0]):
            if resident and resident.has_finished():
                self._resident_stays = True
                break
            if self._guests_end and processes.has_exited(self._leaders[1]):
                self._guests_end.shutdown(_socket.SHUT_RDWR)  # even if children of the guest still hold it open
                self._guests_end = None
            if (wait := next_look - time.monotonic()) <= 0:
                return False
            signal.sigtimedwait(_WAKING_SIGNALS, wait)
            if self._requests:
                self._requests.answer()
        return True


def main() -> None:
    settings = pipes.receive_header()
    sys.path[:] = settings["module_path"]
    sys.argv[:] = ["program.py"]
    sys.set_int_max_str_digits(0)
    site.setquit()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        worker = Worker(settings)
    except OSError as error:
        sys.exit(str(error))
    gc.freeze()  # or a child's first collection would copy every page
    try:
        pipes.send_header({})
        while True:
            worker.run(pipes.receive_header())
    finally:
        worker.end_resident()
        worker.walls.scratch.discard()
