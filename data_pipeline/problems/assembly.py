"""From candidates to a dataset: verify them in shards, drop duplicates and benchmarks, and split by project."""

import collections
import dataclasses
import functools
import pickle
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.decontamination import Benchmarks, DecontaminationConfig
from codexlab.data_pipeline.heldout import choose_groups
from codexlab.data_pipeline.problems.checking import check_shard, read_candidates
from codexlab.data_pipeline.problems.duplicates import Duplicates
from codexlab.data_pipeline.problems.leaks import Leaks
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import write_dataset
from codexlab.problems.problem import HELDOUT, TRAIN, Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.settings.checks import require_fraction

WORK = ".work"
_SHARD_CANDIDATES = 256
_SHARD_BYTES = 2**25


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig(SandboxConfig, ExecutorConfig, DecontaminationConfig):
    """How problems are verified, screened and split.

    Attributes:
        heldout_fraction: The share of problems, in whole projects, that is marked heldout and never trained on.
    """

    heldout_fraction: float = 0.1

    def __post_init__(self) -> None:
        for part in (SandboxConfig, ExecutorConfig, DecontaminationConfig):
            part.__post_init__(self)
        require_fraction(self, "heldout_fraction")


def assemble(
    candidates: Iterable[Candidate | Dropped],
    benchmarks: Benchmarks,
    config: DatasetConfig,
    limits: Limits,
    seeds: Sequence[int],
    runner: Runner,
    out: Path,
    stage: str,
    own_sources: Collection[str] = (),
    earlier: Sequence[Row] = (),
) -> Row:
    """Write the folder's problems, its dropped ones and its dataset, and return their counts."""
    (out / WORK).mkdir(exist_ok=True)
    tasks = []
    for shard in _shards(candidates):
        folder = task_folder(out / WORK, "check", repr(shard), config.isolation, vars(limits), seeds)
        path = folder.with_suffix(".pickle")
        path.write_bytes(pickle.dumps(shard))
        tasks.append(Task(folder, functools.partial(check_shard, path, config, limits, seeds)))
    runner.run("verifying", tasks)
    projects: dict[str, str] = {}

    def verified() -> Iterator[Problem | Dropped]:
        for each in (each for task in tasks for each in read_candidates(task.folder)):
            if isinstance(each, Candidate):
                projects[each.problem.task_id] = each.project or each.problem.task_id
            yield each.problem if isinstance(each, Candidate) else each

    # The split needs every project's size first. Only the drops are remembered: the problems may not fit in memory.
    duplicates = Duplicates()
    dropped = dict[str, Dropped]()
    sizes: collections.Counter[str] = collections.Counter()

    def kept() -> Iterator[Problem]:
        return (each for each in verified() if isinstance(each, Problem) and each.task_id not in dropped)

    for each in benchmarks.screen(kept()):
        if isinstance(each, Dropped):
            dropped[each.task_id] = each
        elif first := duplicates.earlier(each):
            dropped[each.task_id] = Dropped.of(each, "duplicate", first)
        elif not each.split:
            sizes[projects[each.task_id]] += 1

    held = _held_out(sizes, config.heldout_fraction)

    def split_of(problem: Problem) -> str:
        return problem.split or (HELDOUT if projects[problem.task_id] in held else TRAIN)

    leaks = Leaks()
    for split, visit in ((HELDOUT, leaks.hold_out), (TRAIN, leaks.search)):
        for problem in (each for each in kept() if split_of(each) == split):
            visit(problem)

    def decided(each: Problem) -> Problem | Dropped:
        if holder := leaks.found.get(each.task_id):
            return Dropped.of(each, "solution_in_prompt", holder)
        return dropped.get(each.task_id) or dataclasses.replace(each, split=split_of(each))

    rows = (decided(each) if isinstance(each, Problem) else each for each in verified())
    return write_dataset(out, rows, stage, benchmarks.names, earlier, own_sources)


def _shards(candidates: Iterable[Candidate | Dropped]) -> Iterator[list[Candidate | Dropped]]:
    shard: list[Candidate | Dropped] = []
    count = size = 0
    for each in candidates:
        shard.append(each)
        count = count + isinstance(each, Candidate)
        size = size + len(pickle.dumps(each))
        if count >= _SHARD_CANDIDATES or size >= _SHARD_BYTES:
            yield shard
            shard = []
            count = 0
            size = 0
    yield shard


def _held_out(sizes: collections.Counter[str], fraction: float) -> set[str]:
    shuffled = sorted(sizes.items(), key=lambda each: unit_hash("heldout", each[0]))
    return set(choose_groups(shuffled, fraction * sizes.total(), most=sizes.total() - 1))
