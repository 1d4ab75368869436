"""What a forked process gives up before it runs anything of its job."""

import math
import os
import resource
import signal
from typing import Any, NamedTuple

from . import landlock, metadata, processes, seccomp
from .libc import call, prctl, set_dumpable
from .privileges import Identity
from .scratch import FolderScratch, MountedScratch, Scratch

KEPT = metadata.CHANNEL + 1  # the number that a place's `descriptor` gets
_PR_SET_PDEATHSIG = 1
_NEW_MOUNT_NAMESPACE = 0x20000
_BIND = 0x1000
_OPEN_FILES = 256


class Place(NamedTuple):
    """What one process gets.

    Attributes:
        stdin: A descriptor, as is `stdout`.
        descriptor: One more that stays open.
        has_guest: Whether it is to be closed to a guest.
        covered: Files that it must not read.
        cover: The file to put over them.
        spared: The process that it is the guest of.
    """

    stdin: int
    stdout: int
    cpu_seconds: float
    requests: metadata.Requests | None
    descriptor: int = -1
    has_guest: bool = False
    covered: tuple[str, ...] = ()
    cover: str = ""
    spared: int | None = None


class Walls:
    """Made once in the worker, which prepares all that it can before the forks."""

    def __init__(self, settings: dict[str, Any]) -> None:
        isolation = settings["isolation"]
        self._limits = settings["limits"]
        self._readable = settings["readable"]
        self._hidden = settings["hidden"]
        self._has_namespaces = isolation in ("bubblewrap", "gvisor")
        self.scratch: Scratch = (
            MountedScratch(self._limits["disk_bytes"]) if self._has_namespaces else FolderScratch(settings["folder"])
        )
        self.is_confined = isolation != "none"
        self._landlock = min(landlock.version(), settings["newest_landlock"]) if isolation == "landlock" else 0
        self._rulesets: dict[tuple[str, ...], int] = {}  # by the files that each covers
        self.sets_metadata = True  # whether the program may call chmod and utime itself
        if self.is_confined:
            self._identity = Identity(settings["number"])
            # Under bubblewrap the host's files are read-only. Its devices are not, and their owner could close them.
            owns_devices = os.stat(os.devnull).st_uid == (self._identity.spare_id or os.getuid())
            self.sets_metadata = isolation == "gvisor" or (isolation == "bubblewrap" and not owns_devices)
            self._filter = seccomp.build(self._has_namespaces, self.sets_metadata)
            self._guests_filter = seccomp.build(self._has_namespaces, self.sets_metadata, is_guest=True)
        if self._landlock:
            landlock.use_unnamed_semaphores()
        # The kernel's limit only stops a fork bomb between two looks; the count taken at each look decides.
        self._task_backstop = 4 * self._limits["processes"]
        if not self.is_confined or self._identity.spare_id is None:
            self._task_backstop += 2 * settings["user_tasks"]
        self._task_group = processes.limited_group(self._limits["processes"] + 8) if isolation == "gvisor" else None
        self.own_address_space = 0  # the worker's, which is not charged to a program

    def prepare(self, covered: tuple[str, ...] = ()) -> None:
        """Before a job: an empty folder, and Landlock's rules, which are slow to make and so serve the next job too."""
        is_renewed = self.scratch.prepare()
        if not self._landlock:
            return
        for outdated in [key for key in self._rulesets if is_renewed or key not in ((), covered)]:
            os.close(self._rulesets.pop(outdated))
        for key in {(), covered} - self._rulesets.keys():
            hidden = [*self._hidden, *key]
            self._rulesets[key] = landlock.ruleset(self._readable, hidden, self.scratch.folders[0], self._landlock)

    def enter(self, place: Place) -> None:
        os.setpgid(0, 0)
        for target, source in enumerate([place.stdin, place.stdout, os.open(os.devnull, os.O_WRONLY)]):
            os.dup2(source, target)
        if self._task_group is not None:
            os.write(self._task_group, str(os.getpid()).encode())
        if place.covered and self._has_namespaces:
            call("unshare", _NEW_MOUNT_NAMESPACE)
            for path in filter(os.path.exists, place.covered):
                call("mount", os.fsencode(place.cover), os.fsencode(path), None, _BIND, None)
        os.chdir(self.scratch.folders[0])
        if self.is_confined:
            self._identity.assume()
        # The kernel lets no other process of the same user into the memory or the files of one that is not dumpable.
        set_dumpable(not place.has_guest)
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._landlock:
            landlock.restrict(self._rulesets[place.covered])
        self._limit_resources(place.cpu_seconds)
        if self.is_confined:
            seccomp.install(self._filter_for(place.spared))
        _keep_descriptors(place)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def _limit_resources(self, cpu_seconds: float) -> None:
        limits = self._limits
        for which, value in {
            resource.RLIMIT_CPU: math.ceil(cpu_seconds) + 2,
            resource.RLIMIT_AS: limits["memory_bytes"] + self.own_address_space,
            resource.RLIMIT_FSIZE: max(limits["disk_bytes"], limits["output_bytes"] + 1),
            resource.RLIMIT_NPROC: self._task_backstop,
            resource.RLIMIT_NOFILE: _OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            ceiling = resource.getrlimit(which)[1]
            limit = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            # At its hard limit on CPU time a process is killed with no sign of why; at the soft one, by SIGXCPU.
            resource.setrlimit(which, (limit - (which == resource.RLIMIT_CPU), limit))

    def _filter_for(self, spared: int | None) -> bytes:
        program = self._filter if spared is None else self._guests_filter
        if 0 < self._landlock < landlock.SCOPES_SIGNALS:
            program = seccomp.build(False, False, is_guest=spared is not None, signals_near=os.getpid())
        return program if spared is None else seccomp.sparing(program, spared)


def _keep_descriptors(place: Place) -> None:
    """Close all but the streams, the way to the worker and the place's own, which get fixed numbers."""
    own = os.dup2(place.descriptor, _OPEN_FILES - 1)  # out of the way first, since it may now have either number
    if place.requests:
        os.dup2(place.requests.programs_end.fileno(), metadata.CHANNEL, inheritable=False)
        metadata.replace_calls()
    else:
        os.closerange(metadata.CHANNEL, KEPT)
    os.dup2(own, KEPT, inheritable=False)
    os.closerange(KEPT + 1, _OPEN_FILES)
