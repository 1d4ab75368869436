"""A warm fork server: it reads a job, runs it in confined processes under limits, and replies with how it ended."""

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

from . import children, metadata, pipes, processes, scripts  # noqa: F401 (a job may name a function of `scripts`)
from .confinement import JOB_FD, ProcessSpec, Walls
from .libc import memory_file, prctl, set_dumpable, set_thread_stack
from .pipes import JobHeader, ReplyHeader, WorkerSettings
from .report import Report

_PRELOADED = ("bisect", "cmath", "collections", "copy", "heapq", "itertools", "math", "operator", "string", "typing")
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05  # between two checks of a job's limits
_WAKING_SIGNALS = (signal.SIGCHLD, signal.SIGIO)
_THREAD_STACK_BYTES = 2**23


class Worker:
    """What lasts from job to job: the walls, the loaded libraries, and perhaps a process that can be reused."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.limits = settings["limits"]
        self.walls = Walls(settings)
        self.reusable: children.ReusableProcess | None = None
        self.devnull = os.open(os.devnull, os.O_RDWR)
        os.environ["HOME"] = os.environ["TMPDIR"] = self.walls.scratch.folders[0]
        set_thread_stack(_THREAD_STACK_BYTES)  # the usual size, which an unlimited main stack would lower
        prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a program's orphans become the worker's children
        set_dumpable(False)
        # A namespace's first process receives only the signals that it handles.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, _WAKING_SIGNALS)

        # Whatever is loaded now, every fork has for free.
        self.walls.prepare()  # torch needs a temporary folder to load
        for name in [*_PRELOADED, *settings["libraries"]]:
            __import__(name)
        exec(settings["setup"], {})
        with Report().memory:  # each job's process has a report mapped too
            self.walls.own_address_space = processes.own_address_space()

    def run(self, job: JobHeader) -> None:
        if self.reusable and (self.reusable.key != _reuse_key(job) or self.walls.scratch.is_touched()):
            self.end_reusable_process()
        self.walls.prepare(tuple(job["covered"]), job["mounted"], job["mounted_inode"])
        with contextlib.ExitStack() as cleanup:
            JobRun(self, job, cleanup).run_and_reply()

    def end_reusable_process(self) -> None:
        if self.reusable:
            processes.end_all([self.reusable.pid])
            self.reusable.close()
            self.reusable = None


def _reuse_key(job: JobHeader) -> object:
    return job["guest"], job["key"], job["time_factor"], job["mounted"], job["mounted_inode"]


class JobRun:
    """One job, from its request to its reply."""

    def __init__(self, worker: Worker, job: JobHeader, cleanup: contextlib.ExitStack) -> None:
        self._worker = worker
        self._walls = worker.walls
        self._limits = worker.limits
        self._job = job
        self._cleanup = cleanup

        # The job's raw bytes go into files in memory, which only its process reads.
        self._request = self._close_later(pipes.receive_file(job["request_bytes"] + job["attachment_bytes"]))
        self._stdin = self._stdout = worker.devnull
        if job["stdin_bytes"] is not None:
            self._stdin = self._close_later(pipes.receive_file(job["stdin_bytes"]))
            self._stdout = self._close_later(memory_file())

        self._error_buffer = cleanup.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
        self._metadata_server = None
        if not self._walls.sets_metadata:
            self._metadata_server = metadata.Server(self._walls.scratch.folders[0])
            cleanup.callback(self._metadata_server.close)
        self._leaders: list[int] = []  # the ids of the job's process and then of its guest; each leads a process group
        self._guest_end: _socket.socket | None = None  # of the socket between the two
        self._earlier_seconds = 0.0  # the CPU time that a reused process has spent on earlier jobs
        self._keeps_process = False

    def _close_later(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def run_and_reply(self) -> None:
        cpu_seconds = self._limits["cpu_seconds"] * self._job["time_factor"]
        spec = ProcessSpec(self._stdin, self._stdout, cpu_seconds, self._metadata_server)
        try:
            if self._job["guest"]:
                self._start_with_guest(spec)
            else:
                self._start_alone(spec)
            exceeded_limit = self._watch()
        finally:
            exit_codes, seconds = self._end_processes()

        confinement_error = ""
        if self._error_buffer[0]:
            confinement_error = self._error_buffer.readline().rstrip(b"\0").decode(errors="replace")
        reply = ReplyHeader(
            confinement_error=confinement_error,
            exceeded_limit=exceeded_limit,
            exit_codes=exit_codes,
            seconds=seconds - self._earlier_seconds,
            report_bytes=self._report.used_bytes,
            stdout_bytes=min(os.fstat(self._stdout).st_size, self._limits["output_bytes"]),
        )
        pipes.send_header(reply)
        pipes.write_bytes(1, self._report.memory, reply["report_bytes"])
        pipes.send_file(self._stdout, reply["stdout_bytes"])

    def _start_alone(self, spec: ProcessSpec) -> None:
        job = self._job
        self._report = Report()
        self._cleanup.enter_context(self._report.memory)
        spec = spec._replace(covered=tuple(job["covered"]), cover=job["cover"], job_fd=self._request)
        self._fork(spec, lambda: children.run_job(job["function"], job["request_bytes"], JOB_FD, self._report))

    def _start_with_guest(self, spec: ProcessSpec) -> None:
        job = self._job
        process = self._worker.reusable
        if process is None:
            process = children.ReusableProcess(self._walls, spec, self._error_buffer, _reuse_key(job))
            self._worker.reusable = process
        self._leaders.append(process.pid)
        self._report = process.report
        self._earlier_seconds = process.seconds

        job_end, self._guest_end = _socket.socketpair()
        self._cleanup.callback(self._guest_end.close)
        self._cleanup.callback(job_end.close)
        guest_spec = spec._replace(
            covered=tuple(job["covered"]),
            cover=job["cover"],
            job_fd=self._guest_end.fileno(),
            protected_pid=process.pid,
        )
        self._fork(guest_spec, children.find_function(job["guest"]))
        process.start_job(job["function"], job["request_bytes"], self._request, job_end.fileno())

    def _fork(self, spec: ProcessSpec, work: Callable[[], object]) -> None:
        self._leaders.append(children.fork_confined(self._walls, spec, self._error_buffer, work))

    def _end_processes(self) -> tuple[list[int], float]:
        """Kill the job's processes, except one that can be reused. Return the exit codes, and the total CPU seconds."""
        reusable = self._worker.reusable
        # With no isolation, the guest's descendants can leave its group, and are found only when no child is left.
        if reusable and self._keeps_process and self._walls.is_confined:
            guest_exit_code, guest_seconds = processes.end_group(self._leaders[1])
            return [0, guest_exit_code], guest_seconds + reusable.seconds
        if reusable:
            self._cleanup.callback(reusable.close)
            self._worker.reusable = None
        return processes.end_all(self._leaders)

    def _watch(self) -> str | None:
        """Wait for the job's own process to finish. If a limit is exceeded first, return the limit's name."""
        limits = self._limits
        scratch = self._walls.scratch
        started_at = step_started_at = time.monotonic()
        step: int | str | None = None
        seconds_before_step = 0.0
        while True:
            has_finished = self._wait_until_next_poll()
            if os.fstat(self._stdout).st_size > limits["output_bytes"]:
                return "output"
            if scratch.is_touched() and scratch.used_bytes(limits["disk_bytes"]) >= limits["disk_bytes"]:
                return "disk"
            if has_finished:
                return None

            # The job's group and its guest's share the time. Each has the memory and the processes to itself.
            usages = [processes.measure_group(leader) for leader in self._leaders]
            if any(usage.tasks > limits["processes"] for usage in usages):
                return "process"
            if any(usage.resident_bytes > limits["memory_bytes"] for usage in usages):
                return "memory"
            seconds = sum(usage.seconds for usage in usages) - self._earlier_seconds
            if self._is_out_of_time(self._job["time_factor"], seconds, started_at):
                return "time"

            # Each step has a time limit of its own.
            current_step, step_factor = self._current_step()
            if step != current_step:
                step = current_step
                seconds_before_step = seconds
                step_started_at = time.monotonic()
            elif step_factor and self._is_out_of_time(step_factor, seconds - seconds_before_step, step_started_at):
                return "time"

            readable, _, _ = select.select([0], [], [], 0)
            if readable:  # the host sends nothing during a job, so it has hung up
                sys.exit()

    def _current_step(self) -> tuple[int | str, float | None]:
        """Return the job's current step, and the step's time factor. All that follows the ending is one step."""
        if self._report.has_ending:
            return "after the ending", self._job["factor_after_ending"]
        return self._report.steps, self._job["step_factor"]

    def _is_out_of_time(self, factor: float, cpu_seconds: float, started_at: float) -> bool:
        if cpu_seconds > factor * self._limits["cpu_seconds"]:
            return True
        return time.monotonic() - started_at > factor * self._limits["wall_seconds"]

    def _wait_until_next_poll(self) -> bool:
        """Sleep until the limits are next checked. Return early, with True, if the job's own process has finished."""
        next_poll = time.monotonic() + _POLL_SECONDS
        reusable = self._worker.reusable
        while not processes.has_exited(self._leaders[0]):
            if reusable and reusable.has_finished():
                self._keeps_process = True
                break
            if self._guest_end and processes.has_exited(self._leaders[1]):
                self._guest_end.shutdown(_socket.SHUT_RDWR)  # even if children of the guest still hold it open
                self._guest_end = None
            remaining = next_poll - time.monotonic()
            if remaining <= 0:
                return False
            signal.sigtimedwait(_WAKING_SIGNALS, remaining)
            if self._metadata_server:
                self._metadata_server.answer()
        return True


def main() -> None:
    settings: WorkerSettings = pipes.receive_header()

    # Programs inherit the interpreter as it is set up here.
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
        pipes.send_header({})  # ready
        while True:
            worker.run(pipes.receive_header())
    finally:
        worker.end_reusable_process()
        worker.walls.scratch.discard()
