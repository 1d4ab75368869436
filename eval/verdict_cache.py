"""A cache of verdicts on disk, so that each distinct program runs once and an interrupted run loses little."""

import contextlib
import errno
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from codexlab.io.files import remove
from codexlab.io.jsonl import Row
from codexlab.problems.sample import Sample
from codexlab.sandbox.pool import in_order
from codexlab.verifier.verdict import VERDICT_KEYS, Verdict
from codexlab.verifier.verifier import Verifier

T = TypeVar("T")
CACHE = ".verdicts.sqlite"
CACHE_FILES = (CACHE, f"{CACHE}-journal")
SECONDS_BETWEEN_COMMITS = 2
_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def judge(verifier: Verifier, sample: Sample) -> Future[Verdict]:
    """Start grading the sample. A sample whose prompt was too long for the model fails without being run."""
    if sample.row.get("finish_reason") != "prompt_too_long":
        return verifier.submit(sample.problem, sample.code)
    verdict = Verdict(
        outcome="failed",
        failure="prompt_too_long",
        message="the prompt is too long for the model",
        passed_examples=None if sample.problem.cases is None else False,
    )
    return _completed_future(verdict)


def _completed_future(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future


def without_verdict(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in VERDICT_KEYS}


def program_key(sample: Sample) -> bytes:
    problem = sample.problem
    parts = [problem.task_id, sample.code]
    if problem.environment:
        parts += [problem.environment, problem.path, *problem.project_tests]
    return hashlib.sha256(json.dumps(parts).encode()).digest()


class VerdictCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._last_commit = time.monotonic()
        database.execute("CREATE TABLE IF NOT EXISTS verdicts (program BLOB PRIMARY KEY, verdict TEXT) WITHOUT ROWID")

    def get(self, key: bytes) -> Row | None:
        stored = self._database.execute("SELECT verdict FROM verdicts WHERE program = ?", (key,)).fetchone()
        if stored is None:
            return None
        return dict(json.loads(stored[0]))

    def put(self, key: bytes, verdict: Row) -> None:
        self._database.execute("INSERT OR IGNORE INTO verdicts VALUES (?, ?)", (key, json.dumps(verdict)))
        if time.monotonic() - self._last_commit > SECONDS_BETWEEN_COMMITS:
            self._database.commit()
            self._last_commit = time.monotonic()

    def verdicts(self, verifier: Verifier, samples: Iterable[Sample]) -> Iterator[Row]:
        """Yield each sample's row with its verdict added, in order. Programs that are not in the cache run now."""
        running: dict[bytes, Future[Verdict]] = {}

        def start(sample: Sample) -> tuple[tuple[Sample, bytes], Future[Any]]:
            key = program_key(sample)
            if stored := self.get(key):
                return (sample, key), _completed_future(stored)
            if key not in running:  # identical samples share one run
                running[key] = judge(verifier, sample)
            return (sample, key), running[key]

        for (sample, key), verdict in in_order(map(start, samples), verifier.workers):
            row = verdict.to_row() if isinstance(verdict, Verdict) else verdict
            if key in running:
                del running[key]
                self.put(key, row)
            yield sample.row | row


@contextlib.contextmanager
def open_cache(folder: Path) -> Iterator[VerdictCache]:
    """Open the folder's cache, starting afresh if it is damaged."""
    path = folder / CACHE
    if path.exists() and _is_damaged(path):
        remove(path)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            yield VerdictCache(database)
    except sqlite3.OperationalError as error:
        primary_code = error.sqlite_errorcode & 0xFF
        if primary_code not in _DISK_FULL_CODES:
            raise
        raise OSError(errno.ENOSPC, f"{error} in {path}") from None
    finally:
        if _is_empty(path):  # an empty cache would make the folder look like unfinished work
            remove(path)


def _is_damaged(path: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            return bool(database.execute("PRAGMA quick_check").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        return not isinstance(error, sqlite3.OperationalError)  # a locked or unreadable file is not damaged


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(path)) as database:
        if path.stat().st_size == 0:
            return True
        return database.execute("SELECT 1 FROM verdicts LIMIT 1").fetchone() is None
    return False
