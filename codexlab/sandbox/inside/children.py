"""The processes that a worker forks, and what they do once they are confined."""

import _socket
import array
import contextlib
import fcntl
import json
import mmap
import os
import struct
import sys
import time
from collections.abc import Callable

from . import ROOT
from .assignment import Assignment
from .confinement import JOB_FD, ProcessSpec, Walls
from .report import Report

_SECONDS = struct.Struct("d")
_MAX_COMMAND_BYTES = 1024
# A process that has used this much CPU time is not reused: a fork then costs little beside the work. This also keeps
# the process far from the kernel's limit on its CPU time.
_MAX_REUSED_SECONDS = 0.5


def fork_confined(walls: Walls, spec: ProcessSpec, error_buffer: mmap.mmap, work: Callable[[], object]) -> int:
    """Fork a child that confines itself, calls `work` and exits. Return the child's process id.

    A child that cannot be confined writes the reason to `error_buffer`. A confined child can no longer write there, so
    no program can pass itself off as a broken sandbox.
    """
    pid = os.fork()
    if pid:
        return pid
    exit_process = os._exit  # taken now, since the program may replace it
    status = 1
    try:
        try:
            walls.enter(spec)
        except BaseException as error:
            reason = f"{type(error).__name__}: {error}".encode(errors="replace")
            error_buffer.write(reason[: len(error_buffer)])
            raise
        error_buffer.close()
        work()
        status = 0
    finally:
        exit_process(status)


def find_function(dotted_name: str) -> Callable[..., object]:
    """Return a function of codexlab's from a module that the worker has already loaded."""
    module, _, name = dotted_name.rpartition(".")
    function: Callable[..., object] = getattr(sys.modules[f"{ROOT}.{module}"], name)
    return function


def run_job(function: str, request_bytes: int, file: int, report: Report, guest_socket: int | None = None) -> object:
    """Call a job's function, report how it ended and return its result. `file` holds the request and the attachment."""
    report.claim()
    try:
        data = os.pread(file, os.fstat(file).st_size, 0)
        os.close(file)
        assignment = Assignment(json.loads(data[:request_bytes]), data[request_bytes:], report, guest_socket)
        del data
        result = find_function(function)(assignment)
    except BaseException as error:
        if not report.has_ending:
            report.fail(type(error).__name__, str(error))
        raise
    report.succeed()
    return result


class ReusableProcess:
    """The process of a job that has a guest. If the job's function returns True, it serves the next job of that key.

    That saves one fork of the two, and a fork is most of what a short program costs. `_serve` runs in the process
    itself, and the other methods run in the worker.
    """

    def __init__(self, walls: Walls, spec: ProcessSpec, error_buffer: mmap.mmap, key: object) -> None:
        self.key = key
        self.report = Report()
        self.seconds = 0.0  # of CPU time, at the end of its latest job
        self._control, child_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM)
        with contextlib.closing(child_end):
            spec = spec._replace(job_fd=child_end.fileno(), has_guest=True)
            self.pid = fork_confined(walls, spec, error_buffer, self._serve)
        self.report.memory.madvise(mmap.MADV_DONTFORK)  # so that no guest inherits the report
        # The process's answer raises SIGIO, which wakes the worker.
        fcntl.fcntl(self._control, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._control, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def start_job(self, function: str, request_bytes: int, file: int, guest_socket: int) -> None:
        self.report.clear()
        command = f"{function} {request_bytes}".encode()
        descriptors = array.array("i", [file, guest_socket])
        with contextlib.suppress(ConnectionError):  # the process could not be confined, and has left the reason
            self._control.sendmsg([command], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])

    def has_finished(self) -> bool:
        """Return whether the process has finished its job and is waiting for another."""
        try:
            (self.seconds,) = _SECONDS.unpack(self._control.recv(_SECONDS.size))
        except (OSError, struct.error):
            return False
        return True

    def close(self) -> None:
        """Free the socket and the report. The process must have been killed first."""
        self._control.close()
        self.report.memory.close()

    def _serve(self) -> None:
        control = _socket.socket(fileno=JOB_FD)
        while True:
            command, ancillary, _, _ = control.recvmsg(_MAX_COMMAND_BYTES, _socket.CMSG_SPACE(8))
            [(_, _, descriptors)] = ancillary
            function, request_bytes = command.decode().split()
            file, guest_socket = array.array("i", descriptors)
            is_reusable = run_job(function, int(request_bytes), file, self.report, guest_socket)
            if not is_reusable or time.process_time() > _MAX_REUSED_SECONDS:
                return
            os.close(guest_socket)
            control.send(_SECONDS.pack(time.process_time()))
