"""`problems trace` and `problems mine`."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.assembly import WORK, assemble
from codexlab.data_pipeline.datasets.checking import read_candidates
from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.extract.layout import Lifted
from codexlab.data_pipeline.factory.extract.pooling import SOURCES, lift_codebases, making_tasks, pooled_rows
from codexlab.data_pipeline.factory.record.codebases import corpus_codebases, recorded_codebase
from codexlab.data_pipeline.factory.record.step import failures, forget_failures, recording_task, summary_of
from codexlab.data_pipeline.factory.record.storage import SUMMARY
from codexlab.data_pipeline.factory.select.describing import Describer
from codexlab.data_pipeline.factory.select.docstrings import BY_EXAMPLES, with_docstring
from codexlab.data_pipeline.sources.projects import PROJECTS, Project, find_projects
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, forget_tasks, task_folder
from codexlab.io.files import StrPath, as_names, read_json, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.corpus_files import SPLITS, Corpus
from codexlab.outputs.fingerprints import digest, file_digest
from codexlab.outputs.folder import Downloads, Output, Result
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import DATASET_FILES
from codexlab.problems.problem import HELDOUT
from codexlab.problems.sets import PROBLEMS
from codexlab.sampling.sources import same_model
from codexlab.sandbox.config import Limits
from codexlab.sandbox.selftest import choose_isolation
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.heldout import HELDOUT_FILES
from codexlab.settings.identity import result_settings

_SHOWN = ("project", "ran", "found_in", "commands", "calls", "seconds", "notes", "dependencies", "problems")
_RECORDED = ".recorded"  # named by content, so it outlives other settings and other lists of projects
_HASH_SEED = 1  # the answers were found under 0, so one that depends on hash order fails
_LIMITS = Limits(cpu_seconds=1)  # well within any grader's


def trace_problems(
    projects: Sequence[StrPath] | StrPath, out: StrPath, config: TraceConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Make problems from projects' functions and methods, with the inputs that their tests give them in the sandbox.

    Args:
        projects: Folders, archives, git URLs, pypi:NAME[==VERSION], module:NAME for one installed beside codexlab,
            .txt lists of these, builtin:projects, or builtin:everything.
        out: The folder for problems.jsonl, dropped.jsonl, projects.jsonl and the dataset.
        config: Which functions become problems.
        overwrite: Replace output that was made from other settings or inputs. Unchanged projects are not run again.
    """
    config = config or TraceConfig()
    found = find_projects(as_names(projects), runs_tests=True, versions_from=config.versions_from)
    return _build("problems trace", found, out, config, overwrite)


def mine_problems(
    sources: Sequence[StrPath] | StrPath, out: StrPath, config: MineConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Make problems from code that has no tests. Inputs are generated, and each function answers them in the sandbox.

    Args:
        sources: Folders, .py files, archives, git URLs, pypi:NAME[==VERSION], module:NAME for one installed beside
            codexlab, .txt lists of these, builtin:stdlib, builtin:installed, or a folder from `corpus build`.
        out: The folder for problems.jsonl, dropped.jsonl, projects.jsonl and the dataset.
        config: Which functions become problems.
        overwrite: Replace output that was made from other settings or inputs.
    """
    found = find_projects(as_names(sources), runs_tests=False)
    return _build("problems mine", found, out, config or MineConfig(), overwrite)


def _build(stage: str, found: list[Project], out: StrPath, config: MineConfig, overwrite: bool) -> Result:
    benchmarks = Benchmarks.of(config)
    describer = Describer(config.describe_with, config) if config.describe_with else None
    inputs = {"projects": digest([each.stamp for each in found]), "benchmarks": benchmarks.fingerprint}
    versions = [each.versions for each in found]
    inputs |= {"versions": digest(versions)} if any(versions) else {}
    inputs |= {"model": describer.source.fingerprint} if describer else {}
    asked_for = digest([each.asked_for if each.is_fetched else each.stamp for each in found])
    downloads = Downloads(
        "projects", asked_for, [f"{each.name}: {each.failure}" for each in found if each.is_transient]
    )
    reads: list[StrPath] = [*(each.location for each in found if each.location.startswith("/")), *benchmarks.paths]
    files = [*DATASET_FILES, PROJECTS, HELDOUT_FILES]
    same = same_model(describer.source, out, overwrite) if describer else {}
    with Output(out, stage, files, config, inputs, overwrite, reads, downloads=downloads, also_valid=same) as output:
        if output.reused and not output.reused.counts["projects_not_run"]:
            return output.reused
        output.redo()
        choose_isolation(config.isolation)
        folder = output.path.resolve()
        recorded = [recording_task(project, config, folder / _RECORDED) for project in found]
        forget_failures(recorded)
        with Runner(config, folder / WORK) as runner:
            runner.run("tracing" if isinstance(config, TraceConfig) else "reading", recorded)
            summaries = [summary_of(*pair) for pair in zip(found, recorded, strict=True)]
            output.lacks(failures(summaries))
            lifting = [_lifting(*pair, config, folder / WORK) for pair in zip(found, recorded, strict=True)]
            runner.run("lifting", [*itertools.chain(*lifting)])
            sources = [
                {name for each in tasks for name in read_json(each.folder / SOURCES)["sources"]} for tasks in lifting
            ]
            lifted = list(dict.fromkeys(each.folder for each in itertools.chain(*lifting)))
            candidates = _candidates(lifted, config, describer, runner, folder / WORK)
            own = set().union(*sources)
            counts = assemble(candidates, benchmarks, config, _LIMITS, _HASH_SEED, runner, folder, stage, own)
        kept = collections.Counter(row.get("source") for _, row in read_jsonl(folder / PROBLEMS))
        for summary, names in zip(summaries, sources, strict=True):
            summary["problems"] = sum(kept[name] for name in names)
        write_jsonl(folder / PROJECTS, ({key: each.get(key) for key in _SHOWN} for each in summaries))
        _write_heldout_files(folder, summaries, sources)
        forget_failures(recorded)
        forget_tasks(folder / _RECORDED, keep=[task.folder for task in recorded])
        forget_tasks(folder / WORK)
        if not counts["kept"]:
            warn(f"no function became a problem. `codexlab problems show {out}` says why.")
        counts["calls_recorded"] = sum(each["calls"] for each in summaries)
        if left_out := sum(summary.get("calls_left_out", 0) for summary in summaries):
            counts["calls_with_private_values"] = left_out
        return output.finish(counts | {"projects_not_run": sum(not each["ran"] for each in summaries)})


def _write_heldout_files(folder: Path, summaries: list[Row], sources: list[set[str]]) -> None:
    """So that a corpus can leave them out."""
    held = {row.get("source") for _, row in read_jsonl(folder / PROBLEMS) if row.get("split") == HELDOUT}
    projects = [summary for summary, names in zip(summaries, sources, strict=True) if names and names <= held]
    rows = [{"project": each["project"], "digest": file} for each in projects for file in each.get("file_digests", ())]
    if rows:
        write_jsonl(folder / HELDOUT_FILES, rows)


def _lifting(project: Project, recorded: Task, config: MineConfig, work: Path) -> list[Task]:
    mines = not project.runs_tests or (isinstance(config, TraceConfig) and config.mine)
    readers = [functools.partial(recorded_codebase, recorded.folder)]
    if project.is_corpus:
        shards = (shard for split in SPLITS for shard in Corpus(project.location).shards(split))
        readers = [functools.partial(corpus_codebases, shard) for shard in shards]
    identity = [recorded.folder.name, file_digest(recorded.folder / SUMMARY), result_settings(config)]
    return [
        Task(task_folder(work, "draft", identity, number), functools.partial(lift_codebases, read, config, mines))
        for number, read in enumerate(readers)
    ]


def _candidates(
    lifted: list[Path], config: MineConfig, describer: Describer | None, runner: Runner, work: Path
) -> Iterator[Candidate | Dropped]:
    def drafts() -> Iterator[Row]:
        return (row for row in pooled_rows(lifted) if "drafts" in row)

    def made(label: str, rows: Iterator[Row]) -> Iterator[Candidate | Dropped]:
        tasks = making_tasks(rows, config, result_settings(config), work)
        runner.run(label, tasks)
        return (each for task in tasks for each in read_candidates(task.folder))

    # A function with no docstring is first made with one of examples: only if that succeeds is the model asked.
    waiting = {}
    for each in made("finding tests", drafts()):
        if describer and isinstance(each, Candidate) and each.problem.docstring_origin == BY_EXAMPLES:
            waiting[each.problem.task_id] = each
        else:
            yield each
    if describer and waiting:
        written = dict(describer.docstrings([each.problem for each in waiting.values()], work))
        described = (
            _described(row, written[row["task_id"]], describer.name) for row in drafts() if row["task_id"] in written
        )
        yield from made("finding tests for the described", described)
        for each in (each for task_id, each in waiting.items() if task_id not in written):
            unwritten = Dropped.of(each.problem, "no_docstring", "the model wrote none that describes it")
            yield each if config.describe_by_examples else unwritten
    for row in pooled_rows(lifted):
        if "unsuitable" in row:
            reason, detail = row["unsuitable"]
            yield Dropped(row["task_id"], reason, detail, row["source"])


def _described(row: Row, docstring: str, model: str) -> Row:
    lifted = (vars(with_docstring(Lifted(**each["lifted"]), docstring)) for each in row["drafts"])
    drafts = [draft | {"lifted": each} for draft, each in zip(row["drafts"], lifted, strict=True)]
    return row | {"described_by": model, "drafts": drafts}
