"""Messages and progress with time left, on stderr: a bar on a terminal, a line now and then in a log."""

import contextlib
import contextvars
import functools
import os
import sys
import time
from collections.abc import Iterator
from typing import Self

from tqdm import tqdm

from codexlab.io.secrets import without_secrets

_SECONDS_BETWEEN_LOG_LINES = 30
_IS_SILENCED = contextvars.ContextVar("is_silenced", default=False)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Print only warnings within the block. This is for work that runs beside other work."""
    token = _IS_SILENCED.set(True)
    try:
        yield
    finally:
        _IS_SILENCED.reset(token)


def say(message: str) -> None:
    if is_main_process() and not _IS_SILENCED.get():
        tqdm.write(without_secrets(message), file=sys.stderr)


def warn(message: str) -> None:
    if is_main_process():
        tqdm.write(f"warning: {without_secrets(message)}", file=sys.stderr)


@functools.cache
def warn_once(message: str) -> None:
    warn(message)


class Progress:
    """Shows how much of `total` is done. `done` is what an earlier run had finished."""

    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label = label
        self._total = total
        self._unit = unit
        self._done = done
        self._resumed_at = done
        self._started = time.monotonic()
        self._last_line = self._started
        self._bar = None
        if sys.stderr.isatty() and is_main_process() and not _IS_SILENCED.get():
            self._bar = tqdm(desc=f"  {label}", total=total, initial=done, unit=f" {unit}", leave=False, smoothing=0)

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(amount)
        elif now - self._last_line >= _SECONDS_BETWEEN_LOG_LINES:
            self._last_line = now
            pieces = [self._position(), self._time_left(now), note]
            say(", ".join(piece for piece in pieces if piece))

    def _position(self) -> str:
        if self._total:
            return f"  {self._label}: {self._done:,} of {self._total:,} {self._unit}"
        return f"  {self._label}: {self._done:,} {self._unit}"

    def _time_left(self, now: float) -> str:
        if not self._total or self._done == self._resumed_at:
            return ""
        seconds = (now - self._started) * (self._total - self._done) / (self._done - self._resumed_at)
        return f"{tqdm.format_interval(seconds)} left"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
