"""`corpus build`: scan each shard, find duplicates across them, choose the split, and write each shard out."""

import functools
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from codexlab.data_pipeline.corpus import duplicates, minhash
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel, counts_digest, is_final
from codexlab.data_pipeline.corpus.scan import HELDOUT_PROJECTS, INDEX, KEY, KEYS, SIGNATURES, scan_shard
from codexlab.data_pipeline.corpus.split import hold_out
from codexlab.data_pipeline.corpus.write import FATES, write_shard
from codexlab.data_pipeline.sources.documents import Part, Reading
from codexlab.data_pipeline.sources.planning import local_sources, plan_shards
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, forget_tasks, task_folder
from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, as_names, atomic, link_or_copy, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.io.secrets import without_login_or_query
from codexlab.outputs.corpus_files import CORPUS_FILES, SPLITS, Corpus
from codexlab.outputs.fingerprints import adopt_digest, digest
from codexlab.outputs.folder import Downloads, Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.outputs.version import installed_version
from codexlab.problems.problem import HELDOUT
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.heldout import HeldOut, source_digest
from codexlab.settings.identity import result_settings

# Tasks' folders there are named by their content, so an interrupted run's can be used whatever has changed since.
_WORK = ".shards"
FILES_FOR_EACH_BAND_TASK = 100_000


def build_corpus(
    sources: Sequence[StrPath] | StrPath,
    out: StrPath,
    config: CorpusConfig | None = None,
    *,
    without_heldout: tuple[str, ...] = (),
    overwrite: bool = False,
) -> Result:
    """Filter Python files as the paper does; remove duplicates, benchmark problems and secrets; hold some out.

    Args:
        sources: Folders; .py files; tar and zip archives; JSON Lines, Parquet and Arrow files; git URLs;
            pypi:NAME[==VERSION]; hf:NAME for a Hub dataset; a .txt file that lists any of these; builtin:stdlib for
            this Python's standard library; builtin:pypi and builtin:releases for pinned projects; builtin:chains.
        out: The folder for train/, heldout/ and dropped.jsonl.
        config: The steps' thresholds, and where shards run.
        without_heldout: Folders of problems. Their held-out projects, and whatever holds a held-out problem, are
            dropped.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or CorpusConfig()
    names = as_names(sources)
    require(names, "Give at least one source.")
    benchmarks = Benchmarks.of(config)
    # Size is judged on the decoded text, which CRLF and other encodings can make several times smaller.
    most_bytes = min(4 * config.max_bytes, sys.maxsize)
    reading = Reading(most_bytes, bool(config.licenses), max(1, int(config.shard_mb * 1e6)))
    shards = plan_shards(names, reading, Path(out))
    inputs = {
        "sources": digest([[part.stamp for part in shard] for shard in shards]),
        "benchmarks": benchmarks.fingerprint,
    }
    heldout = HeldOut.of(as_names(without_heldout))
    also_valid = {}
    if heldout.problems:
        benchmarks.add(HELDOUT, heldout.problems)
        inputs["heldout"] = heldout.fingerprint()
        also_valid["heldout"] = lambda stored: stored is None and not _holds_any(Path(out), heldout, config)
    parts = [part for shard in shards for part in shard]
    asked_for = digest([without_login_or_query(part.source) or part.stamp for part in parts])
    downloads = Downloads("sources", asked_for, [part.failure for part in parts if part.failure])
    files = [*CORPUS_FILES, DROPPED]
    reads: list[StrPath] = [*local_sources(names), *benchmarks.paths, *heldout.paths]
    stage = "corpus build"
    with Output(
        out, stage, files, config, inputs, overwrite, reads, downloads=downloads, also_valid=also_valid
    ) as output:
        if output.reused:
            return output.reused
        work = output.path.resolve() / _WORK
        with Runner(config, work) as runner:
            build = _Build(config, work, runner)
            scanned = build.scan(shards, benchmarks, heldout)
            written, split_by = build.write(scanned)
        funnel = Funnel.of([*scanned, *written])
        counts = {"sources": names, **funnel.summary(), "heldout_by": split_by}
        output.lacks(funnel.unreached)
        try:
            _check(counts, funnel, config)
        except CodexlabError:
            forget_tasks(work)
            raise
        _assemble(scanned, written, output.path)
        result = output.finish(counts)
        forget_tasks(work, keep=filter(is_final, scanned) if funnel.unreached else ())
        return result


def _holds_any(folder: Path, heldout: HeldOut, config: CorpusConfig) -> bool:
    """A corpus that was built without regard to them may be free of them all the same."""
    if not read_manifest(folder):
        return True
    problems = Benchmarks(share=config.contamination_share, always=())
    problems.add(HELDOUT, heldout.problems)
    return any(
        problems.held_by_texts(texts) or not heldout.projects_by_file.keys().isdisjoint(map(source_digest, texts))
        for texts in Corpus(folder).batches("train")
    )


class _Build:
    def __init__(self, config: CorpusConfig, work: Path, runner: Runner) -> None:
        self._config = config
        self._work = work
        self._runner = runner

    def scan(self, shards: list[list[Part]], benchmarks: Benchmarks, heldout: HeldOut) -> list[Path]:
        def save(folder: Path) -> None:
            benchmarks.index().save(folder / INDEX)
            write_json(folder / HELDOUT_PROJECTS, heldout.projects_by_file)

        index = self._here(save, [benchmarks.names, benchmarks.fingerprint, heldout.fingerprint()])
        settings = result_settings(self._config) | {"heldout_fraction": None, "rensa": installed_version("rensa")}
        tasks = [
            Task(
                task_folder(self._work, "scan", [part.stamp for part in shard], settings, index.name),
                functools.partial(scan_shard, shard, self._config, index),
            )
            for shard in shards
        ]
        for task in tasks:
            if task.is_done() and not is_final(task.folder):
                remove(task.folder)
        return self._run("filtering", tasks)

    def write(self, scanned: list[Path]) -> tuple[list[Path], str]:
        ends = np.cumsum([0, *((folder / KEYS).stat().st_size // KEY.itemsize for folder in scanned)]).tolist()
        fates = np.zeros(ends[-1], np.uint8)
        if self._config.near_duplicate_jaccard and len(fates):
            groups = self._group(scanned, len(fates), self._config.near_duplicate_jaccard)
            fates[groups != np.arange(len(fates))] = FATES.index("near_duplicate")
            del groups
        keys = np.empty(len(fates), KEY)
        for folder, start, end in zip(scanned, ends, ends[1:], strict=False):
            keys[start:end] = np.fromfile(folder / KEYS, KEY)
        fates[duplicates.repeats(keys["digest"])] = FATES.index("exact_duplicate")
        is_heldout, split_by = hold_out(keys, fates == FATES.index("train"), self._config.heldout_fraction)
        fates[is_heldout] = FATES.index("heldout")
        del keys
        tasks = []
        for folder, start, end in zip(scanned, ends, ends[1:], strict=False):
            own = fates[start:end].tobytes()
            tasks.append(
                Task(
                    task_folder(self._work, "write", folder.name, counts_digest(folder), own.hex()),
                    functools.partial(write_shard, folder, own),
                )
            )
        return self._run("writing", tasks), split_by

    def _group(self, scanned: list[Path], count: int, jaccard: float) -> duplicates.Numbers:
        joined = self._here(
            lambda folder: _concatenate((each / SIGNATURES for each in scanned), folder / SIGNATURES),
            [(each.name, counts_digest(each)) for each in scanned],
        )
        bands = minhash.bands(jaccard)
        ways = min(len(bands), -(-count // FILES_FOR_EACH_BAND_TASK))
        tasks = [
            Task(
                task_folder(self._work, "bands", joined.name, way, ways),
                functools.partial(duplicates.group_by_bands, joined / SIGNATURES, bands[way::ways], jaccard),
            )
            for way in range(ways)
        ]
        groups = np.arange(count)
        for folder in self._run("finding near duplicates", tasks):
            leaders = np.load(folder / duplicates.GROUPS)
            followers = np.flatnonzero(leaders != np.arange(count))
            duplicates.join(groups, followers, leaders[followers])
        return groups

    def _here(self, work: Callable[[Path], None], identity: object) -> Path:
        task = Task(task_folder(self._work, "shared", identity), work)
        task.run()
        return task.folder

    def _run(self, label: str, tasks: list[Task]) -> list[Path]:
        self._runner.run(label, tasks)
        return [task.folder for task in tasks]


def _check(counts: Row, funnel: Funnel, config: CorpusConfig) -> None:
    faults = funnel.faults
    unread = f"{counts['dropped'].get('unreadable', 0):,} files or sources could not be read ({'; '.join(faults)})"
    require(counts["files_read"], "The sources hold no files: they are empty.")
    require(
        counts["train_files"],
        f"No file is left to train on: {counts['heldout_files']} held out, dropped {counts['dropped'] or 'none'}. "
        + (f"{unread}." if faults else "Add sources, loosen the filters or lower heldout_fraction."),
    )
    if faults:
        warn(f"{unread}. {DROPPED} lists them all.")
    if funnel.unreached:
        warn(f"{len(funnel.unreached):,} of them failed for a reason that may pass. The same command tries them again.")
    if config.heldout_fraction and not counts["heldout_files"]:
        warn("only one file is left, so none is held out and there will be no held-out loss.")


def _assemble(scanned: list[Path], written: list[Path], out: Path) -> None:
    digits = max(5, len(str(len(written))))
    for split in SPLITS:
        with atomic(out / split) as partial:
            partial.mkdir()
            for number, source in enumerate(each / split for each in written if (each / split).exists()):
                target = partial / f"{number:0{digits}d}.parquet"
                link_or_copy(source, target)  # not a move: the task must stay done until the manifest is written
                adopt_digest(source, target)
    with atomic(out / DROPPED) as partial:
        _concatenate((folder / DROPPED for pair in zip(scanned, written, strict=True) for folder in pair), partial)


def _concatenate(sources: Iterable[Path], target: Path) -> None:
    with target.open("wb") as joined:
        for source in sources:
            with source.open("rb") as file:
                shutil.copyfileobj(file, joined)
