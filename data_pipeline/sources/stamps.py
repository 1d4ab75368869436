"""Telling whether local files have changed, without reading hundreds of gigabytes twice."""

import hashlib
from pathlib import Path

_BYTES_BY_CONTENT = 2**28


class Stamper:
    """A source's first 256 MiB go by content, so that a copy counts as the same; the rest by size and time."""

    def __init__(self) -> None:
        self._allowance = _BYTES_BY_CONTENT

    def stamp(self, path: Path) -> tuple[int, str]:
        """The file's size, and its stamp."""
        try:
            status = path.stat()
            if not path.is_file():
                return 0, "unreadable"
            if status.st_size > self._allowance:
                return status.st_size, f"{status.st_size} {status.st_mtime_ns}"
            self._allowance -= status.st_size
            with path.open("rb", buffering=0) as file:
                if status.st_size < 2**20:
                    return status.st_size, hashlib.sha256(file.read()).hexdigest()
                return status.st_size, hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return 0, "unreadable"
