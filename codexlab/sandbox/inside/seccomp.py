"""A system-call filter, assembled here because libseccomp may not be installed."""

import ctypes
import errno
import os
import struct

from .libc import prctl

# Call numbers on (x86-64, AArch64).
Numbers = dict[str, tuple[int, int | None]]

# fmt: off
_REFUSED: Numbers = {
    "ptrace": (101, 117), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "pidfd_getfd": (438, 438),
    "unshare": (272, 97), "setns": (308, 268), "mount": (165, 40), "umount2": (166, 39), "pivot_root": (155, 41),
    "chroot": (161, 51), "open_by_handle_at": (304, 265), "bpf": (321, 280), "perf_event_open": (298, 241),
    "userfaultfd": (323, 282), "io_uring_setup": (425, 425), "syslog": (103, 116), "truncate": (76, 45),
    "keyctl": (250, 219), "add_key": (248, 217), "request_key": (249, 218), "memfd_create": (319, 279),
    "inotify_add_watch": (254, 27), "fanotify_init": (300, 262), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semtimedop": (220, 192), "semctl": (66, 191),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "sched_setscheduler": (144, 119), "sched_setparam": (142, 118), "sched_setattr": (314, 274),
    "ioprio_set": (251, 30), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424), "tkill": (200, 130),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
}
# These report success and do nothing, so that honest programs still run. The first two keep every descendant in one
# process group, which one signal ends; the others could reach the host's processes and files.
_IGNORED: Numbers = {
    "setsid": (112, 157), "setpgid": (109, 154), "setpriority": (141, 140), "sched_setaffinity": (203, 122),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
}
# Ignored too where the host's files could be changed with them. See `metadata`.
_METADATA: Numbers = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
}
_INSPECTED: Numbers = {
    "socket": (41, 198), "socketpair": (53, 199), "clone": (56, 220), "clone3": (435, 435), "prlimit64": (302, 261),
    "kill": (62, 129), "tgkill": (234, 131), "fallocate": (285, 47), "ioctl": (16, 29), "fcntl": (72, 25),
}
# fmt: on

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NEWEST_KNOWN_CALL = 450  # later ones, and the x32 aliases, are reported as missing
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_ABOVE = 0x25
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x00050000
_KILL = 0x80000000
_AF_UNIX = 1
_SOCK_STREAM = 1
_NEW_NAMESPACES = 0x7E020000
_SET_FILE_FLAGS = 0x40086602
_SET_FILE_ATTRIBUTES = 0x401C5820
_SET_SIGNALLED_OWNER = (0x8901, 0x8902)  # ioctl's FIOSETOWN and SIOCSPGRP
_SET_OWNER = (8, 15)  # fcntl's F_SETOWN and F_SETOWN_EX
_EVERY_PROCESS = 0xFFFFFFFF  # -1
_SPARED_PROCESS, _SPARED_GROUP = 0x7EAD0001, 0x7EAD0002  # stand-ins, which `sparing` replaces
_DESCENDANT_PIDS = 4096
_PR_SET_SECCOMP = 22
_FILTER_MODE = 2


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _argument(index: int) -> bytes:
    return _step(_LOAD, 16 + 8 * index)


def _fail(number: int) -> bytes:
    return _step(_RETURN, _FAIL_WITH | number)


def _refusing(argument: int, values: tuple[int, ...]) -> bytes:
    """Steps that refuse a call whose argument is one of these, and otherwise go on."""
    return _argument(argument) + b"".join(_step(_IF_EQUAL, value, 0, 1) + _fail(errno.EPERM) for value in values)


def build(unix_sockets: bool, sets_metadata: bool, is_guest: bool = False, signals_near: int | None = None) -> bytes:
    """Assemble the filter.

    Args:
        unix_sockets: Allow them, where no socket of the host can be named.
        sets_metadata: Allow chmod and utime, where they can change no file of the host.
        is_guest: Refuse signals to one process and its group, which `sparing` then names.
        signals_near: Where the kernel cannot scope signals, allow only those to this process id and the next few.
    """
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"there is no system-call filter for {machine}, only for x86_64 and aarch64")
    column, architecture = _ARCHITECTURES[machine]
    allow = _step(_RETURN, _ALLOW)
    refuse = _fail(errno.EPERM)
    rules = dict.fromkeys(_REFUSED, refuse) | dict.fromkeys(_IGNORED, _fail(0))
    if not sets_metadata:
        rules |= dict.fromkeys(_METADATA, _fail(0))
        # `touch` sets a path's times to the present, and makes the file only if that fails.
        steps = [_argument(1), _step(_IF_EQUAL, 0, 3), _argument(2), _step(_IF_EQUAL, 0, 0, 1)]
        rules["utimensat"] = b"".join([*steps, _fail(errno.ENOENT), _fail(0)])
    # clone3 hides its flags behind a pointer; libc falls back to clone.
    rules["clone3"] = _fail(errno.ENOSYS)
    rules["clone"] = _argument(0) + _step(_IF_ANY_BIT, _NEW_NAMESPACES, 0, 1) + refuse + allow
    rules["prlimit64"] = _argument(0) + _step(_IF_EQUAL, 0, 0, 1) + allow + refuse
    rules["fallocate"] = _fail(errno.EOPNOTSUPP)  # it can reserve disk beyond the file-size limit
    rules["ioctl"] = _refusing(1, (_SET_FILE_FLAGS, _SET_FILE_ATTRIBUTES)) + allow
    rules["socket"] = _argument(0) + _step(_IF_EQUAL, _AF_UNIX, 0, 1) + allow + refuse if unix_sockets else refuse
    if not unix_sockets:
        # A datagram pair could still send to a named socket.
        rules["socketpair"] = _argument(1) + _step(_AND, 0xF) + _step(_IF_EQUAL, _SOCK_STREAM, 0, 1) + allow + refuse
    if signals_near is not None:
        too_high = signals_near + _DESCENDANT_PIDS
        high_enough = signals_near - 1
        steps = [_step(_IF_EQUAL, 0, 2), _step(_IF_ABOVE, too_high, 2), _step(_IF_ABOVE, high_enough, 0, 1)]
        rules["kill"] = rules["tgkill"] = b"".join([_argument(0), *steps, allow, refuse])
    if is_guest:
        for name in ("kill", "tgkill"):
            rules[name] = _refusing(0, (_SPARED_PROCESS, _SPARED_GROUP, _EVERY_PROCESS)) + rules.get(name, allow)
        # The kernel also signals whichever process is made the owner of a file.
        rules["fcntl"] = _refusing(1, _SET_OWNER) + allow
        rules["ioctl"] = _refusing(1, _SET_SIGNALLED_OWNER) + rules["ioctl"]

    program = [_step(_LOAD, 4), _step(_IF_EQUAL, architecture, 1), _step(_RETURN, _KILL), _step(_LOAD, 0)]
    program += [_step(_IF_ABOVE, _NEWEST_KNOWN_CALL, 0, 1), _fail(errno.ENOSYS)]
    numbers = _REFUSED | _IGNORED | _METADATA | _INSPECTED
    for name, action in rules.items():
        number = numbers[name][column]
        if number is not None:
            program += [_step(_IF_EQUAL, number, 0, len(action) // 8), action]
    return b"".join([*program, allow])


def sparing(program: bytes, process: int) -> bytes:
    """A guest's filter for this process. It is assembled only once, since that takes longer than a short program."""
    for stand_in, target in ((_SPARED_PROCESS, process), (_SPARED_GROUP, -process)):
        program = program.replace(struct.pack("I", stand_in), struct.pack("i", target))
    return program


def install(program: bytes) -> None:
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    prctl(_PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program) // 8, address))
