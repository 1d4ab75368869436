"""The worker's end of its pipes to the host. A message is a header in JSON, after its length, and then raw bytes.

Every program is forked from the worker, and can search the memory that it inherits, freed memory too. So the raw bytes,
which hold tests, programs and answers, never enter the worker's heap. They pass through mappings that are then removed.
"""

import json
import mmap
import os
import struct
from collections.abc import Sequence
from typing import Any, TypedDict

from .libc import memory_file

LENGTH = struct.Struct("Q")


class WorkerLimits(TypedDict):
    """`Limits`, with sizes in bytes."""

    cpu_seconds: float
    wall_seconds: float
    processes: int
    memory_bytes: int
    disk_bytes: int
    output_bytes: int


class WorkerSettings(TypedDict):
    """The host's first message. The worker answers with an empty header when it is ready."""

    isolation: str
    folder: str  # the worker's temporary folder on the host
    readable: list[str]
    hidden: list[str]  # paths inside the readable ones that programs must not read
    module_path: list[str]
    libraries: list[str]  # to import before the first fork
    setup: str  # code to run before the first fork
    number: int  # picks the spare user id
    user_tasks: int  # the processes and threads that the user already runs
    newest_landlock: int
    limits: WorkerLimits


class JobHeader(TypedDict):
    """A `Job`'s settings. The request, the attachment and stdin follow as raw bytes, of the lengths given here."""

    function: str
    guest: str
    key: int
    covered: Sequence[str]
    cover: str
    mounted: str
    mounted_inode: int  # tells the folder from one that is made later at the same path
    time_factor: float
    step_factor: float | None
    factor_after_ending: float | None
    request_bytes: int
    attachment_bytes: int
    stdin_bytes: int | None


class ReplyHeader(TypedDict):
    """How a job ended. The report and stdout follow as raw bytes, of the lengths given here."""

    confinement_error: str  # why a process could not be confined, or ""
    exceeded_limit: str | None
    exit_codes: list[int]  # of the job's process, and then of its guest
    seconds: float  # of CPU time
    report_bytes: int
    stdout_bytes: int


def receive_header() -> Any:
    prefix = bytearray(LENGTH.size)
    _read_into(prefix)
    (length,) = LENGTH.unpack(prefix)
    text = bytearray(length)
    _read_into(text)
    return dict(json.loads(text))


def receive_file(length: int) -> int:
    """Read the host's next `length` bytes into a file in memory, and return the file's descriptor."""
    file = memory_file()
    if length:
        os.ftruncate(file, length)
        with mmap.mmap(file, length) as memory:
            _read_into(memory)
    return file


def _read_into(buffer: mmap.mmap | bytearray) -> None:
    with memoryview(buffer) as view:
        received = 0
        while received < len(view):
            count = os.readv(0, [view[received:]])
            if not count:
                raise SystemExit  # the host has hung up
            received += count


def send_header(header: ReplyHeader | dict[str, Any]) -> None:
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
