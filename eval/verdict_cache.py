"""Each distinct program's verdict, on disk, so that it runs once and an interrupted run loses almost nothing."""

import contextlib
import errno
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path

from codexlab.io.files import remove
from codexlab.io.jsonl import Row
from codexlab.problems.sample import Sample
from codexlab.sandbox.answers import Rule
from codexlab.sandbox.connection import Execution
from codexlab.sandbox.judging import Judgement, judge_program
from codexlab.sandbox.pool import Sandbox

CACHE = ".verdicts.sqlite"
CACHE_FILES = (CACHE, f"{CACHE}-journal")
_VERDICT_KEYS = ("passed", "result", "outcome", "failure", "passed_examples")
SECONDS_BETWEEN_COMMITS = 2
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def judge(sandbox: Sandbox, sample: Sample, rule: Rule) -> Row:
    """The keys that a verdict adds to its sample."""
    if sample.row.get("finish_reason") == "prompt_too_long":
        judgement = Judgement(Execution("failed", "prompt_too_long", "the prompt is too long for the model"))
    else:
        judgement = judge_program(sandbox, sample.problem, sample.code, rule=rule)
    execution = judgement.execution
    wording = {"passed": "passed", "timeout": "timed out", "failed": f"failed: {execution.message}"}
    return {
        "passed": execution.outcome == "passed",
        "result": wording[execution.outcome],
        "outcome": execution.outcome,
        "failure": execution.kind or None,
        **({} if sample.problem.cases is None else {"passed_examples": bool(judgement.passed_examples)}),
    }


def without_verdict(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in _VERDICT_KEYS}


def program_key(sample: Sample) -> bytes:
    return hashlib.sha256(json.dumps([sample.problem.task_id, sample.code]).encode()).digest()


class VerdictCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._committed = time.monotonic()
        database.execute("CREATE TABLE IF NOT EXISTS verdicts (program BLOB PRIMARY KEY, verdict TEXT) WITHOUT ROWID")

    def get(self, key: bytes) -> Row | None:
        stored = self._database.execute("SELECT verdict FROM verdicts WHERE program = ?", (key,)).fetchone()
        return dict(json.loads(stored[0])) if stored else None

    def put(self, key: bytes, verdict: Row) -> None:
        self._database.execute("INSERT OR IGNORE INTO verdicts VALUES (?, ?)", (key, json.dumps(verdict)))
        if time.monotonic() - self._committed > SECONDS_BETWEEN_COMMITS:
            self._database.commit()
            self._committed = time.monotonic()

    def verdicts(self, sandbox: Sandbox, samples: Iterable[Sample], rule: Rule) -> Iterator[Row]:
        """In the samples' order. Those that are not known yet run now."""
        running: dict[bytes, Future[Row]] = {}

        def start(sample: Sample) -> tuple[tuple[Sample, bytes], Future[Row]]:
            key = program_key(sample)
            if stored := self.get(key):
                known: Future[Row] = Future()
                known.set_result(stored)
                return (sample, key), known
            if key not in running:
                running[key] = sandbox.submit(lambda sample: judge(sandbox, sample, rule), sample)
            return (sample, key), running[key]

        for (sample, key), verdict in sandbox.in_order(map(start, samples)):
            if running.pop(key, None):
                self.put(key, verdict)
            yield sample.row | verdict


@contextlib.contextmanager
def open_cache(folder: Path) -> Iterator[VerdictCache]:
    path = folder / CACHE
    if path.exists() and _is_damaged(path):
        remove(path)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            yield VerdictCache(database)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in _NO_ROOM:
            raise
        raise OSError(errno.ENOSPC, f"{error} in {path}") from None
    finally:
        if _is_empty(path):  # it would count as work that was begun
            remove(path)


def _is_damaged(path: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            return bool(database.execute("PRAGMA quick_check").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        return not isinstance(error, sqlite3.OperationalError)


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(path)) as database:
        return not (path.stat().st_size and database.execute("SELECT 1 FROM verdicts LIMIT 1").fetchone())
    return False
