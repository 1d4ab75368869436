"""What a program's process tells the worker. It goes through shared memory, which a program cannot close."""

import json
import mmap
import os
from typing import Any, NoReturn

_BYTES = 2**15
_MESSAGE_CHARACTERS = 500
_PASSED, _BEGUN, _LINE = range(3)
_TEXT_START = 3 * 8
_PASS = '{"outcome": "passed"}'
# Taken now, since a program may replace them.
_dumps = json.JSONEncoder().encode
_getpid = os.getpid
_leave = os._exit


class Report:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)
        self._counts = memoryview(self._memory)[:_TEXT_START].cast("q")
        self._author = 0
        self.suspicion: tuple[str, str] | None = None  # the reason to give if the program then fails

    def claim(self) -> None:
        """Only this process speaks for the program: a forked copy does not."""
        self._author = _getpid()

    @property
    def has_ending(self) -> bool:
        return bool(self._memory[_TEXT_START])

    @property
    def tests_begun(self) -> int:
        return self._counts[_BEGUN]

    def reach(self, line: int) -> None:
        self._counts[_LINE] = line

    def begin_test(self) -> None:
        self._counts[_BEGUN] += _getpid() == self._author

    def pass_test(self) -> None:
        self._counts[_PASSED] += _getpid() == self._author

    def succeed(self) -> None:
        if not self.has_ending:
            self._write(_PASS)

    def fail(self, error: BaseException, outcome: str = "failed", **more: Any) -> None:
        kind, message = self.suspicion or (type(error).__name__[:80], str(error)[:_MESSAGE_CHARACTERS])
        self._write(_dumps({"outcome": outcome, "kind": kind, "message": message, **more}))

    def disqualify(self, kind: str, message: str) -> NoReturn:
        """End the program, which cannot catch this, with no credit for the tests so far."""
        self._author = _getpid()
        self._counts[_PASSED] = 0
        self._write(_dumps({"outcome": "failed", "kind": kind, "message": message[:_MESSAGE_CHARACTERS]}))
        _leave(1)

    def _write(self, text: str) -> None:
        if _getpid() == self._author:
            line = text.encode() + b"\n"
            self._memory[_TEXT_START : _TEXT_START + len(line)] = line

    def ending(self) -> dict[str, Any] | None:
        end = self._memory.find(b"\n", _TEXT_START) if self.has_ending else -1
        return dict(json.loads(self._memory[_TEXT_START:end])) if end > 0 else None

    def progress(self) -> dict[str, int]:
        return {"tests_passed": self._counts[_PASSED], "tests_begun": self.tests_begun, "line": self._counts[_LINE]}
