"""Running samples against their tests: here, on a cluster, or while they are still being drawn."""

import contextlib
import dataclasses
import functools
import itertools
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task
from codexlab.eval.verdict_cache import (
    CACHE,
    CACHE_FILES,
    VerdictCache,
    judge,
    open_cache,
    program_key,
    without_verdict,
)
from codexlab.io.errors import CodexlabError
from codexlab.io.files import remove, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.progress import Progress
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.problems.sample import VERDICTS, Sample
from codexlab.sampling.store import PartReader
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.settings.identity import shared_settings
from codexlab.verifier.replies.samples import sample_from_row
from codexlab.verifier.verifier import Verifier

_SHARDS = ".grading"
GRADING_FILES = (VERDICTS, *CACHE_FILES, _SHARDS)
_PROGRAMS_PER_SHARD = 4096
_POLL_SECONDS = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunningConfig(SandboxConfig, ExecutorConfig):
    """Where samples run.

    Attributes:
        limits: What one sample may use. In a problem with cases, the limits apply to each case.
    """

    limits: Limits = Limits()

    def __post_init__(self) -> None:
        SandboxConfig.__post_init__(self)
        ExecutorConfig.__post_init__(self)


def _open_verifier(config: RunningConfig) -> contextlib.closing[Verifier]:
    """Return a verifier with the config's settings. Its workers start only when they are needed."""
    settings: Row = shared_settings(config, SandboxConfig) | {"limits": config.limits, "stop_at_first_failure": True}
    # Only the configs of `grade` and `evaluate` choose a rule, and can count every test.
    for name in ("rule", "stop_at_first_failure"):
        if hasattr(config, name):
            settings[name] = getattr(config, name)
    return contextlib.closing(Verifier(**settings))


def write_verdicts(samples: Callable[[], Iterable[Sample]], total: int, config: RunningConfig, folder: Path) -> None:
    """Write the folder's verdicts.jsonl, in the samples' order, unless it is already there.

    `samples` is a function because the samples are read more than once, and are never all in memory.
    """
    if _verdicts_are_current(folder / VERDICTS, samples()):
        return
    with open_cache(folder) as cache, _open_verifier(config) as verifier:
        if config.executor != "local":
            _grade_on_cluster(samples(), cache, config, folder.resolve() / _SHARDS)
        with Progress("grading", total, "samples") as progress:
            write_jsonl(folder / VERDICTS, _with_progress(cache.verdicts(verifier, samples()), progress))


def _with_progress(verdicts: Iterable[Row], progress: Progress) -> Iterator[Row]:
    for verdict in verdicts:
        progress.advance()
        yield verdict


def _verdicts_are_current(path: Path, samples: Iterable[Sample]) -> bool:
    """Return whether the file has verdicts for exactly these samples, which may have been added to or drawn again."""
    try:
        for (_, verdict), sample in zip(read_jsonl(path), samples, strict=True):
            # The rows are compared as text, in which NaN equals itself.
            if to_line(without_verdict(verdict)) != to_line(without_verdict(sample.row)):
                return False
    except (CodexlabError, ValueError):  # the file is missing or damaged, or has another number of lines
        return False
    return True


def remove_cache(folder: Path) -> None:
    remove(folder / CACHE)


@contextlib.contextmanager
def grading_in_background(problems: Sequence[Problem], config: RunningConfig, folder: Path) -> Iterator[None]:
    """While the block runs, grade each problem's samples into the cache as soon as any process has stored them."""
    if config.executor != "local":  # a cluster grades everything afterwards
        yield
        return
    stop = threading.Event()
    parts = PartReader(folder)

    def new_samples() -> Iterator[Sample]:
        for position, rows in parts.new_samples():
            for row in rows:
                yield sample_from_row(problems[position], row)

    def grade_until_stopped() -> None:
        with open_cache(folder) as cache, _open_verifier(config) as verifier:
            while not stop.wait(_POLL_SECONDS):
                for _ in cache.verdicts(verifier, new_samples()):
                    if stop.is_set():
                        return

    with ThreadPoolExecutor(1) as thread:
        grading = thread.submit(grade_until_stopped)
        try:
            yield
        finally:
            stop.set()
    grading.result()  # raises the thread's error, if it had one


def _grade_on_cluster(samples: Iterable[Sample], cache: VerdictCache, config: RunningConfig, folder: Path) -> None:
    """Grade the samples that the cache lacks, a shard for each task, and put their verdicts in the cache."""
    folder.mkdir(exist_ok=True)
    ungraded = (sample for sample in samples if not cache.get(program_key(sample)))
    tasks = []
    while batch := list(itertools.islice(ungraded, _PROGRAMS_PER_SHARD)):
        shard = {program_key(sample): sample for sample in batch}
        # A shard is named after its programs, so that a resumed run finds the shards that were finished.
        name = digest([key.hex() for key in shard])[:24]
        shard_path = folder / f"{name}.pickle"
        shard_path.write_bytes(pickle.dumps(shard))
        tasks.append(Task(folder / name, functools.partial(_grade_shard, shard_path, config)))
    with Runner(config, folder) as runner:
        runner.run("grading", tasks)
    for task in tasks:
        for _, row in read_jsonl(task.folder / VERDICTS):
            key = bytes.fromhex(row.pop("program"))
            cache.put(key, row)
    remove(folder)


def _grade_shard(shard_path: Path, config: RunningConfig, folder: Path) -> None:
    shard: dict[bytes, Sample] = pickle.loads(shard_path.read_bytes())
    with _open_verifier(config) as verifier:
        rows = ({"program": key.hex(), **judge(verifier, sample).result().to_row()} for key, sample in shard.items())
        write_jsonl(folder / VERDICTS, rows)
