"""`chmod` and `utime` for a program that the kernel would let change the host's files with them.

Landlock does not guard a file's mode or times, so the system-call filter keeps those calls from the program. Its Python
hands the open file to the worker instead, which makes the change if the file lies in the program's own folder.
"""

import _socket
import array
import contextlib
import errno
import fcntl
import json
import os
import stat
from typing import Any

CHANNEL_FD = 3  # in the program's process, the descriptor of the socket to the worker
_MAX_REQUEST_BYTES = 256
_MODE_BITS = 0o1777  # never set-user-id
_MAX_REQUESTS_PER_POLL = 64  # so that a flood of requests cannot keep the worker from checking the limits
_chmod = os.chmod
_utime = os.utime


class Server:
    """Serves one program's requests, in the worker. Each request raises SIGIO."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._worker_end, self.program_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        fcntl.fcntl(self._worker_end, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._worker_end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def close(self) -> None:
        self._worker_end.close()
        self.program_end.close()

    def answer(self) -> None:
        """Serve the requests that are waiting. Each brings two descriptors: the file, and a socket for the reply."""
        for _ in range(_MAX_REQUESTS_PER_POLL):
            try:
                request, ancillary, _, _ = self._worker_end.recvmsg(_MAX_REQUEST_BYTES, _socket.CMSG_SPACE(8))
            except OSError:  # none is waiting
                return
            descriptors = array.array("i", b"".join(data for _, _, data in ancillary))
            with contextlib.suppress(OSError, ValueError):  # the program may send anything
                file, reply_socket = descriptors
                _reply(reply_socket, self._change(file, request))
            for descriptor in descriptors:
                os.close(descriptor)

    def _change(self, file: int, request: bytes) -> int:
        """Change the file's mode or times, if the file is the program's own. Return the error's number, or 0."""
        link = f"/proc/self/fd/{file}"
        is_in_folder = f"{os.readlink(link)}/".startswith(f"{self._folder}/")
        if not is_in_folder or stat.S_ISLNK(os.fstat(file).st_mode):
            return errno.EPERM
        try:
            name, value = json.loads(request)
            if name == "chmod":
                _chmod(link, value & _MODE_BITS)
            elif value is None:
                _utime(link)
            else:
                _utime(link, ns=tuple(value))
        except OSError as error:
            return error.errno or errno.EPERM
        except (ValueError, TypeError, OverflowError):
            return errno.EINVAL
        return 0


def _reply(descriptor: int, number: int) -> None:
    """Send an error's number. The program chose the descriptor, so write only to a socket, and never wait."""
    socket = _socket.socket(fileno=descriptor)
    try:
        socket.send(bytes([number]), _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)
    finally:
        socket.detach()


def replace_calls() -> None:
    """In the program's process, replace the functions of `os` with those below, which ask the worker."""
    for name, replacement in (("chmod", chmod), ("fchmod", chmod), ("utime", utime)):
        for supporting in (os.supports_fd, os.supports_dir_fd):
            supporting.add(replacement)
        setattr(os, name, replacement)


def chmod(path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    _ask_worker(["chmod", int(mode)], path, dir_fd, follow_symlinks)


def utime(
    path: Any, times: Any = None, *, ns: Any = None, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    nanoseconds = ns if times is None else [round(seconds * 10**9) for seconds in times]
    _ask_worker(["utime", nanoseconds], path, dir_fd, follow_symlinks)


def _ask_worker(request: list[Any], path: Any, dir_fd: int | None, follows_links: bool) -> None:
    flags = os.O_PATH if follows_links else os.O_PATH | os.O_NOFOLLOW
    with contextlib.ExitStack() as opened:
        file = os.dup(path) if isinstance(path, int) else os.open(path, flags, dir_fd=dir_fd)
        opened.callback(os.close, file)

        # Each request has a socket pair of its own, so that threads and forked copies each get their own answer.
        own_end, worker_end = _socket.socketpair()
        opened.callback(own_end.close)
        opened.callback(worker_end.close)
        channel = _socket.socket(fileno=CHANNEL_FD)
        opened.callback(channel.detach)
        descriptors = array.array("i", [file, worker_end.fileno()])
        channel.sendmsg([json.dumps(request).encode()], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        worker_end.close()
        reply = own_end.recv(1)
    number = reply[0] if reply else errno.EIO
    if number:
        raise OSError(number, os.strerror(number), path)
