"""The worker's end of its pipes to the host. A message is a header in JSON, after its length, and then raw bytes.

Every program is forked from the worker, and can search the memory that it inherits, freed memory too. So the raw bytes,
which hold tests, programs and answers, never enter the worker's heap. They pass through mappings that are then removed.
"""

import json
import mmap
import os
import struct
from typing import Any

from .libc import memory_file

LENGTH = struct.Struct("Q")


def receive_header() -> dict[str, Any]:
    prefix = bytearray(LENGTH.size)
    _fill(prefix)
    text = bytearray(*LENGTH.unpack(prefix))
    _fill(text)
    return dict(json.loads(text))


def receive_file(length: int) -> int:
    """The descriptor of a file in memory that holds the next bytes."""
    file = memory_file()
    if length:
        os.ftruncate(file, length)
        with mmap.mmap(file, length) as memory:
            _fill(memory)
    return file


def _fill(buffer: mmap.mmap | bytearray) -> None:
    with memoryview(buffer) as view:
        received = 0
        while received < len(view):
            if not (count := os.readv(0, [view[received:]])):
                raise SystemExit  # the host has hung up
            received += count


def send_header(header: dict[str, Any]) -> None:
    text = json.dumps(header).encode()
    write_bytes(1, LENGTH.pack(len(text)) + text, LENGTH.size + len(text))


def send_file(descriptor: int, length: int) -> None:
    if length:
        with mmap.mmap(descriptor, length, prot=mmap.PROT_READ) as memory:
            write_bytes(1, memory, length)


def write_bytes(descriptor: int, data: mmap.mmap | bytes, length: int) -> None:
    with memoryview(data) as view:
        written = 0
        while written < length:
            written += os.write(descriptor, view[written:length])
