"""The one place where a program may write, which the next program finds empty."""

import contextlib
import os

from . import SPARE_TMP
from .libc import call

_MS_NOSUID_NODEV = 6
_MS_BIND_REC = 0x5000
_MNT_DETACH = 2
_CLONE_NEWNS = 0x20000
_MIN_FILE_BYTES = 1024  # an empty file takes kernel memory, though no blocks


class Scratch:
    """A program's writable folders. They are made anew only if a program has touched them.

    Each folder's modification time starts at zero, so any change shows.
    """

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders
        self._exists = False
        self._fresh_state: object = None

    def prepare(self) -> bool:
        """Make sure that the folders are as new; return whether they had to be made."""
        if self._exists and not self.is_touched():
            return False
        self.discard()
        self._create()
        self._exists = True
        for folder in self.folders:
            os.utime(folder, ns=(0, 0))
        self._fresh_state = self._state()
        return True

    def is_touched(self) -> bool:
        try:
            return self._state() != self._fresh_state
        except OSError:
            return True

    def _state(self) -> object:
        state = []
        for folder in self.folders:
            status = os.stat(folder)
            # A time of zero proves nothing, since a program can set the time back. The names are compared then.
            names = os.listdir(folder) if status.st_mtime_ns == 0 else None
            state.append((status.st_mtime_ns, names, status.st_mode))
        return state

    def discard(self) -> None:
        if self._exists:
            self._exists = False
            self._remove()

    def used_bytes(self, stop_above: int) -> int:
        """Return the space that the folders take. Counting may stop once the total is above `stop_above`."""
        raise NotImplementedError

    def _create(self) -> None:
        raise NotImplementedError

    def _remove(self) -> None:
        raise NotImplementedError


class MountedScratch(Scratch):
    """Fresh memory file systems over /tmp and /dev/shm, in the worker's own mount namespace."""

    def __init__(self, size: int) -> None:
        tmp = SPARE_TMP if os.path.isdir(SPARE_TMP) else "/tmp"
        super().__init__([tmp, "/dev/shm"])
        if os.getuid() != 0:
            # For an ordinary user, bubblewrap nests two user namespaces, and our capabilities hold in the inner only.
            call("unshare", _CLONE_NEWNS)
        self._options = f"size={size},mode=1777".encode()
        # Python or a project may itself lie under /tmp, and has to show through.
        self._mounted_over: dict[str, int] = {}
        for folder in self.folders:
            for entry in os.scandir(folder):
                self._mounted_over[entry.path] = os.open(entry.path, os.O_PATH)

    def used_bytes(self, stop_above: int) -> int:
        total = 0
        for folder in self.folders:
            space = os.statvfs(folder)
            total += (space.f_blocks - space.f_bfree) * space.f_frsize
            total += (space.f_files - space.f_ffree) * _MIN_FILE_BYTES
        return total

    def _create(self) -> None:
        for folder in self.folders:
            call("mount", b"tmpfs", folder.encode(), b"tmpfs", _MS_NOSUID_NODEV, self._options)
        for path, descriptor in self._mounted_over.items():
            os.mkdir(path)
            call("mount", f"/proc/self/fd/{descriptor}".encode(), os.fsencode(path), None, _MS_BIND_REC, None)

    def _remove(self) -> None:
        for folder in self.folders:
            call("umount2", folder.encode(), _MNT_DETACH)


class FolderScratch(Scratch):
    """A folder on the host, inside one that only the user can enter."""

    def __init__(self, parent: str) -> None:
        super().__init__([os.path.join(parent, "work")])

    def used_bytes(self, stop_above: int) -> int:
        total = 0
        pending = [self.folders[0]]
        while pending and total <= stop_above:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    total += max(entry.stat(follow_symlinks=False).st_size, _MIN_FILE_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        return total

    def _create(self) -> None:
        os.mkdir(self.folders[0])
        os.chmod(self.folders[0], 0o777)

    def _remove(self) -> None:
        """Delete the folder. Each subfolder is first moved to the top, so neither depth nor permissions can stop it."""
        root = self.folders[0]
        trash = root + ".trash"
        pending = [root]
        moved = 0
        os.mkdir(trash)
        os.chmod(root, 0o700)
        while pending:
            folder = pending.pop()
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    moved += 1
                    pending.append(os.path.join(trash, str(moved)))
                    with contextlib.suppress(PermissionError):
                        os.chmod(entry.path, 0o700)
                    os.rename(entry.path, pending[-1])
                else:
                    os.unlink(entry.path)
            os.rmdir(folder)
        os.rmdir(trash)
