"""Showing a job its one mounted folder, where a worker has a mount namespace of its own."""

import os

from .libc import call

MS_BIND = 0x1000
_MS_REMOUNT_READ_ONLY = 0x21
_MNT_DETACH = 2


class FolderMount:
    """An empty file system over a folder's parent, with that folder alone bound back.

    The worker makes the mount, and not each process for itself, since older gVisor has only one mount namespace.
    """

    def __init__(self, can_remount: bool) -> None:
        self._can_remount = can_remount
        self._parent = b""  # which is hidden now

    def show_only(self, folder: str) -> None:
        parent = os.fsencode(os.path.dirname(folder))
        os.chdir(folder)  # by which it can still be named once it is hidden
        call("mount", b"tmpfs", parent, b"tmpfs", 0, b"mode=755")
        self._parent = parent
        os.mkdir(folder)
        call("mount", b".", os.fsencode(folder), None, MS_BIND, None)  # which is read-only, as its source is
        os.chdir("/")
        if self._can_remount:
            call("mount", None, parent, None, MS_BIND | _MS_REMOUNT_READ_ONLY, None)

    def undo(self) -> None:
        """Remove the mount, with whatever has covered files inside it."""
        if self._parent:
            call("umount2", self._parent, _MNT_DETACH)
            self._parent = b""
