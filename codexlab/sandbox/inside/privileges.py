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
_AMBIENT_RAISE = 2
_NO_SETUID_FIXUP = 4
_KEEP_CAPS = 16
_CAPABILITY_VERSION = 0x20080522
_DAC_OVERRIDE = 1
_DAC_READ_SEARCH = 2
_SETGID = 6
_SETUID = 7
_SETPCAP = 8
_HEADER = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
_UNASSIGNED_IDS = range(60578, 61184)  # no distribution hands these out


def _holds(capability: int) -> bool:
    sets = ctypes.create_string_buffer(24)
    call("capget", _HEADER, sets)
    return bool(struct.unpack_from("I", sets)[0] >> capability & 1)


class Identity:
    """Who a program runs as. Root becomes a spare user, since the limit on processes does not bind root."""

    def __init__(self, number: int) -> None:
        self.spare_id: int | None = None
        self._kept: int | None = None
        if os.getuid() == 0 and all(map(_holds, (_SETUID, _SETGID, _SETPCAP))):
            spare_id = _UNASSIGNED_IDS[number % len(_UNASSIGNED_IDS)]
            self.spare_id = spare_id if _is_mapped(spare_id) else None
        if self.spare_id is not None:
            # Python or a project may be readable by root alone. The isolation still decides what can be opened.
            self._kept = next(filter(_holds, (_DAC_READ_SEARCH, _DAC_OVERRIDE)), None)

    def assume(self) -> None:
        prctl(_PR_SET_NO_NEW_PRIVS, 1)
        if self.spare_id is not None:
            if self._kept is not None:
                prctl(_PR_SET_KEEPCAPS, 1)
                with contextlib.suppress(OSError):  # for os.access; gVisor lacks this, and ambient capabilities
                    prctl(_PR_SET_SECUREBITS, _NO_SETUID_FIXUP | _KEEP_CAPS)
            os.setgroups([])
            os.setresgid(self.spare_id, self.spare_id, self.spare_id)
            os.setresuid(self.spare_id, self.spare_id, self.spare_id)
        kept = 0 if self._kept is None else 1 << self._kept
        call("capset", _HEADER, struct.pack("6I", kept, kept, kept, 0, 0, 0))
        if self._kept is not None:
            with contextlib.suppress(OSError):
                prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, self._kept)  # for the programs that it starts


def _is_mapped(user: int) -> bool:
    try:
        with open("/proc/self/uid_map") as file:
            ranges = [[int(number) for number in line.split()] for line in file]
    except FileNotFoundError:
        return True
    return any(first <= user < first + count for first, _, count in ranges)
