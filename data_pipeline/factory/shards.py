"""Running the fuzz and select steps on shards of functions, a task for each shard."""

import contextlib
import dataclasses
import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.datasets.checking import read_candidates, write_candidates
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.fuzz.step import FUZZER, LIMITS, PROJECT_LIMITS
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

MakeCandidate = Callable[[Function, MineConfig, "Sandboxes"], Candidate | Dropped]
_SHARDS_WANTED = 8  # where there are enough functions, so that several workers are kept busy
_SMALLEST_SHARD = 24
_LARGEST_SHARD = 96
# These decide only what becomes of a problem once it is made, so a change in them does not redo the shards.
_LATER_SETTINGS = ("heldout_fraction", "benchmarks", "contamination_share")


def map_in_shards(
    make: MakeCandidate, config: MineConfig, runner: Runner, work: Path, functions: Iterable[Function], label: str
) -> Iterator[Candidate | Dropped]:
    """Yield what `make` gives for each function, in an order that mixes the projects.

    The first N problems of a dataset are then a fair sample of it.
    """
    settings = {key: value for key, value in result_settings(config).items() if key not in _LATER_SETTINGS}
    tasks = []
    for lines in _shuffled_shards(functions, work):
        folder = task_folder(work, "select", lines, settings)
        shard = folder.with_suffix(".jsonl")
        with atomic_text(shard) as file:
            file.writelines(lines)
        tasks.append(Task(folder, functools.partial(_run_shard, make, shard, config)))
    runner.run(label, tasks)
    for task in tasks:
        yield from read_candidates(task.folder)


def _shuffled_shards(functions: Iterable[Function], work: Path) -> Iterator[list[str]]:
    """Yield each shard's JSON lines. The functions may not fit in memory, so only their file offsets are sorted."""
    with tempfile.TemporaryFile(dir=work) as spool:
        keys_and_offsets = []
        for function in functions:
            keys_and_offsets.append((unit_hash(function.task_id), spool.tell()))
            spool.write(json.dumps(dataclasses.asdict(function)).encode() + b"\n")
        keys_and_offsets.sort()

        size = min(_LARGEST_SHARD, max(_SMALLEST_SHARD, len(keys_and_offsets) // _SHARDS_WANTED))
        for start in range(0, len(keys_and_offsets), size):
            lines = []
            for _, offset in keys_and_offsets[start : start + size]:
                spool.seek(offset)
                lines.append(spool.readline().decode())
            yield lines


def _run_shard(make: MakeCandidate, shard: Path, config: MineConfig, folder: Path) -> None:
    functions = (Function.from_json(row) for _, row in read_jsonl(shard))
    with Sandboxes(config) as sandboxes:
        write_candidates(folder, (make(function, config, sandboxes) for function in functions))


class Sandboxes(contextlib.ExitStack):
    """Where drafts run, for the length of a `with` block. A worker starts only when it gets a job.

    Attributes:
        alone: Fuzzes a standalone draft.
        in_project: Judges a problem that runs inside its project. Its sandbox also fuzzes, and chooses project tests.
    """

    def __init__(self, config: MineConfig) -> None:
        super().__init__()
        self.alone = self.enter_context(Sandbox(config, LIMITS, FUZZER.readable, setup=FUZZER.setup))
        readable = [*FUZZER.readable, *CHOOSER.readable]
        judge = Judge(config, PROJECT_LIMITS, readable=readable, setup=FUZZER.setup + CHOOSER.setup)
        self.in_project = self.enter_context(judge)
