"""Giving up root and capabilities for good."""

import contextlib
import ctypes
import os
import struct

from .libc import call, prctl

_PR_SET_KEEPCAPS = 8
_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 4
_SECBIT_KEEP_CAPS = 16
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1
_CAP_DAC_READ_SEARCH = 2
_CAP_SETGID = 6
_CAP_SETUID = 7
_CAP_SETPCAP = 8
_HEADER = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
_UNASSIGNED_IDS = range(60578, 61184)  # no distribution hands these out


def _has_capability(capability: int) -> bool:
    sets = ctypes.create_string_buffer(24)
    call("capget", _HEADER, sets)
    (effective,) = struct.unpack_from("I", sets)
    return bool(effective & (1 << capability))


class Identity:
    """The user that a program runs as. Root becomes a spare user, since the limit on processes does not bind root."""

    def __init__(self, worker_number: int) -> None:
        self.spare_id: int | None = None
        self._kept_capability: int | None = None
        can_change_user = os.getuid() == 0 and all(map(_has_capability, (_CAP_SETUID, _CAP_SETGID, _CAP_SETPCAP)))
        spare_id = _UNASSIGNED_IDS[worker_number % len(_UNASSIGNED_IDS)]
        if not (can_change_user and _is_mapped(spare_id)):
            return
        self.spare_id = spare_id
        # Python or a project may be readable by root alone. The isolation still decides what can be opened.
        for capability in (_CAP_DAC_READ_SEARCH, _CAP_DAC_OVERRIDE):
            if _has_capability(capability):
                self._kept_capability = capability
                break

    def assume(self) -> None:
        """Make the calling process this user, and drop every capability but the one that is kept for reading."""
        prctl(_PR_SET_NO_NEW_PRIVS, 1)
        if self.spare_id is not None:
            if self._kept_capability is not None:
                prctl(_PR_SET_KEEPCAPS, 1)
                with contextlib.suppress(OSError):  # for os.access; gVisor lacks this, and ambient capabilities
                    prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP | _SECBIT_KEEP_CAPS)
            os.setgroups([])
            os.setresgid(self.spare_id, self.spare_id, self.spare_id)
            os.setresuid(self.spare_id, self.spare_id, self.spare_id)

        # The effective, permitted and inheritable sets, for capabilities 0 to 31 and then for 32 to 63.
        mask = 0 if self._kept_capability is None else 1 << self._kept_capability
        call("capset", _HEADER, struct.pack("6I", mask, mask, mask, 0, 0, 0))
        if self._kept_capability is not None:
            with contextlib.suppress(OSError):
                prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, self._kept_capability)  # for the programs that it starts


def _is_mapped(user_id: int) -> bool:
    """Return whether the id exists in this process's user namespace."""
    try:
        with open("/proc/self/uid_map") as file:
            lines = file.readlines()
    except FileNotFoundError:
        return True
    for line in lines:
        first, _, count = map(int, line.split())
        if first <= user_id < first + count:
            return True
    return False
