"""A warm fork server: it reads a job, runs it in confined processes under limits, and says how that ended."""

import _socket
import contextlib
import gc
import json
import mmap
import os
import select
import signal
import site
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from . import ROOT, metadata, pipes, processes, scripts  # noqa: F401 (a job may name a function of `scripts`)
from .assignment import Assignment
from .confinement import SOCKET, Place, Walls
from .libc import memory_file, prctl, set_dumpable, set_thread_stack
from .report import Report

_PRELOADED = ("bisect", "cmath", "collections", "copy", "heapq", "itertools", "math", "operator", "string", "typing")
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_LOOKS = 0.05
_WAKING_SIGNALS = (signal.SIGCHLD, signal.SIGIO)
_THREAD_STACK_BYTES = 2**23


def start(settings: dict[str, Any]) -> Walls:
    walls = Walls(settings)
    os.environ["HOME"] = os.environ["TMPDIR"] = walls.scratch.folders[0]
    set_thread_stack(_THREAD_STACK_BYTES)  # the usual size, which an unlimited main stack would lower
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    set_dumpable(False)
    # A namespace's first process receives only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _WAKING_SIGNALS)
    walls.renew_scratch()  # torch needs a temporary folder to load
    for name in [*_PRELOADED, *settings["libraries"]]:
        __import__(name)
    exec(settings["setup"], {})
    with Report().memory:  # each job's process has one
        walls.own_address_space = processes.own_address_space()
    return walls


class Run:
    """One job, from its request to its reply. `job` is the header that the host sent."""

    def __init__(self, walls: Walls, limits: dict[str, Any], job: dict[str, Any], cleanup: contextlib.ExitStack):
        self._walls = walls
        self._limits = limits
        self._job = job
        self._cleanup = cleanup
        self._request = cleanup.enter_context(pipes.receive_bytes(job["request_bytes"] + job["attachment_bytes"]))
        self._stdin = self._open_stream()
        self._stdout = self._open_stream()
        if job["stdin_bytes"]:
            with pipes.receive_bytes(job["stdin_bytes"]) as given:
                pipes.write_bytes(self._stdin, given, job["stdin_bytes"])
            os.lseek(self._stdin, 0, os.SEEK_SET)
        self._report = Report()
        cleanup.enter_context(self._report.memory)
        # Why a process could not be confined. One that has been can no longer write here.
        self._fault = cleanup.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
        self._requests = None
        if not walls.sets_metadata:
            self._requests = cleanup.enter_context(contextlib.closing(metadata.Requests(walls.scratch.folders[0])))
        self._leaders: list[int] = []  # of the process groups: the job's own, and then its guest's
        self._guests_end: _socket.socket | None = None

    def _open_stream(self) -> int:
        descriptor = os.open(os.devnull, os.O_RDWR) if self._job["stdin_bytes"] is None else memory_file()
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def complete(self) -> None:
        try:
            self._start_processes()
            breach = self._watch()
        finally:
            exit_codes, seconds = processes.end_all(self._leaders)
        reply = {
            "fault": self._fault.readline().rstrip(b"\0").decode(errors="replace"),
            "breach": breach,
            "exit_codes": exit_codes,
            "seconds": seconds,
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
            self._fork(covering, self._do_job)
            return
        hosts_end, guests_end = (self._cleanup.enter_context(contextlib.closing(end)) for end in _socket.socketpair())
        self._guests_end = guests_end
        self._fork(place._replace(socket=hosts_end.fileno()), self._do_job)
        for secret in (self._request, self._report.memory):
            secret.madvise(mmap.MADV_DONTFORK)
        guests_place = covering._replace(socket=guests_end.fileno(), spared=self._leaders[0])
        self._fork(guests_place, lambda: _function_named(job["guest"])(SOCKET))

    def _fork(self, place: Place, work: Callable[[], None]) -> None:
        if child := os.fork():
            self._leaders.append(child)
        else:
            self._in_child(place, work)

    def _in_child(self, place: Place, work: Callable[[], None]) -> NoReturn:
        leave = os._exit
        status = 1
        try:
            try:
                self._walls.enter(place)
            except BaseException as error:
                self._fault.write(f"{type(error).__name__}: {error}".encode(errors="replace")[: mmap.PAGESIZE])
                raise
            self._fault.close()
            work()
            status = 0
        finally:
            leave(status)

    def _do_job(self) -> None:
        job = self._job
        report = self._report
        report.claim()
        try:
            request = json.loads(self._request.read(job["request_bytes"]))
            attachment = self._request.read(job["attachment_bytes"])
            _function_named(job["function"])(Assignment(request, attachment, report, SOCKET if job["guest"] else None))
        except BaseException as error:
            if not report.has_ending:
                report.fail(type(error).__name__, str(error))
            raise
        report.succeed()

    def _watch(self) -> str | None:
        """Wait for the job's own process to exit, or return the first limit that is broken."""
        limits = self._limits
        scratch = self._walls.scratch
        began = step_began = time.monotonic()
        step = None
        seconds_before_step = 0.0
        while True:
            has_exited = self._wait_for_next_look()
            if os.fstat(self._stdout).st_size > limits["output_bytes"]:
                return "output"
            if scratch.is_touched() and scratch.used_bytes(limits["disk_bytes"]) >= limits["disk_bytes"]:
                return "disk"
            if has_exited:
                return None

            # The two groups share the time. Each has the memory and the processes to itself.
            usages = [processes.usage(leader) for leader in self._leaders]
            if any(usage.tasks > limits["processes"] for usage in usages):
                return "process"
            if any(usage.resident_bytes > limits["memory_bytes"] for usage in usages):
                return "memory"
            seconds = sum(usage.seconds for usage in usages)
            if self._is_over(self._job["time_factor"], seconds, began):
                return "time"

            has_ending = self._report.has_ending
            step_factor = self._job["step_factor_after_ending" if has_ending else "step_factor"]
            if step != (self._report.steps, has_ending):
                step = (self._report.steps, has_ending)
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
        """Return early, with True, if the job's own process has exited."""
        next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        while not processes.has_exited(self._leaders[0]):
            if self._guests_end and processes.has_exited(self._leaders[1]):
                self._guests_end.shutdown(_socket.SHUT_RDWR)  # even if children of the guest still hold it open
                self._guests_end = None
            if (wait := next_look - time.monotonic()) <= 0:
                return False
            signal.sigtimedwait(_WAKING_SIGNALS, wait)
            if self._requests:
                self._requests.answer()
        return True


def _function_named(name: str) -> Callable[[Any], None]:
    module, _, function = name.rpartition(".")
    found: Callable[[Any], None] = getattr(sys.modules[f"{ROOT}.{module}"], function)
    return found


def main() -> None:
    settings = pipes.receive_header()
    sys.path[:] = settings["module_path"]
    sys.argv[:] = ["program.py"]
    sys.set_int_max_str_digits(0)
    site.setquit()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        walls = start(settings)
    except OSError as error:
        sys.exit(str(error))
    gc.freeze()  # or a child's first collection would copy every page
    try:
        pipes.send_header({})
        while True:
            job = pipes.receive_header()
            walls.renew_scratch()
            with contextlib.ExitStack() as cleanup:
                Run(walls, settings["limits"], job, cleanup).complete()
    finally:
        walls.scratch.discard()
