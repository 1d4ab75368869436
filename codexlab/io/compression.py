"""Opening a file whatever it is compressed with, which its first bytes tell."""

import contextlib
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<bz2>BZh\d1A)|(?P<xz>\xfd7zXZ\0)"
)


def is_compressed(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw:
        magic = _MAGIC.match(raw.peek(6))
        if magic is None:
            yield raw
        else:
            with _decompressed(magic.lastgroup, raw) as file:
                yield file


def _decompressed(kind: str | None, raw: Any) -> Any:
    if kind == "gzip":
        return gzip.open(raw)
    if kind == "xz":
        import lzma  # some Pythons are built without it

        return lzma.open(raw)
    import pyarrow  # unlike zstandard's reader, it notices a file that is cut short

    return io.BufferedReader(pyarrow.CompressedInputStream(raw, kind))
