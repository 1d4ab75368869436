"""Users' files as text."""

import codecs
import contextlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from codexlab.io.compression import open_binary
from codexlab.io.errors import CodexlabError


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a user's text file, telling compression and encoding from its first bytes."""
    try:
        with open_binary(path) as binary:
            is_utf16 = binary.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            yield io.TextIOWrapper(binary, "utf-16" if is_utf16 else "utf-8-sig")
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
