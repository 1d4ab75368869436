"""System calls that Python does not wrap, or not in every build."""

import ctypes
import os
from typing import Any

_MFD_CLOEXEC = 1
_PR_SET_DUMPABLE = 4
_THREAD_ATTRIBUTES_BYTES = 128  # more than any pthread_attr_t
_LIBC = ctypes.CDLL(None, use_errno=True)
# Looked up once, instead of in every forked child.
_FUNCTIONS = {
    name: getattr(_LIBC, name)
    for name in ("capget", "capset", "memfd_create", "mount", "prctl", "sem_init", "syscall", "umount2", "unshare")
}


def call(name: str, *arguments: Any) -> int:
    """Call a function of libc, and raise OSError if it fails."""
    # Variadic functions read whole registers, so a C int would leave garbage in the upper half.
    widened = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = _FUNCTIONS[name](*widened)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, second: Any = 0, third: Any = 0) -> int:
    return call("prctl", option, second, third, 0, 0)


def set_dumpable(is_dumpable: bool) -> None:
    prctl(_PR_SET_DUMPABLE, int(is_dumpable))


def set_thread_stack(size: int) -> None:
    """Set the stack size of every thread that is started later, by Python or by a library."""
    attributes = ctypes.create_string_buffer(_THREAD_ATTRIBUTES_BYTES)
    _LIBC.pthread_attr_init(attributes)
    _LIBC.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
    _LIBC.pthread_setattr_default_np(attributes)


def memory_file() -> int:
    """Return the descriptor of a new, empty file that exists only in memory."""
    return call("memfd_create", b"stream", _MFD_CLOEXEC)
