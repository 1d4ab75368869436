"""System calls that Python does not wrap, or not in every build."""

import ctypes
import os
from typing import Any

_MFD_CLOEXEC = 1
_LIBC = ctypes.CDLL(None, use_errno=True)
# Looked up once, instead of in every forked child.
_FUNCTIONS = {
    name: getattr(_LIBC, name)
    for name in ("capget", "capset", "memfd_create", "mount", "prctl", "sem_init", "syscall", "umount2", "unshare")
}


def call(name: str, *arguments: Any) -> int:
    # Variadic functions read whole registers, so a C int would leave garbage in the upper half.
    result: int = _FUNCTIONS[name](*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, second: Any = 0, third: Any = 0) -> int:
    return call("prctl", option, second, third, 0, 0)


def memory_file() -> int:
    return call("memfd_create", b"stream", _MFD_CLOEXEC)
