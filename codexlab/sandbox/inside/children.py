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
from .confinement import KEPT, Place, Walls
from .report import Report

_SECONDS = struct.Struct("d")
_LONGEST_ORDER = 1024
# Past this, a fork costs little beside the work. It also keeps a resident far from the kernel's limit on its CPU time.
_RESIDENTS_SECONDS = 0.5


def fork(walls: Walls, place: Place, fault: mmap.mmap, work: Callable[[], object]) -> int:
    """`fault` gets the reason if the child cannot be confined. One that has been can no longer write there."""
    if child := os.fork():
        return child
    leave = os._exit
    status = 1
    try:
        try:
            walls.enter(place)
        except BaseException as error:
            fault.write(f"{type(error).__name__}: {error}".encode(errors="replace")[: len(fault)])
            raise
        fault.close()
        work()
        status = 0
    finally:
        leave(status)


def function_named(name: str) -> Callable[..., object]:
    module, _, function = name.rpartition(".")
    found: Callable[..., object] = getattr(sys.modules[f"{ROOT}.{module}"], function)
    return found


def do_job(function: str, request_bytes: int, file: int, report: Report, guest_socket: int | None = None) -> object:
    """`file` holds the request and then the attachment."""
    report.claim()
    try:
        data = os.pread(file, os.fstat(file).st_size, 0)
        os.close(file)
        assignment = Assignment(json.loads(data[:request_bytes]), data[request_bytes:], report, guest_socket)
        del data
        result = function_named(function)(assignment)
    except BaseException as error:
        if not report.has_ending:
            report.fail(type(error).__name__, str(error))
        raise
    report.succeed()
    return result


class Resident:
    """The process of a job that has a guest. If its function returns True, it stays for the next job of the same key.

    That saves one fork of the two, and a fork is most of what a short program costs.
    """

    def __init__(self, walls: Walls, place: Place, fault: mmap.mmap, key: object) -> None:
        self.key = key
        self.report = Report()
        self.seconds = 0.0  # of CPU time, at the end of its latest job
        self._control, residents_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM)
        with contextlib.closing(residents_end):
            self.pid = fork(
                walls, place._replace(descriptor=residents_end.fileno(), has_guest=True), fault, self._serve
            )
        self.report.memory.madvise(mmap.MADV_DONTFORK)
        # Its answer raises SIGIO.
        fcntl.fcntl(self._control, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._control, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def begin(self, function: str, request_bytes: int, file: int, guest_socket: int) -> None:
        self.report.clear()
        order = f"{function} {request_bytes}".encode()
        descriptors = array.array("i", [file, guest_socket])
        with contextlib.suppress(ConnectionError):  # it could not be confined, and has left the reason
            self._control.sendmsg([order], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])

    def has_finished(self) -> bool:
        try:
            (self.seconds,) = _SECONDS.unpack(self._control.recv(_SECONDS.size))
        except (OSError, struct.error):
            return False
        return True

    def close(self) -> None:
        """After its process has been ended."""
        self._control.close()
        self.report.memory.close()

    def _serve(self) -> None:
        control = _socket.socket(fileno=KEPT)
        while True:
            order, ((_, _, passed),), _, _ = control.recvmsg(_LONGEST_ORDER, _socket.CMSG_SPACE(8))
            function, request_bytes = order.decode().split()
            file, guest_socket = array.array("i", passed)
            may_stay = do_job(function, int(request_bytes), file, self.report, guest_socket)
            if not may_stay or time.process_time() > _RESIDENTS_SECONDS:
                return
            os.close(guest_socket)
            control.send(_SECONDS.pack(time.process_time()))
