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
from codexlab.verifier.replies.samples import sample_of
from codexlab.verifier.verifier import Verifier

_SHARDS = ".grading"
GRADING_FILES = (VERDICTS, *CACHE_FILES, _SHARDS)
_SHARD_PROGRAMS = 4096
_SECONDS_BETWEEN_LOOKS = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunningConfig(SandboxConfig, ExecutorConfig):
    """Where samples run.

    Attributes:
        limits: What one sample may use; in a problem with cases, on each.
    """

    limits: Limits = Limits()

    def __post_init__(self) -> None:
        SandboxConfig.__post_init__(self)
        ExecutorConfig.__post_init__(self)


def _verifier(config: RunningConfig) -> contextlib.closing[Verifier]:
    """Its workers start when they are needed. Only `grade` and `evaluate` choose a rule, and count every test."""
    settings: Row = shared_settings(config, SandboxConfig) | {"limits": config.limits, "stop_at_first_failure": True}
    chosen = {name: getattr(config, name) for name in ("rule", "stop_at_first_failure") if hasattr(config, name)}
    return contextlib.closing(Verifier(**settings | chosen))


def write_verdicts(samples: Callable[[], Iterable[Sample]], total: int, config: RunningConfig, folder: Path) -> None:
    """Write the folder's verdicts.jsonl, in the samples' order, unless it is already there."""
    if _holds_verdicts_of(folder / VERDICTS, samples()):
        return
    with open_cache(folder) as cache, _verifier(config) as verifier:
        if config.executor != "local":
            _grade_on_cluster(samples(), cache, config, folder.resolve() / _SHARDS)
        with Progress("grading", total, "samples") as progress:

            def counted(verdict: Row) -> Row:
                progress.advance()
                return verdict

            write_jsonl(folder / VERDICTS, map(counted, cache.verdicts(verifier, samples())))


def _holds_verdicts_of(path: Path, samples: Iterable[Sample]) -> bool:
    """It may be left from samples that have since been added to, or drawn again."""
    with contextlib.suppress(CodexlabError, ValueError):
        pairs = zip(read_jsonl(path), samples, strict=True)
        # As text, in which NaN equals itself.
        return all(to_line(without_verdict(row)) == to_line(without_verdict(sample.row)) for (_, row), sample in pairs)
    return False


def forget_cache(folder: Path) -> None:
    remove(folder / CACHE)


@contextlib.contextmanager
def grading_ahead(problems: Sequence[Problem], config: RunningConfig, folder: Path) -> Iterator[None]:
    """For the length of the block, grade each problem's samples as soon as any process has stored them."""
    ended = threading.Event()
    parts = PartReader(folder)

    def grade() -> None:
        with open_cache(folder) as cache, _verifier(config) as verifier:
            while not ended.wait(_SECONDS_BETWEEN_LOOKS):
                samples = (sample_of(problems[position], row) for position, rows in parts.new_samples() for row in rows)
                for _ in cache.verdicts(verifier, samples):
                    if ended.is_set():
                        return

    with ThreadPoolExecutor(1) as thread:
        grading = thread.submit(grade if config.executor == "local" else ended.wait)
        try:
            yield
        finally:
            ended.set()
    grading.result()


def _grade_on_cluster(samples: Iterable[Sample], cache: VerdictCache, config: RunningConfig, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    waiting = (sample for sample in samples if not cache.get(program_key(sample)))
    tasks = []
    while shard := {program_key(sample): sample for sample in itertools.islice(waiting, _SHARD_PROGRAMS)}:
        path = folder / f"{digest([key.hex() for key in shard])[:24]}.pickle"
        path.write_bytes(pickle.dumps(shard))
        tasks.append(Task(path.with_suffix(""), functools.partial(_grade_shard, path, config)))
    with Runner(config, folder) as runner:
        runner.run("grading", tasks)
    for task in tasks:
        for _, row in read_jsonl(task.folder / VERDICTS):
            cache.put(bytes.fromhex(row.pop("program")), row)
    remove(folder)


def _grade_shard(path: Path, config: RunningConfig, folder: Path) -> None:
    shard: dict[bytes, Sample] = pickle.loads(path.read_bytes())
    with _verifier(config) as verifier:
        rows = ({"program": key.hex(), **judge(verifier, sample).result().to_row()} for key, sample in shard.items())
        write_jsonl(folder / VERDICTS, rows)
