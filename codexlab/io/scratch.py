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
    """After a kill, a small process removes it. If that was killed too, the next call on this machine does."""
    # Locks may not reach other machines that share the folder.
    prefix = f"codexlab-{zlib.crc32(platform.node().encode()):08x}-"
    _remove_abandoned(prefix)
    with contextlib.ExitStack() as cleanup:
        while True:
            name = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True))
            with contextlib.suppress(FileNotFoundError):  # another process took it for abandoned before it was locked
                lock = os.open(name, os.O_RDONLY)
                cleanup.callback(os.close, lock)
                with contextlib.suppress(OSError):  # some file systems have no locks
                    fcntl.flock(lock, fcntl.LOCK_EX)
                os.stat(name)
                break
        janitor = cleanup.enter_context(_start_janitor(name))
        cleanup.callback(janitor.kill)
        yield Path(name)


def _start_janitor(name: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C, and of a signal to the whole group
    )


def _remove_abandoned(prefix: str) -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.getuid():
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(lock)
