"""Messages over a socket: JSON, after its length."""

import json
import os
import struct
import sys
from typing import Any

_MAX_MESSAGE_BYTES = 2**28
_LENGTH = struct.Struct("Q")
_READ_BYTES = 2**16
_MAX_INT_DIGITS = 640  # parsing a decimal takes quadratic time, so long integers are written in hexadecimal
# Without `ensure_ascii`, two lone surrogates stay two characters.
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Channel:
    """Carries messages over a socket. Each message is JSON, after its length."""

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
        (length,) = _LENGTH.unpack(self._read_exactly(_LENGTH.size))
        if length > _MAX_MESSAGE_BYTES:
            raise ValueError(f"a message is longer than {_MAX_MESSAGE_BYTES >> 20} MiB")
        text = self._read_exactly(length).decode(errors="surrogatepass")
        usual_limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(_MAX_INT_DIGITS)
        try:
            return _from_json(text)
        finally:
            sys.set_int_max_str_digits(usual_limit)

    def _read_exactly(self, length: int) -> bytearray:
        # Memory grows with the bytes that arrive, and not with the length that was announced.
        while len(self._unread) < length:
            chunk = os.read(self._descriptor, _READ_BYTES)
            if not chunk:
                raise EOFError
            self._unread += chunk
        data = self._unread[:length]
        del self._unread[:length]
        return data
