"""Moves a worker, and so every program that it runs, to another date and time zone."""

import ctypes
import mmap
import os
import sys
import time

import time_machine

_READ_AND_WRITE = 3
_LIBC = ctypes.CDLL(None)


def _time(result: "ctypes._Pointer[ctypes.c_int64]") -> int:
    """Stands in for the C library's `time`."""
    now = int(time.time())
    if result:
        result[0] = now
    return now


_MOVED_TIME = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))(_time)


def travel(timestamp: int, time_zone: str) -> None:
    os.environ["TZ"] = time_zone
    time.tzset()
    time_machine.travel(timestamp).start()
    if "numpy" in sys.modules:
        _move_numpy()


def _move_numpy() -> None:
    """time-machine moves Python's clocks. NumPy asks the C library, through a table of addresses in its own data."""
    real = bytes(ctypes.cast(_LIBC.time, ctypes.c_void_p))
    moved = bytes(ctypes.cast(_MOVED_TIME, ctypes.c_void_p))
    with open("/proc/self/maps") as maps:
        regions = [line.split() for line in maps if "_multiarray_umath" in line]
    for span, permissions, *_ in regions:
        start, end = (int(address, 16) for address in span.split("-"))
        is_data = permissions.startswith("r") and "x" not in permissions
        if not is_data:
            continue
        offset = ctypes.string_at(start, end - start).find(real)
        if offset >= 0:
            page = ctypes.c_void_p(start + offset - offset % mmap.PAGESIZE)
            _LIBC.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), _READ_AND_WRITE)
            ctypes.memmove(start + offset, moved, len(moved))
