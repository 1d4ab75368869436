"""The passes of `corpus build` as tasks: scan each shard, find duplicates across shards, and write each shard.

A task's folder is named by all that decides its content, so an interrupted run's folders are reused where they fit.
"""

import functools
import itertools
import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.corpus import duplicates, minhash
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.funnel import counts_digest, is_complete_scan
from codexlab.data_pipeline.corpus.scan import (
    HELDOUT_PROJECTS,
    INDEX,
    KEY,
    KEYS,
    SIGNATURES,
    count_documented_functions,
    scan_shard,
)
from codexlab.data_pipeline.corpus.split import hold_out, hold_out_functions
from codexlab.data_pipeline.corpus.write import Outcome, write_shard
from codexlab.data_pipeline.sources.documents import Part
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.files import remove, write_json
from codexlab.outputs.version import installed_version
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.heldout import HeldOut
from codexlab.settings.identity import result_settings

FILES_PER_BAND_TASK = 100_000


class Passes:
    """Runs the passes, with their tasks' folders under `work`."""

    def __init__(self, config: CorpusConfig, work: Path, runner: Runner) -> None:
        self._config = config
        self._work = work
        self._runner = runner

    def scan(self, shards: list[list[Part]], benchmarks: Benchmarks, heldout: HeldOut) -> list[Path]:
        """Return the folder of each shard's scan."""

        def save_exclusions(folder: Path) -> None:
            benchmarks.index().save(folder / INDEX)
            write_json(folder / HELDOUT_PROJECTS, heldout.projects_by_file)

        exclusions = self._run_here(save_exclusions, [benchmarks.names, benchmarks.fingerprint, heldout.fingerprint()])
        # A scan does not depend on the split, but does on the library that computes its MinHash signatures.
        settings = result_settings(self._config) | {"heldout_fraction": None, "rensa": installed_version("rensa")}
        del settings["heldout_functions"]
        tasks = []
        for shard in shards:
            stamps = [part.stamp for part in shard]
            folder = task_folder(self._work, "scan", stamps, settings, exclusions.name)
            task = Task(folder, functools.partial(scan_shard, shard, self._config, exclusions))
            if task.is_done() and not is_complete_scan(folder):
                remove(folder)
            tasks.append(task)
        return self._run("filtering", tasks)

    def write(self, scans: list[Path]) -> tuple[list[Path], str]:
        """Return the folder of each written shard, and whether the split is by "repository" or by "file"."""
        rows_by_scan = _row_ranges(scans)
        outcomes, split_by = self._decide_outcomes(scans, rows_by_scan)
        tasks = []
        for scan, rows in zip(scans, rows_by_scan, strict=True):
            shard_outcomes = outcomes[rows].tobytes()
            folder = task_folder(self._work, "write", scan.name, counts_digest(scan), shard_outcomes.hex())
            tasks.append(Task(folder, functools.partial(write_shard, scan, shard_outcomes)))
        return self._run("writing", tasks), split_by

    def _decide_outcomes(self, scans: list[Path], rows_by_scan: list[slice]) -> tuple[NDArray[np.uint8], str]:
        """Return an `Outcome` for each file of all the scans, and what the split is by."""
        file_count = sum(rows.stop - rows.start for rows in rows_by_scan)
        outcomes = np.full(file_count, Outcome.TRAIN, np.uint8)
        jaccard = self._config.near_duplicate_jaccard
        if jaccard and file_count:
            outcomes[self._find_near_duplicates(scans, file_count, jaccard)] = Outcome.NEAR_DUPLICATE

        keys = np.empty(file_count, KEY)
        for scan, rows in zip(scans, rows_by_scan, strict=True):
            keys[rows] = np.fromfile(scan / KEYS, KEY)
        outcomes[duplicates.find_exact_duplicates(keys["digest"])] = Outcome.EXACT_DUPLICATE

        is_kept = outcomes == Outcome.TRAIN.value
        fraction = self._config.heldout_fraction
        is_heldout, split_by = hold_out(keys, is_kept, fraction)
        if self._config.heldout_functions and split_by == "file" and 0 < fraction < 1:
            functions = np.fromiter(itertools.chain.from_iterable(map(count_documented_functions, scans)), np.int64)
            with_functions = hold_out_functions(keys, is_kept, functions, self._config.heldout_functions, fraction)
            if with_functions is not None:
                is_heldout = with_functions
        outcomes[is_heldout] = Outcome.HELDOUT
        return outcomes, split_by

    def _find_near_duplicates(self, scans: list[Path], file_count: int, jaccard: float) -> NDArray[np.bool_]:
        """Return which files are in a group of near duplicates, and are not its first."""

        def join_signatures(folder: Path) -> None:
            concatenate([scan / SIGNATURES for scan in scans], folder / SIGNATURES)

        joined = self._run_here(join_signatures, [(scan.name, counts_digest(scan)) for scan in scans])

        # Each task looks at all the files, in its share of the MinHash bands.
        bands = minhash.bands(jaccard)
        task_count = min(len(bands), math.ceil(file_count / FILES_PER_BAND_TASK))
        tasks = []
        for index in range(task_count):
            work = functools.partial(duplicates.group_by_bands, joined / SIGNATURES, bands[index::task_count], jaccard)
            tasks.append(Task(task_folder(self._work, "bands", joined.name, index, task_count), work))

        groups = np.arange(file_count)
        for folder in self._run("finding near duplicates", tasks):
            task_groups = np.load(folder / duplicates.GROUPS)
            followers = np.flatnonzero(task_groups != np.arange(file_count))
            duplicates.join(groups, followers, task_groups[followers])
        return np.not_equal(groups, np.arange(file_count))

    def _run_here(self, work: Callable[[Path], None], identity: object) -> Path:
        """Fill a folder that the other tasks share, in this process."""
        task = Task(task_folder(self._work, "shared", identity), work)
        task.run()
        return task.folder

    def _run(self, label: str, tasks: list[Task]) -> list[Path]:
        self._runner.run(label, tasks)
        return [task.folder for task in tasks]


def _row_ranges(scans: list[Path]) -> list[slice]:
    """Number the files of all scans in order, and return the numbers that belong to each scan."""
    file_counts = [(scan / KEYS).stat().st_size // KEY.itemsize for scan in scans]
    bounds = itertools.accumulate(file_counts, initial=0)
    return [slice(start, end) for start, end in itertools.pairwise(bounds)]


def concatenate(sources: Iterable[Path], target: Path) -> None:
    with target.open("wb") as joined:
        for source in sources:
            with source.open("rb") as file:
                shutil.copyfileobj(file, joined)
