"""A seccomp filter of system calls, assembled here because libseccomp may not be installed.

The filter is a classic BPF program. It has one register, which `_LOAD` fills with the call's number or one of its
arguments. A conditional jump skips as many instructions as its `skip_if_true` or `skip_if_false` says.
"""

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
# These have rules of their own, most of which depend on the call's arguments.
_INSPECTED: Numbers = {
    "socket": (41, 198), "socketpair": (53, 199), "clone": (56, 220), "clone3": (435, 435), "prlimit64": (302, 261),
    "kill": (62, 129), "tgkill": (234, 131), "fallocate": (285, 47), "ioctl": (16, 29), "fcntl": (72, 25),
}
# fmt: on

# For each machine, its column in the tables above and its AUDIT_ARCH value.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NEWEST_KNOWN_CALL = 450  # later ones, and the x32 aliases, are reported as missing

# Offsets in struct seccomp_data, which describes the call.
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16

# BPF's operations.
_INSTRUCTION_BYTES = 8
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_ABOVE = 0x25
_IF_ANY_BIT = 0x45
_RETURN = 0x06

# What a filter may return.
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_ERRNO = 0x00050000
_SECCOMP_RET_KILL_PROCESS = 0x80000000

# Arguments that the rules look for.
_AF_UNIX = 1
_SOCK_STREAM = 1
_SOCK_TYPE_MASK = 0xF
_CLONE_NAMESPACE_FLAGS = 0x7E020000
_SET_FILE_FLAGS = 0x40086602
_SET_FILE_ATTRIBUTES = 0x401C5820
_SET_SIGNALLED_OWNER = (0x8901, 0x8902)  # ioctl's FIOSETOWN and SIOCSPGRP
_SET_OWNER = (8, 15)  # fcntl's F_SETOWN and F_SETOWN_EX
_EVERY_PROCESS = 0xFFFFFFFF  # -1
_PROTECTED_PROCESS, _PROTECTED_GROUP = 0x7EAD0001, 0x7EAD0002  # placeholders; see `fill_in_protected_pid`
_DESCENDANT_PIDS = 4096

_PR_SET_SECCOMP = 22
_FILTER_MODE = 2


def _instruction(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)


def _load_argument(index: int) -> bytes:
    return _instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * index)


def _fail(error_number: int) -> bytes:
    return _instruction(_RETURN, _SECCOMP_RET_ERRNO | error_number)


_ALLOW = _instruction(_RETURN, _SECCOMP_RET_ALLOW)
_REFUSE = _fail(errno.EPERM)
_IGNORE = _fail(0)  # the call does nothing, and reports success


def _allow_only(value: int) -> bytes:
    """Return instructions that allow the call if the register holds `value`, and otherwise refuse it."""
    return _instruction(_IF_EQUAL, value, skip_if_false=1) + _ALLOW + _REFUSE


def _refuse_if(argument: int, values: tuple[int, ...]) -> bytes:
    """Return instructions that refuse the call if its argument is among `values`, and otherwise fall through."""
    instructions = _load_argument(argument)
    for value in values:
        instructions += _instruction(_IF_EQUAL, value, skip_if_false=1) + _REFUSE
    return instructions


def build(unix_sockets: bool, sets_metadata: bool, is_guest: bool = False, signals_near: int | None = None) -> bytes:
    """Assemble the filter.

    Args:
        unix_sockets: Allow Unix sockets. This is safe where no socket of the host can be named.
        sets_metadata: Allow chmod and utime. This is safe where they can change no file of the host.
        is_guest: Refuse signals to one process and its group, which `fill_in_protected_pid` then names.
        signals_near: Where the kernel cannot scope signals, allow only those to this process id and the next few.
    """
    rules = dict.fromkeys(_REFUSED, _REFUSE) | dict.fromkeys(_IGNORED, _IGNORE)
    if not sets_metadata:
        rules |= dict.fromkeys(_METADATA, _IGNORE)
        rules["utimensat"] = _ignore_utimensat()

    # No new namespaces. clone3 hides its flags behind a pointer, so it is reported missing: libc falls back to clone.
    rules["clone3"] = _fail(errno.ENOSYS)
    if_new_namespace = _instruction(_IF_ANY_BIT, _CLONE_NAMESPACE_FLAGS, skip_if_false=1)
    rules["clone"] = _load_argument(0) + if_new_namespace + _REFUSE + _ALLOW
    rules["prlimit64"] = _load_argument(0) + _allow_only(0)  # process 0 is the caller
    rules["fallocate"] = _fail(errno.EOPNOTSUPP)  # it can reserve disk beyond the file-size limit
    rules["ioctl"] = _refuse_if(1, (_SET_FILE_FLAGS, _SET_FILE_ATTRIBUTES)) + _ALLOW

    if unix_sockets:
        rules["socket"] = _load_argument(0) + _allow_only(_AF_UNIX)
    else:
        rules["socket"] = _REFUSE
        # A datagram pair could still send to a named socket.
        rules["socketpair"] = _load_argument(1) + _instruction(_AND, _SOCK_TYPE_MASK) + _allow_only(_SOCK_STREAM)

    if signals_near is not None:
        rules["kill"] = rules["tgkill"] = _allow_signals_near(signals_near)
    if is_guest:
        refuse_protected = _refuse_if(0, (_PROTECTED_PROCESS, _PROTECTED_GROUP, _EVERY_PROCESS))
        for name in ("kill", "tgkill"):
            rules[name] = refuse_protected + rules.get(name, _ALLOW)
        # The kernel also signals whichever process is made the owner of a file.
        rules["fcntl"] = _refuse_if(1, _SET_OWNER) + _ALLOW
        rules["ioctl"] = _refuse_if(1, _SET_SIGNALLED_OWNER) + rules["ioctl"]
    return _assemble(rules)


def _ignore_utimensat() -> bytes:
    """`touch` sets a path's times to the present, and makes the file only if that fails. So that one use must fail."""
    instructions = [
        _load_argument(1),  # the path
        _instruction(_IF_EQUAL, 0, skip_if_true=3),
        _load_argument(2),  # the times; none means the present
        _instruction(_IF_EQUAL, 0, skip_if_false=1),
        _fail(errno.ENOENT),
        _IGNORE,
    ]
    return b"".join(instructions)


def _allow_signals_near(pid: int) -> bytes:
    """Allow signals to the caller's own group, which is 0, and to ids from `pid` to `pid + _DESCENDANT_PIDS`."""
    instructions = [
        _load_argument(0),
        _instruction(_IF_EQUAL, 0, skip_if_true=2),
        _instruction(_IF_ABOVE, pid + _DESCENDANT_PIDS, skip_if_true=2),
        _instruction(_IF_ABOVE, pid - 1, skip_if_false=1),
        _ALLOW,
        _REFUSE,
    ]
    return b"".join(instructions)


def _assemble(rules: dict[str, bytes]) -> bytes:
    """Return a program that runs the rule of the call that is made, and allows a call that has no rule."""
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"there is no system-call filter for {machine}, only for x86_64 and aarch64")
    column, architecture = _ARCHITECTURES[machine]
    program = [
        # Another architecture's calls have other numbers, and would get past the rules.
        _instruction(_LOAD, _ARCHITECTURE_OFFSET),
        _instruction(_IF_EQUAL, architecture, skip_if_true=1),
        _instruction(_RETURN, _SECCOMP_RET_KILL_PROCESS),
        _instruction(_LOAD, _NUMBER_OFFSET),
        _instruction(_IF_ABOVE, _NEWEST_KNOWN_CALL, skip_if_false=1),
        _fail(errno.ENOSYS),
    ]
    numbers = _REFUSED | _IGNORED | _METADATA | _INSPECTED
    for name, rule in rules.items():
        number = numbers[name][column]
        if number is not None:
            program.append(_instruction(_IF_EQUAL, number, skip_if_false=len(rule) // _INSTRUCTION_BYTES))
            program.append(rule)
    program.append(_ALLOW)
    return b"".join(program)


def fill_in_protected_pid(program: bytes, pid: int) -> bytes:
    """Return a guest's filter with the id of the process that the guest may not signal.

    The filter is assembled only once, with placeholders, since assembling takes longer than a short program does.
    """
    for placeholder, target in ((_PROTECTED_PROCESS, pid), (_PROTECTED_GROUP, -pid)):
        program = program.replace(struct.pack("I", placeholder), struct.pack("i", target))
    return program


def install(program: bytes) -> None:
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    sock_fprog = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, address)
    prctl(_PR_SET_SECCOMP, _FILTER_MODE, sock_fprog)
