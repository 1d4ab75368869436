"""A Python file's bytes as text."""

import codecs
import io
import tokenize


def declared_encoding(data: bytes) -> str:
    """Return the encoding that the byte-order mark or the coding cookie states. Without either, it is UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves; `tokenize` refuses it
        return "utf-16"
    if b"\n" not in data:  # `readline` would take a file with CR line endings for one line
        data = data.replace(b"\r", b"\n")
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    return encoding


def normalise_text(text: str) -> str:
    """Remove a byte-order mark, and turn every line ending into a newline."""
    text = text.removeprefix("\ufeff")
    if "\r" not in text:
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_source(data: bytes) -> str | None:
    """Return a Python file's text, or None if it is not valid in its declared encoding."""
    try:
        return normalise_text(data.decode(declared_encoding(data)))
    except (SyntaxError, UnicodeError, LookupError):
        return None
