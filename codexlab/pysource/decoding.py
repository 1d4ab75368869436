"""A Python file's bytes as text."""

import io
import tokenize


def declared_encoding(data: bytes) -> str:
    """By the byte-order mark or the coding cookie."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    return tokenize.detect_encoding(io.BytesIO(data if b"\n" in data else data.replace(b"\r", b"\n")).readline)[0]


def normalised(text: str) -> str:
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def decode_source(data: bytes) -> str | None:
    try:
        return normalised(data.decode(declared_encoding(data)))
    except (SyntaxError, UnicodeError, LookupError):
        return None
