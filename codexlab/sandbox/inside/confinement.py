"""What a forked process gives up before it runs anything of its job."""

import math
import os
import resource
import signal
from typing import NamedTuple

from . import landlock, metadata, processes, seccomp
from .libc import call, prctl, set_dumpable
from .mounts import MS_BIND, FolderMount
from .pipes import WorkerSettings
from .privileges import Identity
from .scratch import FolderScratch, MountedScratch, Scratch

JOB_FD = metadata.CHANNEL_FD + 1  # the number under which a confined process finds its spec's `job_fd`
_PR_SET_PDEATHSIG = 1
_CLONE_NEWNS = 0x20000
_MAX_OPEN_FILES = 256


class ProcessSpec(NamedTuple):
    """What one confined process gets.

    Attributes:
        stdin: A descriptor, as is `stdout`.
        metadata_server: Serves the process's `chmod` and `utime`, if the process may not call them itself.
        job_fd: One more descriptor that stays open: the request's file, or a socket.
        has_guest: Whether the process must be protected from a guest.
        covered: Files that the process must not read.
        cover: The file to mount over each covered file.
        protected_pid: For a guest, the job's process, which the guest may not signal.
    """

    stdin: int
    stdout: int
    cpu_seconds: float
    metadata_server: metadata.Server | None
    job_fd: int = -1
    has_guest: bool = False
    covered: tuple[str, ...] = ()
    cover: str = ""
    protected_pid: int | None = None


class Walls:
    """Confines a worker's children. The worker makes it once, and prepares all that it can before the forks."""

    def __init__(self, settings: WorkerSettings) -> None:
        isolation = settings["isolation"]
        self._limits = settings["limits"]
        self._readable = settings["readable"]
        self._hidden = settings["hidden"]
        self._has_namespaces = isolation in ("bubblewrap", "gvisor")
        self.is_confined = isolation != "none"
        self.own_address_space = 0  # the worker's, which is not charged to a program

        self.scratch: Scratch
        if self._has_namespaces:
            self.scratch = MountedScratch(self._limits["disk_bytes"])
        else:
            self.scratch = FolderScratch(settings["folder"])

        self._landlock_version = 0  # 0 where Landlock is not used
        if isolation == "landlock":
            self._landlock_version = min(landlock.version(), settings["newest_landlock"])
        self._rulesets: dict[tuple[str, ...], int] = {}  # Landlock's, by the files that each covers
        self._mounted = ("", 0)  # the latest job's mounted folder, and its inode
        # gVisor cannot remount, and need not: its programs never run as the owner of the mount.
        self._mount = FolderMount(can_remount=isolation != "gvisor")

        self.sets_metadata = True  # whether the program may call chmod and utime itself
        if self.is_confined:
            self._identity = Identity(settings["number"])
            # Under bubblewrap the host's files are read-only. Its devices are not, and their owner could close them.
            owns_devices = os.stat(os.devnull).st_uid == (self._identity.spare_id or os.getuid())
            self.sets_metadata = isolation == "gvisor" or (isolation == "bubblewrap" and not owns_devices)
            self._filter = seccomp.build(self._has_namespaces, self.sets_metadata)
            self._guest_filter = seccomp.build(self._has_namespaces, self.sets_metadata, is_guest=True)
        if self._landlock_version:
            landlock.use_unnamed_semaphores()

        # The kernel's limit only stops a fork bomb between two of the worker's polls. The count at each poll decides.
        self._kernel_task_limit = 4 * self._limits["processes"]
        if not self.is_confined or self._identity.spare_id is None:
            self._kernel_task_limit += 2 * settings["user_tasks"]
        self._cgroup_fd = None
        if isolation == "gvisor":
            self._cgroup_fd = processes.create_cgroup(self._limits["processes"] + 8)

    def prepare(self, covered: tuple[str, ...] = (), mounted: str = "", inode: int = 0) -> None:
        """Get ready for a job: empty the scratch folder, show the mounted folder, and make Landlock's rulesets."""
        self._mount.undo()  # first, since it may lie inside the scratch folder
        is_new_folder = self.scratch.prepare() or self._mounted != (mounted, inode)
        self._mounted = (mounted, inode)
        if mounted and self._has_namespaces:
            self._mount.show_only(mounted)
        if not self._landlock_version:
            return
        # Rulesets are slow to make, so they serve the next job too, for as long as the folders are the same.
        readable = [*self._readable, mounted] if mounted else self._readable
        needed = {(), covered}
        for files in list(self._rulesets):
            if is_new_folder or files not in needed:
                os.close(self._rulesets.pop(files))
        for files in needed - self._rulesets.keys():
            self._rulesets[files] = landlock.create_ruleset(
                readable, [*self._hidden, *files], self.scratch.folders[0], self._landlock_version
            )

    def enter(self, spec: ProcessSpec) -> None:
        """Confine the calling process, which has just been forked. Each step may need what a later step gives up."""
        # A process group of its own lets the worker measure and kill the process with all its descendants.
        os.setpgid(0, 0)
        stderr = os.open(os.devnull, os.O_WRONLY)
        os.dup2(spec.stdin, 0)
        os.dup2(spec.stdout, 1)
        os.dup2(stderr, 2)
        if self._cgroup_fd is not None:
            os.write(self._cgroup_fd, str(os.getpid()).encode())

        # Mounting needs the worker's capabilities, which are dropped next.
        if spec.covered and self._has_namespaces:
            call("unshare", _CLONE_NEWNS)
            for path in filter(os.path.exists, spec.covered):
                call("mount", os.fsencode(spec.cover), os.fsencode(path), None, MS_BIND, None)
        os.chdir(self.scratch.folders[0])
        if self.is_confined:
            self._identity.assume()
        # The kernel lets no other process of the same user into the memory or the files of one that is not dumpable.
        set_dumpable(not spec.has_guest)
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

        if self._landlock_version:
            landlock.restrict(self._rulesets[spec.covered])
        self._limit_resources(spec.cpu_seconds)
        if self.is_confined:
            seccomp.install(self._filter_for(spec.protected_pid))
        _close_other_descriptors(spec)

        # Undo the worker's handling of signals.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def _limit_resources(self, cpu_seconds: float) -> None:
        limits = self._limits
        hard_limits = {
            resource.RLIMIT_CPU: math.ceil(cpu_seconds) + 2,
            resource.RLIMIT_AS: limits["memory_bytes"] + self.own_address_space,
            resource.RLIMIT_FSIZE: max(limits["disk_bytes"], limits["output_bytes"] + 1),
            resource.RLIMIT_NPROC: self._kernel_task_limit,
            resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }
        for which, hard in hard_limits.items():
            _, inherited = resource.getrlimit(which)
            if inherited != resource.RLIM_INFINITY:
                hard = min(hard, inherited)
            # At its hard limit on CPU time a process is killed with no sign of why; at the soft one, by SIGXCPU.
            soft = hard - 1 if which == resource.RLIMIT_CPU else hard
            resource.setrlimit(which, (soft, hard))

    def _filter_for(self, protected_pid: int | None) -> bytes:
        """Return the seccomp filter for the calling process."""
        is_guest = protected_pid is not None
        if 0 < self._landlock_version < landlock.FIRST_VERSION_WITH_SCOPES:
            # This Landlock cannot keep signals inside, so the filter does, and must know the process's own id.
            program = seccomp.build(
                unix_sockets=False, sets_metadata=False, is_guest=is_guest, signals_near=os.getpid()
            )
        elif is_guest:
            program = self._guest_filter
        else:
            program = self._filter
        if protected_pid is not None:
            program = seccomp.fill_in_protected_pid(program, protected_pid)
        return program


def _close_other_descriptors(spec: ProcessSpec) -> None:
    """Close all but the standard streams, the metadata channel and the job's descriptor, which get fixed numbers."""
    # The job's descriptor moves out of the way first, since it may now have either of the fixed numbers.
    job_fd = os.dup2(spec.job_fd, _MAX_OPEN_FILES - 1)
    if spec.metadata_server:
        os.dup2(spec.metadata_server.program_end.fileno(), metadata.CHANNEL_FD, inheritable=False)
        metadata.replace_calls()
    else:
        os.closerange(metadata.CHANNEL_FD, JOB_FD)
    os.dup2(job_fd, JOB_FD, inheritable=False)
    os.closerange(JOB_FD + 1, _MAX_OPEN_FILES)
