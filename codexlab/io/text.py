"""Opening users' files, which may be compressed, as bytes or as text."""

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

# A file's name cannot be trusted for this: browsers and HTTP clients decompress a download and keep its ".gz".
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<bz2>BZh\d1A)|(?P<xz>\xfd7zXZ\0)"
)


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_COMPRESSION_MAGIC.match(file.read(6)))


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[Any]:
    """Open a file for reading bytes, and decompress it if it is compressed."""
    with path.open("rb") as raw:
        magic = _COMPRESSION_MAGIC.match(raw.peek(6))
        if magic is None:
            yield raw
        else:
            with _decompress(raw, magic.lastgroup) as file:
                yield file


def _decompress(raw: Any, compression: str | None) -> Any:
    if compression == "gzip":
        return gzip.open(raw)
    if compression == "xz":
        import lzma  # some Pythons are built without it

        return lzma.open(raw)
    import pyarrow  # unlike zstandard's reader, it notices a file that is cut short

    return io.BufferedReader(pyarrow.CompressedInputStream(raw, compression))


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict", newline: str | None = None) -> Iterator[TextIO]:
    """Open a file for reading text. An error while it is read becomes a `CodexlabError` that names the file."""
    try:
        with open_binary(path) as binary:
            encoding = json.detect_encoding(binary.peek(4)[:4])  # UTF-8, or the UTF-16 or UTF-32 that Windows saves
            yield io.TextIOWrapper(binary, encoding, errors, newline)
    except UnicodeDecodeError as error:
        raise CodexlabError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise CodexlabError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        if not _is_decompression_error(error):
            raise
        raise CodexlabError(f"{path} is a damaged or incomplete compressed file ({error}). Fetch it again.") from None


def _is_decompression_error(error: Exception) -> bool:
    """The decompressors raise OSError with no errno, or errors of their own."""
    if isinstance(error, OSError):
        return error.errno is None
    return isinstance(error, EOFError | zlib.error) or type(error).__name__ == "LZMAError"


def read_limited(path: Path, limit: int, errors: str = "strict", newline: str | None = None) -> str:
    """Return a file's whole text, which may have at most `limit` characters."""
    with open_text(path, errors, newline) as file:
        text = file.read(limit + 1)
    require(len(text) <= limit, f"{path} is longer than the limit of {limit:,} characters.")
    return text
