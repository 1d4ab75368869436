"""From candidates to a dataset: verify them in shards, drop duplicates and benchmarks, and split by project."""

import collections
import dataclasses
import functools
import pickle
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.checking import check_shard, read_candidates
from codexlab.data_pipeline.datasets.duplicates import Duplicates
from codexlab.data_pipeline.datasets.leaks import Leaks
from codexlab.data_pipeline.heldout import choose_groups
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import write_dataset
from codexlab.problems.problem import HELDOUT, TRAIN, Problem
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.screening.benchmarks import Benchmarks, DecontaminationConfig
from codexlab.screening.licenses import check_identifiers
from codexlab.screening.screen import Screen, redacted_drop
from codexlab.settings.checks import require_fraction

WORK = ".work"
_SHARD_CANDIDATES = 256
_SHARD_BYTES = 2**25


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig(SandboxConfig, ExecutorConfig, DecontaminationConfig):
    """How problems are verified, screened and split.

    Attributes:
        heldout_fraction: The share of problems, in whole projects, that is marked heldout and never trained on.
        licenses: Keep only problems under these SPDX identifiers, such as [MIT, BSD-3-Clause]. By default, all.
    """

    heldout_fraction: float = 0.1
    licenses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for part in (SandboxConfig, ExecutorConfig, DecontaminationConfig):
            part.__post_init__(self)
        require_fraction(self, "heldout_fraction")
        check_identifiers(self.licenses)


def assemble(
    candidates: Iterable[Candidate | Dropped],
    benchmarks: Benchmarks,
    config: DatasetConfig,
    limits: Limits,
    seed: int,
    runner: Runner,
    out: Path,
    stage: str,
    own_sources: Collection[str] = (),
    earlier: Sequence[Row] = (),
    test_sets: Collection[str] = (),
) -> Row:
    """Write the folder's problems, its dropped ones and its dataset, and return their counts."""
    (out / WORK).mkdir(exist_ok=True)
    tasks = []
    for shard in _shards(candidates):
        folder = task_folder(out / WORK, "check", repr(shard), config.isolation, vars(limits), seed)
        path = folder.with_suffix(".pickle")
        path.write_bytes(pickle.dumps(shard))
        tasks.append(Task(folder, functools.partial(check_shard, path, config, limits, seed)))
    runner.run("verifying", tasks)
    redacted: set[str] = set()

    def verified() -> Iterator[Problem | Dropped]:
        for each in (each for task in tasks for each in read_candidates(task.folder)):
            if isinstance(each, Candidate) and each.is_redacted:
                redacted.add(each.problem.task_id)
            yield each.problem if isinstance(each, Candidate) else each

    # The split needs every project's size first. Only the drops are remembered: the problems may not fit in memory.
    duplicates = Duplicates()
    dropped = dict[str, Dropped]()
    sizes: collections.Counter[str] = collections.Counter()

    def kept() -> Iterator[Problem]:
        return (each for each in verified() if isinstance(each, Problem) and each.task_id not in dropped)

    screen = Screen(benchmarks, config.licenses)
    for each in kept():
        if rejection := screen.rejection(each):
            dropped[each.task_id] = rejection
        elif first := duplicates.earlier(each):
            dropped[each.task_id] = Dropped.of(each, "duplicate", first)
        elif not each.split:
            sizes[each.project] += 1

    held = _held_out(sizes, config.heldout_fraction)

    def split_of(problem: Problem) -> str:
        return problem.split or (HELDOUT if problem.project in held else TRAIN)

    leaks = Leaks()
    for split, visit in ((HELDOUT, leaks.hold_out), (TRAIN, leaks.search)):
        for problem in (each for each in kept() if split_of(each) == split):
            visit(problem)

    def decided(each: Problem) -> Problem | Dropped:
        if leak := leaks.found.get(each.task_id):
            return Dropped.of(each, *leak)
        return dropped.get(each.task_id) or dataclasses.replace(each, split=split_of(each))

    rows = (decided(each) if isinstance(each, Problem) else each for each in verified())
    screened = (redacted_drop(each) if isinstance(each, Dropped) else each for each in rows)
    counts = write_dataset(out, screened, stage, benchmarks.names, earlier, own_sources, test_sets)
    return counts | ({"redacted": count} if (count := len(redacted - dropped.keys() - leaks.found.keys())) else {})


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
