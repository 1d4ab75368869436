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

CHANNEL = 3  # the program's descriptor of it
_LONGEST_REQUEST = 256
_MODE_BITS = 0o1777  # never set-user-id
_AT_ONCE = 64  # requests between two looks at the program's limits
_chmod = os.chmod
_utime = os.utime


class Requests:
    """The worker's end, for one program. Each request raises SIGIO."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._own_end, self.programs_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        fcntl.fcntl(self._own_end, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._own_end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def close(self) -> None:
        self._own_end.close()
        self.programs_end.close()

    def answer(self) -> None:
        for _ in range(_AT_ONCE):
            try:
                request, passed, _, _ = self._own_end.recvmsg(_LONGEST_REQUEST, _socket.CMSG_SPACE(8))
            except OSError:  # none is waiting
                return
            descriptors = array.array("i", b"".join(data for _, _, data in passed))
            with contextlib.suppress(OSError, ValueError):  # the program may send anything
                file, reply = descriptors
                _reply(reply, self._change(file, request))
            for descriptor in descriptors:
                os.close(descriptor)

    def _change(self, file: int, request: bytes) -> int:
        """The error's number, or 0."""
        link = f"/proc/self/fd/{file}"
        if not f"{os.readlink(link)}/".startswith(f"{self._folder}/") or stat.S_ISLNK(os.fstat(file).st_mode):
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
    """Only a socket is written to, and never waited for."""
    socket = _socket.socket(fileno=descriptor)
    try:
        socket.send(bytes([number]), _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)
    finally:
        socket.detach()


def replace_calls() -> None:
    """In the program's process."""
    for name, replacement in (("chmod", chmod), ("fchmod", chmod), ("utime", utime)):
        for abilities in (os.supports_fd, os.supports_dir_fd):
            abilities.add(replacement)
        setattr(os, name, replacement)


def chmod(path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    _ask(["chmod", int(mode)], path, dir_fd, follow_symlinks)


def utime(
    path: Any, times: Any = None, *, ns: Any = None, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    nanoseconds = ns if times is None else [round(seconds * 10**9) for seconds in times]
    _ask(["utime", nanoseconds], path, dir_fd, follow_symlinks)


def _ask(request: list[Any], path: Any, dir_fd: int | None, follows_links: bool) -> None:
    flags = os.O_PATH if follows_links else os.O_PATH | os.O_NOFOLLOW
    with contextlib.ExitStack() as opened:
        file = os.dup(path) if isinstance(path, int) else os.open(path, flags, dir_fd=dir_fd)
        opened.callback(os.close, file)
        # A pair of its own, so that threads and forked copies each get their own answer.
        answers, workers_end = (opened.enter_context(contextlib.closing(end)) for end in _socket.socketpair())
        channel = _socket.socket(fileno=CHANNEL)
        opened.callback(channel.detach)
        passed = array.array("i", [file, workers_end.fileno()])
        channel.sendmsg([json.dumps(request).encode()], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
        workers_end.close()
        (number,) = answers.recv(1) or [errno.EIO]
    if number:
        raise OSError(number, os.strerror(number), path)
