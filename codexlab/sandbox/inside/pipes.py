"""The worker's end of its pipes to the host. A message is a header in JSON, after its length, and then raw bytes.

Every program is forked from the worker, and can search the memory that it inherits, freed memory too. So the raw bytes,
which hold tests, programs and answers, never enter the worker's heap. They pass through mappings that are then removed.
"""

import json
import mmap
import os
import struct
from typing import Any

LENGTH = struct.Struct("Q")


def receive_header() -> dict[str, Any]:
    with receive_bytes(LENGTH.size) as prefix:
        (length,) = LENGTH.unpack(prefix)
    with receive_bytes(length) as text:
        return dict(json.loads(text[:]))


def receive_bytes(length: int) -> mmap.mmap:
    memory = mmap.mmap(-1, length or 1, mmap.MAP_PRIVATE)
    with memoryview(memory) as view:
        received = 0
        while received < length:
            if not (count := os.readv(0, [view[received:length]])):
                raise SystemExit  # the host has hung up
            received += count
    return memory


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
