"""`problems import`."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.assembly import CASES, WORK, DatasetConfig, assemble
from codexlab.data_pipeline.datasets.behaviour import STRICT_NGRAMS, BenchmarkTests
from codexlab.data_pipeline.datasets.checking import Conditions
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import forget_tasks
from codexlab.eval.preparing import prepare_environments
from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names
from codexlab.io.json_limits import long_integers
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.migrations.inputs import fingerprint_with_null_columns
from codexlab.problems.archives import ArchiveFinder
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import DATASET_FILES, Provenance, made_with
from codexlab.problems.forms.conversion import ImportOptions
from codexlab.problems.forms.humaneval import humaneval_problem
from codexlab.problems.problem import HELDOUT, TRAIN, Problem, TaskIds
from codexlab.problems.registry import candidate_from, is_published_problem, is_test_row
from codexlab.problems.sets import PROBLEMS, is_test_split, locate_problems
from codexlab.pysource.cases import CallCase
from codexlab.sandbox.config import Limits
from codexlab.sandbox.selftest import choose_isolation
from codexlab.screening.benchmarks import Benchmarks, DecontaminationConfig
from codexlab.screening.screen import redacted_problem, redacted_text

_MOST_SOLUTIONS = 10  # of one problem. The first that passes is its reference
_MOST_CASES = 50  # of a contest problem, from the start


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportConfig(DatasetConfig):
    """How imported problems are screened and verified.

    Attributes:
        test_splits: Also import the rows of benchmarks' test splits. Never score a model on what it was trained on.
        strict_screen: Also drop a problem that shares a run of words with a benchmark, or a function that passes the
            tests of a problem of HumanEval or of benchmarks. Use it for collections of exercises.
        limits: What one reference solution may use.
    """

    test_splits: bool = False
    strict_screen: bool = False
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strict_screen:
            require(self.benchmarks, "strict_screen needs benchmarks, but that list is empty.")
            require(not self.test_splits, "strict_screen would drop the problems that test_splits keeps. Choose one.")


def import_problems(
    files: Sequence[StrPath] | StrPath, out: StrPath, config: ImportConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Read contest problems or problems in HumanEval's form, and keep those with a solution that passes in the sandbox.

    Args:
        files: APPS, CodeContests, TACO, LeetCodeDataset, MBPP, KodCode or HumanEval-form rows as JSON Lines, JSON or
            Parquet; APPS's folders; or stages' folders.
        out: The folder for problems.jsonl, dropped.jsonl and the dataset.
        config: How the references are run.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ImportConfig()
    names = as_names(files)
    benchmarks = Benchmarks.of(config, config.test_splits, STRICT_NGRAMS if config.strict_screen else None)
    benchmark_tests = BenchmarkTests(config if config.strict_screen else DecontaminationConfig(benchmarks=()))
    inputs = {"files": check_files(names), "benchmarks": benchmarks.fingerprint}
    if config.strict_screen:
        inputs["benchmark_tests"] = benchmark_tests.fingerprint
    older = {"files": lambda stored: stored == fingerprint_with_null_columns(map(_read_file, names))}
    paths = [locate_problems(name)[1] for name in names]
    reads = [*paths, *benchmarks.paths]
    stage = "problems import"
    with Output(out, stage, [*DATASET_FILES, CASES], config, inputs, overwrite, reads, also_valid=older) as output:
        if output.reused:
            return output.reused
        choose_isolation(config.isolation)
        prepare_environments(_in_project_problems(names), config)
        folder = output.path.resolve()
        test_sets: list[str] = []  # filled as the candidates are read
        candidates = _candidates(names, config, test_sets)
        provenance = Provenance(stage, inputs=paths, test_sets=test_sets, tested_against=benchmark_tests.names)
        conditions = Conditions(config.limits, seed=0)
        with Runner(config, folder / WORK) as runner:
            counts = assemble(
                candidates,
                benchmarks,
                config,
                conditions,
                runner,
                folder,
                provenance,
                forbidden_tests=benchmark_tests.tests,
            )
        forget_tasks(folder / WORK)
        if left_out := counts["dropped"].get("test_split"):
            warn(f"{left_out:,} rows are from a benchmark's test split, and are left out. --test_splits imports them.")
        return output.finish(counts)


def check_files(names: Sequence[str]) -> str:
    """Read every row, so that a bad line is named before any work starts, and return the files' fingerprint."""
    fingerprint = ""
    for source in names:
        name, path, rows, subset = locate_problems(source)
        fingerprint = digest([fingerprint, subset, is_test_split(name, path)])
        before = fingerprint
        options = ImportOptions(name, False, True, max_solutions=0, max_cases=1)  # converting solutions takes time
        for place, row in rows:
            candidate_from(row, place, options)
            set_columns = {key: value for key, value in row.items() if value is not None}
            with long_integers():
                fingerprint = digest([fingerprint, repr(set_columns)])
        # A stage may have kept nothing. Its funnel still counts where folders are merged.
        require(fingerprint != before or made_with(path), f"{path} holds no problems.")
    return fingerprint


def _read_file(source: str) -> tuple[str, bool, Iterator[Row]]:
    name, path, rows, subset = locate_problems(source)
    return subset, is_test_split(name, path), (row for _, row in rows)


def _in_project_problems(names: Sequence[str]) -> Iterator[Problem]:
    for source in names:
        _, path, rows, subset = locate_problems(source)
        archives = ArchiveFinder(path)
        for place, row in rows:
            is_chosen = not subset or subset in (row.get("subset"), row.get("split"))
            if is_chosen and row.get("environment") and not is_published_problem(row):
                yield archives.attach(humaneval_problem(row, place))


def _splits_by_project(names: Sequence[str]) -> dict[str, str]:
    """A project that one file holds out is held out of all, unless a stage has itself split that project by file."""
    splits: dict[str, str] = {}
    for source in names:
        _, path, rows, _ = locate_problems(source)
        marked: dict[str, set[str]] = {TRAIN: set(), HELDOUT: set()}
        for place, row in rows:
            if row.get("split") in (TRAIN, HELDOUT) and row.get("source") and not is_published_problem(row):
                marked[row["split"]].add(humaneval_problem(row, place).project)
        held_out = marked[HELDOUT]
        if _may_be_split_by_file(path):
            held_out = held_out - marked[TRAIN]
        splits = dict.fromkeys(marked[TRAIN], TRAIN) | splits | dict.fromkeys(held_out, HELDOUT)
    return splits


def _may_be_split_by_file(path: Path) -> bool:
    """Return whether a stage may have put one project's problems in both splits on purpose."""
    counts = made_with(path) or {}
    stages = {step["stage"] for step in counts.get("funnel", ())}
    return "projects_in_both_splits" in counts or (bool(stages) and "problems import" not in stages)


def _candidates(names: Sequence[str], config: ImportConfig, test_sets: list[str]) -> Iterator[Candidate | Dropped]:
    """Yield the files' rows as candidates, and add to `test_sets` the benchmarks whose test rows are among them."""
    task_ids = TaskIds()
    splits = _splits_by_project(names)
    for source in names:
        name, path, rows, subset = locate_problems(source)
        options = ImportOptions(name, is_test_split(name, path), config.test_splits, _MOST_SOLUTIONS, _MOST_CASES)
        archives = ArchiveFinder(path)
        recorded_cases = _RecordedCases(path)
        has_subset = not subset
        for place, row in rows:
            candidate = candidate_from(row, place, options)
            tests, examples = recorded_cases.take(row.get("task_id"))
            if isinstance(candidate, Dropped):
                yield candidate
            elif not subset or subset in (candidate.problem.subset, candidate.problem.split):
                has_subset = True
                if is_test_row(row, place, options) and name not in test_sets:
                    test_sets.append(name)
                problem = archives.attach(candidate.problem)
                candidate = dataclasses.replace(candidate, problem=problem, tests=tests, examples=examples)
                yield _prepare(candidate, task_ids, splits)
        require(has_subset, f"{name} has no problem to import in a subset '{subset}'.")


def _prepare(candidate: Candidate, task_ids: TaskIds, splits: dict[str, str]) -> Candidate:
    """Return the candidate with a unique id, in its project's split, and without keys and personal values."""
    first = candidate.problem
    split = HELDOUT if first.split == HELDOUT else splits.get(first.project, first.split)
    task_id = task_ids.claim(first.task_id)
    originals = [
        dataclasses.replace(problem, task_id=task_id, split=split) for problem in [first, *candidate.alternatives]
    ]
    problem, *others = map(redacted_problem, originals)
    decoys = tuple((reason, redacted_text(program)) for reason, program in candidate.decoys)
    if problem != originals[0]:  # its recorded cases would still hold what was taken out
        return Candidate(problem, tuple(others), decoys, is_redacted=True)
    return Candidate(problem, tuple(others), decoys, candidate.tests, candidate.examples)


class _RecordedCases:
    """Reads a stage's cases.jsonl in step with its problems.jsonl. The two are in the same order."""

    def __init__(self, problems: Path) -> None:
        path = problems.with_name(CASES)
        self._rows: Iterator[Row] = iter(())
        if problems.name == PROBLEMS and made_with(problems) and path.is_file():
            require_intact(path)
            self._rows = (row for _, row in read_jsonl(path))
        self._next = next(self._rows, None)

    def take(self, task_id: object) -> tuple[tuple[CallCase, ...], tuple[CallCase, ...]]:
        """Return the next problem's tests and its added examples, if it has any."""
        row = self._next
        if row is None or row["task_id"] != task_id:
            return (), ()
        self._next = next(self._rows, None)
        return tuple(map(CallCase.from_json, row["tests"])), tuple(map(CallCase.from_json, row["examples"]))
