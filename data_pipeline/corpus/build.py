"""`corpus build`: scan each shard, find duplicates across them, choose the split, and write each shard out."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel, is_complete_scan
from codexlab.data_pipeline.corpus.passes import Passes, concatenate
from codexlab.data_pipeline.sources.documents import Part, ReadOptions
from codexlab.data_pipeline.sources.planning import local_sources, plan_shards
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import forget_tasks
from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, as_names, atomic, link_or_copy
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.io.secrets import without_login_or_query
from codexlab.outputs.corpus_files import CORPUS_FILES, SPLITS, Corpus
from codexlab.outputs.fingerprints import adopt_digest, digest
from codexlab.outputs.folder import Downloads, Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.problem import HELDOUT
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.heldout import HeldOut, source_digest

_STAGE = "corpus build"
_FILES = (*CORPUS_FILES, DROPPED)
_WORK = ".shards"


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
    shards = plan_shards(names, _read_options(config), Path(out))
    inputs = {"sources": _sources_fingerprint(shards), "benchmarks": benchmarks.fingerprint}

    heldout = HeldOut.of(as_names(without_heldout))
    also_valid = {}
    if heldout.problems:
        benchmarks.add(HELDOUT, heldout.problems)
        inputs["heldout"] = heldout.fingerprint()
        # A corpus that was built with no `without_heldout` may be free of those problems all the same.
        also_valid["heldout"] = lambda stored: stored is None and _is_free_of(heldout, Path(out), config)

    reads: list[StrPath] = [*local_sources(names), *benchmarks.paths, *heldout.paths]
    downloads = _downloads(shards)
    with Output(
        out, _STAGE, _FILES, config, inputs, overwrite, reads, downloads=downloads, also_valid=also_valid
    ) as output:
        if output.reused:
            return output.reused
        work = output.path.resolve() / _WORK
        with Runner(config, work) as runner:
            passes = Passes(config, work, runner)
            scans = passes.scan(shards, benchmarks, heldout)
            written, split_by = passes.write(scans)

        funnel = Funnel.total([*scans, *written])
        counts = {"sources": names, **funnel.summary(), "heldout_by": split_by}
        output.record_failed_downloads(funnel.unreached)
        try:
            _check_counts(counts, funnel, config)
        except CodexlabError:
            forget_tasks(work)
            raise
        _assemble(scans, written, output.path)
        result = output.finish(counts)

        # If a download failed, the complete scans stay, so that the same command scans only the others again.
        kept_scans = filter(is_complete_scan, scans) if funnel.unreached else ()
        forget_tasks(work, keep=kept_scans)
        return result


def _read_options(config: CorpusConfig) -> ReadOptions:
    return ReadOptions(
        # Size is judged on the decoded text, which CRLF and other encodings can make several times smaller.
        max_file_bytes=min(4 * config.max_bytes, sys.maxsize),
        wants_license=bool(config.licenses),
        part_bytes=max(1, int(config.shard_mb * 1e6)),
    )


def _sources_fingerprint(shards: list[list[Part]]) -> str:
    stamps = []
    for shard in shards:
        stamps.append([part.stamp for part in shard])
    return digest(stamps)


def _downloads(shards: list[list[Part]]) -> Downloads:
    parts = list(itertools.chain.from_iterable(shards))
    # A fetched part is identified by the name that the user gave, which needs no server.
    asked_for = digest([without_login_or_query(part.source) or part.stamp for part in parts])
    return Downloads("sources", asked_for, unreached=[part.failure for part in parts if part.failure])


def _is_free_of(heldout: HeldOut, folder: Path, config: CorpusConfig) -> bool:
    """Return whether the folder is a finished corpus whose training files hold no held-out problem or project."""
    if not read_manifest(folder):
        return False
    problems = Benchmarks(share=config.contamination_share, always=())
    problems.add(HELDOUT, heldout.problems)
    for texts in Corpus(folder).batches("train"):
        if problems.matches_in_texts(texts):
            return False
        if any(source_digest(text) in heldout.projects_by_file for text in texts):
            return False
    return True


def _check_counts(counts: Row, funnel: Funnel, config: CorpusConfig) -> None:
    """Raise if there is nothing to train on, and warn of what could not be read."""
    require(counts["files_read"], "The sources hold no files: they are empty.")
    unreadable_count = counts["dropped"].get("unreadable", 0)
    unreadable = f"{unreadable_count:,} files or sources could not be read ({'; '.join(funnel.read_errors)})"
    if not counts["train_files"]:
        advice = "Add sources, loosen the filters or lower heldout_fraction."
        if funnel.read_errors:
            advice = f"{unreadable}."
        raise CodexlabError(
            f"No file is left to train on: {counts['heldout_files']} held out, "
            f"dropped {counts['dropped'] or 'none'}. {advice}"
        )
    if funnel.read_errors:
        warn(f"{unreadable}. {DROPPED} lists them all.")
    if funnel.unreached:
        warn(f"{len(funnel.unreached):,} of them failed for a temporary reason. The same command tries them again.")
    if config.heldout_fraction and not counts["heldout_files"]:
        warn("only one file is left, so none is held out and there will be no held-out loss.")


def _assemble(scans: list[Path], written: list[Path], out: Path) -> None:
    """Gather the tasks' Parquet files and their lists of dropped files in the output folder."""
    digits = max(5, len(str(len(written))))
    for split in SPLITS:
        shards = [folder / split for folder in written if (folder / split).exists()]
        with atomic(out / split) as partial:
            partial.mkdir()
            for number, shard in enumerate(shards):
                target = partial / f"{number:0{digits}d}.parquet"
                link_or_copy(shard, target)  # not a move: the task must stay done until the manifest is written
                adopt_digest(shard, target)

    dropped_lists = []
    for scan_folder, write_folder in zip(scans, written, strict=True):
        dropped_lists += [scan_folder / DROPPED, write_folder / DROPPED]
    with atomic(out / DROPPED) as partial:
        concatenate(dropped_lists, partial)
