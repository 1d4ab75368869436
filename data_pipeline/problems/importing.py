"""`problems import`."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.decontamination import Benchmarks
from codexlab.data_pipeline.problems.assembly import WORK, DatasetConfig, assemble
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import forget_tasks
from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names
from codexlab.io.json_limits import long_integers
from codexlab.io.jsonl import read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import DATASET_FILES, made_with
from codexlab.problems.forms.conversion import ImportOptions
from codexlab.problems.forms.mbpp import ALSO_IN_MBPP_PLUS, mbpp_number
from codexlab.problems.problem import TaskIds
from codexlab.problems.registry import BENCHMARKS, candidate_from
from codexlab.problems.sets import PROBLEMS, locate_problems
from codexlab.sandbox.config import Limits
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.checks import require_at_least


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportConfig(DatasetConfig):
    """How imported problems are screened and verified.

    Attributes:
        test_splits: Also import the rows of benchmarks' test splits. Never score a model on what it was trained on.
        max_solutions: The most solutions of one problem to try. The first that passes is its reference.
        max_cases: The most of a contest problem's cases to keep, from the start.
        limits: What one reference solution may use.
    """

    test_splits: bool = False
    max_solutions: int = 10
    max_cases: int = 50
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "max_solutions", "max_cases")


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
    benchmarks = Benchmarks(config)
    fingerprint, with_unset_columns = check_files(names)
    inputs = {"files": fingerprint, "benchmarks": benchmarks.fingerprint}
    older = {"files": with_unset_columns}
    reads = [*(locate_problems(name)[1] for name in names), *benchmarks.paths]
    stage = "problems import"
    with Output(out, stage, DATASET_FILES, config, inputs, overwrite, reads, older_fingerprints=older) as output:
        if output.reused:
            return output.reused
        choose_isolation(config.isolation)
        folder = output.path.resolve()
        candidates = _candidates(names, config)
        earlier = [counts for name in names if (counts := made_with(locate_problems(name)[1]))]
        with Runner(config, folder / WORK) as runner:
            counts = assemble(
                candidates, benchmarks, config, config.limits, (0,), runner, folder, stage, earlier=earlier
            )
        forget_tasks(folder / WORK)
        if left_out := counts["dropped"].get("test_split"):
            warn(f"{left_out:,} rows are from a benchmark's test split, and are left out. --test_splits imports them.")
        _warn_of_mbpp_plus(folder)
        return output.finish(counts)


def _warn_of_mbpp_plus(folder: Path) -> None:
    if count := sum(mbpp_number(row["task_id"]) in ALSO_IN_MBPP_PLUS for _, row in read_jsonl(folder / PROBLEMS)):
        warn(
            f"{count:,} of these problems lie outside MBPP's test split, but MBPP+ scores on them. "
            "If you will use MBPP+, leave them out with --benchmarks '[humaneval, mbpp+]'."
        )


def check_files(names: Sequence[str]) -> tuple[str, str]:
    """Read every row, so that a bad line is named before any work starts.

    Return a fingerprint, and the first release's, in which columns that hold null count too.
    """
    fingerprint = older = ""
    for source in names:
        name, path, rows, subset = locate_problems(source)
        fingerprint, older = (digest([each, subset, _is_test_split(name, path)]) for each in (fingerprint, older))
        before = fingerprint
        options = ImportOptions(name, False, True, max_solutions=0, max_cases=1)  # converting solutions takes time
        for place, row in rows:
            candidate_from(row, place, options)
            set_columns = {key: value for key, value in row.items() if value is not None}
            with long_integers():
                fingerprint = digest([fingerprint, repr(set_columns)])
                older = digest([older, repr(row)])
        # A stage may have kept nothing. Its funnel still counts where folders are merged.
        require(fingerprint != before or made_with(path), f"{path} holds no problems.")
    return fingerprint, older


def _is_test_split(name: str, path: Path) -> bool:
    """Only MBPP's rows say so themselves; the others are published in files and folders that are named for it."""
    is_named = re.search(r"(^|[-_.])test([-_.]|$)", name.lower()) or path.resolve().parent.name == "test"
    return bool(is_named) or any(name == each.title for each in BENCHMARKS.values())


def _candidates(names: Sequence[str], config: ImportConfig) -> Iterator[Candidate | Dropped]:
    task_ids = TaskIds()
    for source in names:
        name, path, rows, subset = locate_problems(source)
        options = ImportOptions(
            name, _is_test_split(name, path), config.test_splits, config.max_solutions, config.max_cases
        )
        has_subset = not subset
        for place, row in rows:
            made = candidate_from(row, place, options)
            if isinstance(made, Dropped):
                yield made
            elif not subset or subset in (made.problem.subset, made.problem.split):
                has_subset = True
                yield _renamed(made, task_ids)
        require(has_subset, f"{name} has no problem to import in a subset '{subset}'.")


def _renamed(candidate: Candidate, task_ids: TaskIds) -> Candidate:
    task_id = task_ids.claim(candidate.problem.task_id)
    problem, *others = (dataclasses.replace(p, task_id=task_id) for p in [candidate.problem, *candidate.alternatives])
    return dataclasses.replace(candidate, problem=problem, alternatives=tuple(others))
