"""Messages over a socket: JSON, after its length."""

import json
import os
import struct
import sys
from typing import Any

_LONGEST_MESSAGE = 2**28
_LENGTH = struct.Struct("Q")
_READ_AT_ONCE = 2**16
_MOST_DIGITS = 640  # parsing a decimal takes quadratic time, so long integers are written in hexadecimal
# Without `ensure_ascii`, two lone surrogates stay two characters.
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unread = bytearray()

    def send(self, message: Any) -> None:
        text = _to_json(message).encode(errors="surrogatepass")
        frame = _LENGTH.pack(len(text)) + text
        sent = os.write(self._descriptor, frame)
        while sent < len(frame):
            sent += os.write(self._descriptor, memoryview(frame)[sent:])

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._take(_LENGTH.size))
        if length > _LONGEST_MESSAGE:
            raise ValueError(f"a message is longer than {_LONGEST_MESSAGE >> 20} MiB")
        text = self._take(length).decode(errors="surrogatepass")
        usual_limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(_MOST_DIGITS)
        try:
            return _from_json(text)
        finally:
            sys.set_int_max_str_digits(usual_limit)

    def _take(self, length: int) -> bytearray:
        """Memory grows with the bytes that arrive, and not with the length that was announced."""
        while len(self._unread) < length:
            if not (piece := os.read(self._descriptor, _READ_AT_ONCE)):
                raise EOFError
            self._unread += piece
        taken = self._unread[:length]
        del self._unread[:length]
        return taken
