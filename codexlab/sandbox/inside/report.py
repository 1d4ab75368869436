"""What a job's process tells the host. It goes through shared memory, so it outlasts a process that is killed."""

import json
import mmap
import os
import struct
from typing import Any, NamedTuple

# The memory holds a row of numbers, then the ending as JSON, then an attachment. Untouched pages cost nothing.
_NUMBERS = struct.Struct("16q")
_STEPS, _ENDING_LENGTH, _ATTACHMENT_LENGTH, _FIRST_COUNTER = range(4)
_ENDING_START = _NUMBERS.size
_ATTACHMENT_START = 2**15
_TOTAL_BYTES = 2**25
_MAX_MESSAGE_CHARACTERS = 500
# Taken now, since a program may replace them.
_dumps = json.JSONEncoder().encode
_getpid = os.getpid


class Report:
    """The shared memory of one job: its ending (passed, or failed and why), its counters and an attachment."""

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, _TOTAL_BYTES)

    # For the job's process.

    def claim(self) -> None:
        """Make the calling process the only one that writes the ending: a forked copy of it does not."""
        self._owner_pid = _getpid()
        self._numbers = memoryview(self.memory)[: _NUMBERS.size].cast("q")
        self.counters = self._numbers[_FIRST_COUNTER:]

    def begin_step(self) -> None:
        """Tell the worker to restart the clock for the job's `step_factor`."""
        self._numbers[_STEPS] += 1

    def succeed(self) -> None:
        if not self.has_ending:
            self._write_ending({"outcome": "passed"})

    def fail(self, kind: str, message: str, **details: Any) -> None:
        self._write_ending(
            {"outcome": "failed", "kind": kind[:80], "message": message[:_MAX_MESSAGE_CHARACTERS], **details}
        )

    def _write_ending(self, ending: dict[str, Any]) -> None:
        if _getpid() == self._owner_pid:
            text = _dumps(ending).encode()
            self.memory[_ENDING_START : _ENDING_START + len(text)] = text
            self._numbers[_ENDING_LENGTH] = len(text)

    def attach(self, data: bytes) -> None:
        self.memory[_ATTACHMENT_START : _ATTACHMENT_START + len(data)] = data
        self._numbers[_ATTACHMENT_LENGTH] = len(data)

    # For the worker too, which looks at the numbers alone.

    def clear(self) -> None:
        self.memory[: _NUMBERS.size] = bytes(_NUMBERS.size)

    @property
    def has_ending(self) -> bool:
        return self._number(_ENDING_LENGTH) > 0

    @property
    def steps(self) -> int:
        return self._number(_STEPS)

    @property
    def used_bytes(self) -> int:
        """How much of the memory to send to the host. The lengths are clamped, since a program may have forged them."""
        attachment_length = self._number(_ATTACHMENT_LENGTH)
        if attachment_length > 0:
            return min(_ATTACHMENT_START + attachment_length, _TOTAL_BYTES)
        ending_length = max(self._number(_ENDING_LENGTH), 0)
        return min(_ENDING_START + ending_length, _TOTAL_BYTES)

    def _number(self, position: int) -> int:
        return int(_NUMBERS.unpack_from(self.memory)[position])


class ReportContents(NamedTuple):
    ending: dict[str, Any]  # empty if there was none
    counters: tuple[int, ...]
    attachment: bytes


def read_report(data: bytes) -> ReportContents:
    """Parse a report, on the host. A program that ran in the job's own process may have written anything there."""
    numbers = _NUMBERS.unpack_from(data)
    try:
        ending = dict(json.loads(data[_ENDING_START : _ENDING_START + numbers[_ENDING_LENGTH]]))
    except (ValueError, TypeError, RecursionError):
        ending = {}
    return ReportContents(ending, numbers[_FIRST_COUNTER:], data[_ATTACHMENT_START:])
