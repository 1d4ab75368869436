"""Landlock: a process gives up all files but those listed, with no privilege and nothing installed."""

import ctypes
import mmap
import os
import struct
import sys
from typing import Any

from .libc import call

FIRST_VERSION_WITH_SCOPES = 6  # scopes keep signals and abstract sockets inside the sandbox

# System calls, and their arguments.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_QUERY_VERSION = 1
_RULE_PATH_BENEATH = 1
_SOCKET_AND_SIGNAL_SCOPES = 3

# Access rights, each of which is one bit.
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_FOLDER = 8
_TRUNCATE = 1 << 14
_RIGHT_COUNT_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # later versions have 16

_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION)
    except OSError as error:
        raise OSError(f"this kernel offers no Landlock, which needs Linux 5.13 ({error.strerror})") from None


def _read_rights(path: str, hidden: list[str]) -> dict[str, int]:
    """Return the rights, by path, that make all of `path` readable except the hidden paths.

    Landlock can only grant, so a folder above a hidden path is granted entry by entry.
    """
    if path in hidden:
        return {}
    if not any(hidden_path.startswith(path + os.sep) for hidden_path in hidden):
        if os.path.isdir(path):
            return {path: _EXECUTE | _READ_FILE | _READ_FOLDER}
        return {path: _EXECUTE | _READ_FILE}
    rights = {path: _READ_FOLDER}
    for entry in os.scandir(path):
        if not entry.is_symlink():
            rights |= _read_rights(entry.path, hidden)
    return rights


def create_ruleset(readable: list[str], hidden: list[str], writable: str, abi: int) -> int:
    """Return the descriptor of a ruleset for `restrict`. `abi` is the version of Landlock to use."""
    all_rights = (1 << _RIGHT_COUNT_BY_VERSION.get(abi, 16)) - 1
    scopes = _SOCKET_AND_SIGNAL_SCOPES if abi >= FIRST_VERSION_WITH_SCOPES else 0
    attributes = struct.pack("QQQ", all_rights, 0, scopes)  # struct landlock_ruleset_attr
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    rights: dict[str, int] = {}
    for path in readable:
        rights |= _read_rights(path, hidden)
    for device in filter(os.path.exists, _DEVICES):
        rights[device] = _READ_FILE | _WRITE_FILE | _TRUNCATE
    rights[writable] = all_rights

    for path, allowed in rights.items():
        descriptor = os.open(path, os.O_PATH)
        try:
            rule = struct.pack("=Qi", allowed & all_rights, descriptor)  # struct landlock_path_beneath_attr
            call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)
    return ruleset


def restrict(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)


def use_unnamed_semaphores() -> None:
    """Keep multiprocessing's locks in anonymous memory. By default they live in /dev/shm, which is the host's."""
    module: Any = __import__("_multiprocessing")
    pages = []  # keeps each semaphore's memory mapped

    def new(cls: Any, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages[-1]))
        call("sem_init", address, 1, value)
        return cls._rebuild(address, kind, maxvalue, None)

    module.SemLock = type("SemLock", (module.SemLock,), {"__new__": new})
    if sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork")  # anonymous memory reaches forked children only
