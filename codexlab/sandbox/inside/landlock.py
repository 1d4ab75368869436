"""Landlock: a process gives up all files but those listed, with no privilege and nothing installed."""

import ctypes
import mmap
import os
import struct
import sys
from typing import Any

from .libc import call

SCOPES_SIGNALS = 6  # the first version that does
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_FOLDER = 8
_TRUNCATE = 1 << 14
_RIGHTS_IN_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_SOCKET_AND_SIGNAL_SCOPES = 3
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise OSError(f"this kernel offers no Landlock, which needs Linux 5.13 ({error.strerror})") from None


def _around(path: str, hidden: list[str]) -> dict[str, int]:
    """Landlock can only grant, so a folder above a hidden one is granted piece by piece."""
    if path in hidden:
        return {}
    if not any(each.startswith(path + os.sep) for each in hidden):
        return {path: _EXECUTE | _READ_FILE | (_READ_FOLDER if os.path.isdir(path) else 0)}
    rights = {path: _READ_FOLDER}
    for entry in os.scandir(path):
        rights |= {} if entry.is_symlink() else _around(entry.path, hidden)
    return rights


def ruleset(readable: list[str], hidden: list[str], writable: str, abi: int) -> int:
    everything = (1 << _RIGHTS_IN_VERSION.get(abi, 16)) - 1
    attributes = struct.pack("QQQ", everything, 0, _SOCKET_AND_SIGNAL_SCOPES if abi >= SCOPES_SIGNALS else 0)
    descriptor = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    rights = {part: allowed for path in readable for part, allowed in _around(path, hidden).items()}
    rights |= dict.fromkeys(filter(os.path.exists, _DEVICES), _READ_FILE | _WRITE_FILE | _TRUNCATE)
    rights[writable] = everything
    for path, allowed in rights.items():
        beneath = os.open(path, os.O_PATH)
        try:
            call("syscall", _ADD_RULE, descriptor, 1, struct.pack("=Qi", allowed & everything, beneath), 0)
        finally:
            os.close(beneath)
    return descriptor


def restrict(descriptor: int) -> None:
    call("syscall", _RESTRICT_SELF, descriptor, 0)


def use_unnamed_semaphores() -> None:
    """Keep multiprocessing's locks in anonymous memory. By default they live in /dev/shm, which is the host's."""
    module: Any = __import__("_multiprocessing")
    pages = []

    def new(cls: Any, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages[-1]))
        call("sem_init", address, 1, value)
        return cls._rebuild(address, kind, maxvalue, None)

    module.SemLock = type("SemLock", (module.SemLock,), {"__new__": new})
    if sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork")  # anonymous memory reaches forked children only
