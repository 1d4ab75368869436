"""Temporary folders that are removed however the process ends."""

import contextlib
import fcntl
import os
import platform
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

# Waits for the end of its input, which comes when its owner dies. The owner's children may write for a moment more.
_JANITOR = 'read line; for time in 1 2; do chmod -R u+rwx "$0"; rm -rf "$0"; sleep 1; done'


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder.

    If this process is killed, a small janitor process removes the folder. If the janitor is killed too, the next call
    on this machine removes it.
    """
    # The name holds the machine's, since locks may not reach other machines that share the temporary directory.
    prefix = f"codexlab-{zlib.crc32(platform.node().encode()):08x}-"
    _remove_abandoned(prefix)
    with contextlib.ExitStack() as cleanup:
        name = _make_locked_folder(prefix, cleanup)
        janitor = cleanup.enter_context(_start_janitor(name))
        cleanup.callback(janitor.kill)
        yield Path(name)


def _make_locked_folder(prefix: str, cleanup: contextlib.ExitStack) -> str:
    """Make a folder and lock it. The lock tells other processes that the folder is still in use."""
    while True:
        name = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True))
        try:
            lock = os.open(name, os.O_RDONLY)
            cleanup.callback(os.close, lock)
            with contextlib.suppress(OSError):  # some file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            os.stat(name)
        except FileNotFoundError:  # another process took it for abandoned before it was locked
            continue
        return name


def _start_janitor(name: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C, and of a signal to the whole group
    )


def _remove_abandoned(prefix: str) -> None:
    """Remove this user's scratch folders that no process has locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.getuid():
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(lock)
