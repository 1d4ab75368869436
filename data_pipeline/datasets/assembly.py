"""From candidates to a dataset: verify them in shards, drop duplicates and benchmarks, and split by project."""

import collections
import dataclasses
import functools
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.behaviour import ProblemTests, cross_test, is_lone_function
from codexlab.data_pipeline.datasets.checking import Conditions, check_shard, read_candidates
from codexlab.data_pipeline.datasets.duplicates import Duplicates
from codexlab.data_pipeline.datasets.leaks import Leaks
from codexlab.data_pipeline.datasets.templates import Templates
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import Provenance, write_dataset
from codexlab.problems.problem import HELDOUT, TRAIN, Problem
from codexlab.sandbox.config import SandboxConfig
from codexlab.screening.benchmarks import Benchmarks, DecontaminationConfig
from codexlab.screening.heldout import choose_groups
from codexlab.screening.licenses import check_identifiers
from codexlab.screening.screen import Screen, redacted_drop
from codexlab.settings.checks import require_fraction

WORK = ".work"  # the tasks' folders, until the dataset is finished
CASES = "cases.jsonl"
_SHARD_CANDIDATES = 256
_SHARD_BYTES = 2**25
_SOLUTIONS_AT_A_TIME = 4096  # that are run on benchmarks' tests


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
    conditions: Conditions,
    runner: Runner,
    out: Path,
    provenance: Provenance,
    thins_templates: bool = False,
    forbidden_tests: Sequence[ProblemTests] = (),
) -> Row:
    """Write the folder's problems, its dropped ones and its dataset, and return their counts.

    A problem is dropped if its solution passes one of `forbidden_tests`, which are benchmarks' tests.
    """
    pool = _Pool(verify(candidates, config, conditions, runner, out / WORK))
    if forbidden_tests:
        pool.drop_passing(forbidden_tests, config, runner, out / WORK)
    project_sizes = pool.drop_unfit(Screen(benchmarks, config.licenses), thins_templates)
    pool.held_out_projects = _choose_held_out(project_sizes, config.heldout_fraction)
    pool.drop_leaked()

    counts = write_dataset(out, pool.outcomes(), dataclasses.replace(provenance, screened_against=benchmarks.names))
    if pool.has_cases:
        write_jsonl(out / CASES, map(cases_row, pool.kept()))
    if redacted := len(pool.redacted - pool.dropped.keys()):
        counts["redacted"] = redacted
    return counts


def verify(
    candidates: Iterable[Candidate | Dropped], config: DatasetConfig, conditions: Conditions, runner: Runner, work: Path
) -> list[Path]:
    """Run the candidates' references, and return the folders that hold the outcomes."""
    work.mkdir(exist_ok=True)
    tasks = []
    for shard in _shards(candidates):
        folder = task_folder(work, "verify", repr(shard), config.isolation, repr(conditions))
        path = folder.with_suffix(".pickle")
        path.write_bytes(pickle.dumps(shard))
        tasks.append(Task(folder, functools.partial(check_shard, path, config, conditions)))
    runner.run("verifying", tasks)
    return [task.folder for task in tasks]


def _shards(candidates: Iterable[Candidate | Dropped]) -> Iterator[list[Candidate | Dropped]]:
    """What is already dropped takes no work. It goes along so that the order is kept."""
    shard: list[Candidate | Dropped] = []
    count = 0
    size = 0
    for candidate in candidates:
        shard.append(candidate)
        size += len(pickle.dumps(candidate))
        if isinstance(candidate, Candidate):
            count += 1
        if count >= _SHARD_CANDIDATES or size >= _SHARD_BYTES:
            yield shard
            shard = []
            count = 0
            size = 0
    yield shard


class _Pool:
    """The verified candidates. They may not fit in memory, so each pass reads them again, and only drops are kept."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self.dropped: dict[str, Dropped] = {}  # by task id
        self.redacted: set[str] = set()
        self.has_cases = False
        self.held_out_projects: set[str] = set()

    def drop_passing(self, tests: Sequence[ProblemTests], config: SandboxConfig, runner: Runner, work: Path) -> None:
        """Drop each problem whose solution passes a benchmark problem's tests."""
        functions = filter(is_lone_function, (candidate.problem for candidate in self.kept()))
        while problems := list(itertools.islice(functions, _SOLUTIONS_AT_A_TIME)):
            solved = cross_test(problems, tests, config, runner, work)
            for problem in problems:
                if task_ids := solved[problem.task_id]:
                    self.dropped[problem.task_id] = Dropped.of(problem, "solves_benchmark", min(task_ids))

    def drop_unfit(self, screen: Screen, thins_templates: bool) -> collections.Counter[str]:
        """Drop what the screen rejects, and repeats. Return the sizes of the projects that have no split yet."""
        duplicates = Duplicates()
        templates = Templates()
        project_sizes: collections.Counter[str] = collections.Counter()
        for candidate in self.kept():
            problem = candidate.problem
            self.has_cases |= bool(candidate.tests)
            if candidate.is_redacted:
                self.redacted.add(problem.task_id)
            if rejection := screen.rejection(problem):
                self.dropped[problem.task_id] = rejection
            elif first := duplicates.earlier(problem):
                self.dropped[problem.task_id] = Dropped.of(problem, "duplicate", first)
            elif thins_templates and (why := templates.surplus(problem.project, problem.task_id, problem.reference)):
                self.dropped[problem.task_id] = Dropped.of(problem, "template", why)
            elif not problem.split:
                project_sizes[problem.project] += 1
        return project_sizes

    def drop_leaked(self) -> None:
        """Drop each held-out problem whose solution a training problem gives away."""
        leaks = Leaks()
        for problem in self._kept_in(HELDOUT):
            leaks.hold_out(problem)
        for problem in self._kept_in(TRAIN):
            leaks.search(problem)
        if not leaks.found:
            return
        for problem in self._kept_in(HELDOUT):
            if leak := leaks.found.get(problem.task_id):
                self.dropped[problem.task_id] = Dropped.of(problem, leak.reason, leak.through)

    def kept(self) -> Iterator[Candidate]:
        for candidate in self._read():
            if isinstance(candidate, Candidate) and candidate.problem.task_id not in self.dropped:
                yield candidate

    def outcomes(self) -> Iterator[Problem | Dropped]:
        """Yield what became of every candidate, in their order."""
        for candidate in self._read():
            if isinstance(candidate, Dropped):
                yield redacted_drop(candidate)
            elif candidate.problem.task_id in self.dropped:
                yield redacted_drop(self.dropped[candidate.problem.task_id])
            else:
                yield dataclasses.replace(candidate.problem, split=self._split_of(candidate.problem))

    def _kept_in(self, split: str) -> Iterator[Problem]:
        return (candidate.problem for candidate in self.kept() if self._split_of(candidate.problem) == split)

    def _split_of(self, problem: Problem) -> str:
        if problem.split:
            return problem.split
        return HELDOUT if problem.project in self.held_out_projects else TRAIN

    def _read(self) -> Iterator[Candidate | Dropped]:
        for folder in self._folders:
            yield from read_candidates(folder)


def _choose_held_out(project_sizes: collections.Counter[str], fraction: float) -> set[str]:
    """Take projects in the order of a hash of their names. At least one problem is left to train on."""
    names = sorted(project_sizes, key=lambda name: unit_hash("heldout", name))
    shuffled = [(name, project_sizes[name]) for name in names]
    total = project_sizes.total()
    return set(choose_groups(shuffled, fraction * total, most=total - 1))


def cases_row(candidate: Candidate) -> Row:
    return {
        "task_id": candidate.problem.task_id,
        "tests": [dataclasses.asdict(case) for case in candidate.tests],
        "examples": [dataclasses.asdict(case) for case in candidate.examples],
    }
