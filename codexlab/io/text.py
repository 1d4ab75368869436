"""Users' files as text."""

import contextlib
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from codexlab.io.compression import open_binary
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
