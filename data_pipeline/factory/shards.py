"""Running the fuzz and select steps on shards of functions, a task for each shard."""

import contextlib
import dataclasses
import functools
import itertools
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from codexlab.data_pipeline.datasets.checking import read_candidates, write_candidates
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.fuzz.step import FUZZER, LIMITS, PROJECT_FUZZER, PROJECT_LIMITS
from codexlab.data_pipeline.factory.records import Function
from codexlab.data_pipeline.factory.select.project_tests import CHOOSER
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.files import atomic_text
from codexlab.io.jsonl import read_jsonl
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.sandbox.pool import Sandbox
from codexlab.settings.identity import result_settings
from codexlab.verifier.judge import Judge

T = TypeVar("T")
MakeCandidates = Callable[[Sequence[Function], MineConfig, "Sandboxes"], list[Candidate | Dropped]]
_SHARDS_WANTED = 8  # where there are enough functions, so that several workers are kept busy
_SMALLEST_SHARD = 24
_LARGEST_SHARD = 96
# These decide only what becomes of a problem once it is made, so a change in them does not redo the shards.
_LATER_SETTINGS = ("heldout_fraction", "benchmarks", "contamination_share")


def map_in_shards(
    make: MakeCandidates, config: MineConfig, runner: Runner, work: Path, functions: Iterable[Function], label: str
) -> Iterator[Candidate | Dropped]:
    """Yield what `make` gives for the functions, a module at a time, in an order that mixes the projects.

    The first N problems of a dataset are then a fair sample of it.
    """
    settings = {key: value for key, value in result_settings(config).items() if key not in _LATER_SETTINGS}
    tasks = []
    for lines in _shards(functions, work):
        folder = task_folder(work, "select", lines, settings)
        shard = folder.with_suffix(".jsonl")
        with atomic_text(shard) as file:
            file.writelines(lines)
        tasks.append(Task(folder, functools.partial(_run_shard, make, shard, config)))
    runner.run(label, tasks)

    candidates = itertools.chain.from_iterable(read_candidates(task.folder) for task in tasks)
    with _sorted_on_disk(candidates, lambda candidate: unit_hash(_task_id(candidate)), work) as (shuffled, _):
        yield from shuffled


def _task_id(candidate: Candidate | Dropped) -> str:
    return candidate.problem.task_id if isinstance(candidate, Candidate) else candidate.task_id


def _group_of(function: Function) -> float:
    """Functions that stay in one module are fuzzed together. The key is a hash, so that shards cost about the same."""
    home = function.drafts[-1].home
    return unit_hash(home.environment, home.path) if home else unit_hash(function.task_id)


def _shards(functions: Iterable[Function], work: Path) -> Iterator[list[str]]:
    """Yield each shard's JSON lines."""
    with _sorted_on_disk(functions, _group_of, work) as (grouped, count):
        size = min(_LARGEST_SHARD, max(_SMALLEST_SHARD, count // _SHARDS_WANTED))
        while shard := list(itertools.islice(grouped, size)):
            yield [json.dumps(dataclasses.asdict(function)) + "\n" for function in shard]


@contextlib.contextmanager
def _sorted_on_disk(items: Iterable[T], key: Callable[[T], float], work: Path) -> Iterator[tuple[Iterator[T], int]]:
    """Give the items in order, and their number. They may not fit in memory, so only their offsets are sorted."""
    with tempfile.TemporaryFile(dir=work) as spool:
        keys_and_offsets = []
        for item in items:
            keys_and_offsets.append((key(item), spool.tell()))
            pickle.dump(item, spool)

        def in_order() -> Iterator[T]:
            for _, offset in sorted(keys_and_offsets):
                spool.seek(offset)
                yield pickle.load(spool)

        yield in_order(), len(keys_and_offsets)


def _run_shard(make: MakeCandidates, shard: Path, config: MineConfig, folder: Path) -> None:
    functions = (Function.from_json(row) for _, row in read_jsonl(shard))
    with Sandboxes(config) as sandboxes:
        results = (make(list(group), config, sandboxes) for _, group in itertools.groupby(functions, _group_of))
        write_candidates(folder, itertools.chain.from_iterable(results))


class Sandboxes(contextlib.ExitStack):
    """Where drafts run, for the length of a `with` block. A worker starts only when it gets a job.

    Attributes:
        alone: Fuzzes a standalone draft.
        in_project: Judges a problem that runs inside its project. Its sandbox also fuzzes, and chooses project tests.
    """

    def __init__(self, config: MineConfig) -> None:
        super().__init__()
        self.alone = self.enter_context(Sandbox(config, LIMITS, FUZZER.readable, setup=FUZZER.setup))
        readable = [*PROJECT_FUZZER.readable, *CHOOSER.readable]
        judge = Judge(
            config, PROJECT_LIMITS, readable=readable, setup=FUZZER.setup + PROJECT_FUZZER.setup + CHOOSER.setup
        )
        self.in_project = self.enter_context(judge)
