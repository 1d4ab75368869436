"""The one place where a program may write, which the next program finds empty."""

import contextlib
import os

from . import SPARE_TMP
from .libc import call

_NOSUID_NODEV = 6
_RECURSIVE_BIND = 0x5000
_DETACH = 2
_NEW_MOUNT_NAMESPACE = 0x20000


class Scratch:
    """A folder that is untouched need not be renewed. Its time starts at zero, so any change shows."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders
        self._exists = False
        self._as_new: object = None

    def prepare(self) -> bool:
        """Make sure that the folders are as new; return whether they had to be made."""
        if self._exists and not self.is_touched():
            return False
        self.discard()
        self._create()
        self._exists = True
        for folder in self.folders:
            os.utime(folder, ns=(0, 0))
        self._as_new = self._state()
        return True

    def is_touched(self) -> bool:
        try:
            return self._state() != self._as_new
        except OSError:
            return True

    def _state(self) -> object:
        """With the names too, since a program can set the time back."""
        statuses = {folder: os.stat(folder) for folder in self.folders}
        return [(status.st_mtime_ns or os.listdir(folder), status.st_mode) for folder, status in statuses.items()]

    def discard(self) -> None:
        if self._exists:
            self._exists = False
            self._remove()

    def used_bytes(self, enough: int) -> int:
        raise NotImplementedError

    def _create(self) -> None:
        raise NotImplementedError

    def _remove(self) -> None:
        raise NotImplementedError


class MountedScratch(Scratch):
    """Fresh memory file systems over /tmp and /dev/shm, in the worker's own mount namespace."""

    def __init__(self, size: int) -> None:
        super().__init__([SPARE_TMP if os.path.isdir(SPARE_TMP) else "/tmp", "/dev/shm"])
        if os.getuid():
            # For an ordinary user, bubblewrap nests two user namespaces, and our capabilities hold in the inner only.
            call("unshare", _NEW_MOUNT_NAMESPACE)
        self._options = f"size={size},mode=1777".encode()
        # Python or a project may itself lie under /tmp, and has to show through.
        self._beneath = {
            entry.path: os.open(entry.path, os.O_PATH) for folder in self.folders for entry in os.scandir(folder)
        }

    def used_bytes(self, enough: int) -> int:
        spaces = map(os.statvfs, self.folders)
        # Empty files take kernel memory, though no blocks.
        return sum((s.f_blocks - s.f_bfree) * s.f_frsize + (s.f_files - s.f_ffree) * 1024 for s in spaces)

    def _create(self) -> None:
        for folder in self.folders:
            call("mount", b"tmpfs", folder.encode(), b"tmpfs", _NOSUID_NODEV, self._options)
        for path, descriptor in self._beneath.items():
            os.mkdir(path)
            call("mount", f"/proc/self/fd/{descriptor}".encode(), os.fsencode(path), None, _RECURSIVE_BIND, None)

    def _remove(self) -> None:
        for folder in self.folders:
            call("umount2", folder.encode(), _DETACH)


class FolderScratch(Scratch):
    """A folder on the host, inside one that only the user can enter."""

    def __init__(self, parent: str) -> None:
        super().__init__([os.path.join(parent, "work")])

    def used_bytes(self, enough: int) -> int:
        total = 0
        waiting = [self.folders[0]]
        while waiting and total <= enough:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    total += max(entry.stat(follow_symlinks=False).st_size, 1024)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        return total

    def _create(self) -> None:
        os.mkdir(self.folders[0])
        os.chmod(self.folders[0], 0o777)

    def _remove(self) -> None:
        """Empty the folder by hoisting its subfolders, so that neither depth nor permissions can stop it."""
        root = self.folders[0]
        trash = root + ".trash"
        waiting = [root]
        hoisted = 0
        os.mkdir(trash)
        os.chmod(root, 0o700)
        while waiting:
            folder = waiting.pop()
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    hoisted += 1
                    waiting.append(os.path.join(trash, str(hoisted)))
                    with contextlib.suppress(PermissionError):
                        os.chmod(entry.path, 0o700)
                    os.rename(entry.path, waiting[-1])
                else:
                    os.unlink(entry.path)
            os.rmdir(folder)
        os.rmdir(trash)
