"""Watching a program's processes from outside, and ending them."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from .libc import call

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_ONLY = 1
# Positions in /proc/PID/stat, counted from the field after the name.
_PARENT = 1
_TIMES = slice(11, 15)
_THREADS = 17
_RESIDENT_PAGES = 21


def _statuses(group: int | None) -> Iterator[tuple[int, list[bytes]]]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if group is None or os.getpgid(pid) == group:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    yield pid, file.read().rsplit(b")", 1)[1].split()


class Usage(NamedTuple):
    seconds: float  # of CPU time
    resident_bytes: int
    tasks: int  # processes and threads


def usage(group: int) -> Usage:
    """Summed over a process group."""
    ticks = pages = tasks = 0
    for _, status in _statuses(group):
        ticks += sum(map(int, status[_TIMES]))
        pages += int(status[_RESIDENT_PAGES])
        tasks += max(1, int(status[_THREADS]))
    return Usage(ticks / _TICKS_PER_SECOND, pages * _PAGE_BYTES, tasks)


def own_address_space() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * _PAGE_BYTES


def user_tasks() -> int:
    """The processes and threads that this user already runs, all of which the kernel's limit counts."""
    total = 0
    for pid, status in _statuses(None):
        with contextlib.suppress(OSError):
            total += int(status[_THREADS]) if os.stat(f"/proc/{pid}").st_uid == os.getuid() else 0
    return total


def limited_group(most_tasks: int) -> int:
    """A descriptor through which a process joins a control group of limited size. gVisor ignores RLIMIT_NPROC."""
    call("mount", b"cgroup", b"/cgroup", b"cgroup", 0, b"pids")
    os.mkdir("/cgroup/programs")
    with open("/cgroup/programs/pids.max", "w") as limit:
        limit.write(str(most_tasks))
    descriptor = os.open("/cgroup/programs/cgroup.procs", os.O_WRONLY)
    # Covered, so that no program can leave the group.
    call("mount", b"tmpfs", b"/cgroup", b"tmpfs", _READ_ONLY, None)
    return descriptor


def has_exited(pid: int) -> bool:
    # Left unreaped, so that its id, which is also the group's, cannot be given to another process.
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def end_group(leader: int) -> tuple[int, float]:
    """As `end_all`, where the leader's descendants cannot leave its group. This process's other children live on."""
    _kill_group(leader)
    _, status, used = os.wait4(leader, 0)
    seconds = used.ru_utime + used.ru_stime
    with contextlib.suppress(ChildProcessError):
        while True:
            used = os.wait4(-leader, 0)[2]
            seconds += used.ru_utime + used.ru_stime
    return os.waitstatus_to_exitcode(status), seconds


def _kill_group(leader: int) -> None:
    os.kill(leader, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def end_all(leaders: list[int]) -> tuple[list[int], float]:
    """Kill and reap the leaders and all their descendants. Return their exit codes, and the CPU seconds of them all."""
    for leader in leaders:
        _kill_group(leader)
    exit_codes = []
    seconds = 0.0
    for leader in leaders:
        _, status, used = os.wait4(leader, 0)
        exit_codes.append(os.waitstatus_to_exitcode(status))
        seconds += used.ru_utime + used.ru_stime
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, _, used = os.wait4(-1, os.WNOHANG)
            if pid:
                seconds += used.ru_utime + used.ru_stime
                continue
            # Still dying or, with no isolation, in a group of their own. As orphans they are this process's children.
            for orphan, details in _statuses(None):
                if int(details[_PARENT]) == os.getpid():
                    os.kill(orphan, signal.SIGKILL)
            time.sleep(0.001)
    return exit_codes, seconds
