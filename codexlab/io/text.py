"""Users' files as text."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError, require


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict", newline: str | None = None) -> Iterator[TextIO]:
    """As `open`, for a file that may be compressed. What goes wrong while it is read is told with its name."""
    try:
        with open_binary(path) as binary:
            encoding = json.detect_encoding(binary.peek(4)[:4])  # UTF-8, or the UTF-16 or UTF-32 that Windows saves
            yield io.TextIOWrapper(binary, encoding, errors, newline)
    except UnicodeDecodeError as error:
        raise CodexlabError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise CodexlabError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        # The decompressors raise OSError with no errno, or errors of their own.
        is_damage = isinstance(error, EOFError | zlib.error) or type(error).__name__ == "LZMAError"
        if is_damage or (isinstance(error, OSError) and error.errno is None):
            raise CodexlabError(
                f"{path} is a damaged or incomplete compressed file ({error}). Fetch it again."
            ) from None
        raise


def read_limited(path: Path, most: int, errors: str = "strict", newline: str | None = None) -> str:
    """The whole of a file of up to `most` characters."""
    with open_text(path, errors, newline) as file:
        text = file.read(most + 1)
    require(len(text) <= most, f"{path} is longer than the limit of {most:,} characters.")
    return text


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
