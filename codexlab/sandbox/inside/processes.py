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
_MS_RDONLY = 1
# Positions in /proc/PID/stat, counted from the field after the name.
_PARENT = 1
_CPU_TICKS = slice(11, 15)
_THREADS = 17
_RESIDENT_PAGES = 21


def _read_stats(group: int | None) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the id and the fields of /proc/PID/stat for each process of a group, or for every process."""
    for name in os.listdir("/proc"):
        if not name.isdigit():
            continue
        pid = int(name)
        with contextlib.suppress(OSError, IndexError):  # the process has ended meanwhile
            if group is None or os.getpgid(pid) == group:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    after_name = file.read().rsplit(b")", 1)[1]
                yield pid, after_name.split()


class Usage(NamedTuple):
    seconds: float  # of CPU time
    resident_bytes: int
    tasks: int  # processes and threads


def measure_group(group: int) -> Usage:
    """Return what the processes of a process group use, in total."""
    ticks = pages = tasks = 0
    for _, fields in _read_stats(group):
        ticks += sum(map(int, fields[_CPU_TICKS]))
        pages += int(fields[_RESIDENT_PAGES])
        tasks += max(1, int(fields[_THREADS]))
    return Usage(ticks / _TICKS_PER_SECOND, pages * _PAGE_BYTES, tasks)


def own_address_space() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * _PAGE_BYTES


def count_user_tasks() -> int:
    """Count the processes and threads that this user already runs, all of which the kernel's limit counts."""
    total = 0
    for pid, fields in _read_stats(None):
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == os.getuid():
                total += int(fields[_THREADS])
    return total


def create_cgroup(max_tasks: int) -> int:
    """Create a control group of limited size, since gVisor ignores RLIMIT_NPROC.

    Return a descriptor to which a process writes its id to join the group.
    """
    call("mount", b"cgroup", b"/cgroup", b"cgroup", 0, b"pids")
    os.mkdir("/cgroup/programs")
    with open("/cgroup/programs/pids.max", "w") as limit:
        limit.write(str(max_tasks))
    descriptor = os.open("/cgroup/programs/cgroup.procs", os.O_WRONLY)
    # Hide the control files, so that no program can leave the group.
    call("mount", b"tmpfs", b"/cgroup", b"tmpfs", _MS_RDONLY, None)
    return descriptor


def has_exited(pid: int) -> bool:
    # Left unreaped, so that its id, which is also the group's, cannot be given to another process.
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def end_group(leader: int) -> tuple[int, float]:
    """Kill and reap one process group. Return the leader's exit code, and the CPU seconds of the whole group.

    Unlike `end_all`, this lets the worker's other children live on. It is enough only where the leader's descendants
    cannot leave its group.
    """
    _kill_group(leader)
    _, status, usage = os.wait4(leader, 0)
    seconds = usage.ru_utime + usage.ru_stime
    with contextlib.suppress(ChildProcessError):
        while True:
            _, _, usage = os.wait4(-leader, 0)
            seconds += usage.ru_utime + usage.ru_stime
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
        _, status, usage = os.wait4(leader, 0)
        exit_codes.append(os.waitstatus_to_exitcode(status))
        seconds += usage.ru_utime + usage.ru_stime

    # The descendants are orphans now, and so this process's children. Reap until no child is left.
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, _, usage = os.wait4(-1, os.WNOHANG)
            if pid:
                seconds += usage.ru_utime + usage.ru_stime
                continue
            # The rest are still dying or, with no isolation, are in a group of their own.
            for orphan, fields in _read_stats(None):
                if int(fields[_PARENT]) == os.getpid():
                    os.kill(orphan, signal.SIGKILL)
            time.sleep(0.001)
    return exit_codes, seconds
