"""`problems trace` and `problems mine`: the two commands around the pipeline, and their output folder."""

import collections
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.assembly import CASES, WORK
from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.describing import Describer
from codexlab.data_pipeline.factory.pipeline import FactoryResult, build_dataset
from codexlab.data_pipeline.factory.record.step import keep_only_reusable
from codexlab.data_pipeline.sources.projects import Project, find_projects
from codexlab.distributed.executors.task import forget_tasks
from codexlab.io.files import StrPath, as_names, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Downloads, Output, Result
from codexlab.problems.dataset import DATASET_FILES
from codexlab.problems.history import PROJECTS
from codexlab.problems.problem import HELDOUT
from codexlab.problems.sets import PROBLEMS
from codexlab.sampling.sources import same_model
from codexlab.sandbox.selftest import choose_isolation
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.heldout import HELDOUT_FILES

_FILES = [*DATASET_FILES, CASES, PROJECTS, HELDOUT_FILES]


def trace_problems(
    projects: Sequence[StrPath] | StrPath, out: StrPath, config: TraceConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Make problems from projects' functions, by running the projects' tests in the sandbox and recording the calls.

    Args:
        projects: Folders, archives, git URLs, pypi:NAME[==VERSION], module:NAME for one installed beside codexlab,
            .txt lists of these, builtin:projects, or builtin:everything.
        out: The folder for problems.jsonl, cases.jsonl, dropped.jsonl, projects.jsonl and the dataset.
        config: Which functions become problems.
        overwrite: Replace output that was made from other settings or inputs. Unchanged projects are not run again.
    """
    config = config or TraceConfig()
    looked_up = find_projects(as_names(projects), runs_tests=True, versions_from=config.versions_from)
    return _run_stage("problems trace", looked_up, out, config, overwrite)


def mine_problems(
    sources: Sequence[StrPath] | StrPath, out: StrPath, config: MineConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Make problems from code that has no tests, by running each function in the sandbox on generated inputs.

    Args:
        sources: Folders, .py files, archives, git URLs, pypi:NAME[==VERSION], module:NAME for one installed beside
            codexlab, .txt lists of these, builtin:stdlib, builtin:installed, or a folder from `corpus build`.
        out: The folder for problems.jsonl, cases.jsonl, dropped.jsonl, projects.jsonl and the dataset.
        config: Which functions become problems.
        overwrite: Replace output that was made from other settings or inputs.
    """
    projects = find_projects(as_names(sources), runs_tests=False)
    return _run_stage("problems mine", projects, out, config or MineConfig(), overwrite)


def _run_stage(stage: str, projects: list[Project], out: StrPath, config: MineConfig, overwrite: bool) -> Result:
    benchmarks = Benchmarks.of(config)
    describer = Describer(config.describe_with, config) if config.describe_with else None

    # What an earlier run in the same folder must have had, for its result to be used again.
    inputs = {"projects": digest([project.stamp for project in projects]), "benchmarks": benchmarks.fingerprint}
    if any(project.versions for project in projects):
        inputs["versions"] = digest([project.versions for project in projects])
    also_valid = {}
    if describer:
        inputs["model"] = describer.writer.source.fingerprint
        if config.solve_with:
            inputs["solving model"] = describer.solver.source.fingerprint
        also_valid = same_model(describer.writer.source, out, overwrite)
    local_projects = [project.location for project in projects if project.location.startswith("/")]
    reads: list[StrPath] = [*local_projects, *benchmarks.paths]

    with Output(
        out, stage, _FILES, config, inputs, overwrite, reads, downloads=_downloads(projects), also_valid=also_valid
    ) as output:
        if output.reused and not output.reused.counts["projects_not_run"]:
            return output.reused
        output.redo()
        choose_isolation(config.isolation)
        result = build_dataset(stage, projects, config, benchmarks, describer, output)

        folder = output.path.resolve()
        _write_projects(result, folder)
        _write_heldout_files(result, folder)
        keep_only_reusable(result.recorded, folder)
        forget_tasks(folder / WORK)
        if not result.counts["kept"]:
            warn(f"no function became a problem. `codexlab problems show {out}` says why.")
        return output.finish(result.counts | _recording_counts(result))


def _downloads(projects: list[Project]) -> Downloads:
    """Describe the projects as they were asked for, so that a finished run is recognised when a server is down."""
    asked_for = [project.asked_for if project.is_fetched else project.stamp for project in projects]
    failures = [f"{project.name}: {project.failure}" for project in projects if project.is_transient]
    return Downloads("projects", digest(asked_for), failures)


def _write_projects(result: FactoryResult, folder: Path) -> None:
    tested = result.extraction.tested()
    tested_by_source = collections.Counter(tested.values())
    problems_by_source: collections.Counter[str] = collections.Counter()
    tested_kept_by_source: collections.Counter[str] = collections.Counter()
    for _, problem in read_jsonl(folder / PROBLEMS):
        problems_by_source[problem["source"]] += 1
        tested_kept_by_source[problem["source"]] += problem["task_id"] in tested

    rows = []
    for recorded, sources in zip(result.recorded, result.extraction.own_sources, strict=True):
        summary = recorded.summary
        rows.append(
            {
                "project": recorded.project.name,
                "sources": sorted(sources),
                "ran": summary.ran,
                "found_in": summary.found_in,
                "commands": summary.commands,
                "calls": summary.calls,
                "seconds": summary.seconds,
                "notes": summary.notes,
                "dependencies": summary.dependencies,
                "environment": summary.environment or None,
                "problems": sum(problems_by_source[source] for source in sources),
                "tested": sum(tested_by_source[source] for source in sources),
                "tested_kept": sum(tested_kept_by_source[source] for source in sources),
            }
        )
    write_jsonl(folder / PROJECTS, rows)


def _write_heldout_files(result: FactoryResult, folder: Path) -> None:
    """List the digests of the held-out projects' files, so that a corpus can leave them out."""
    held_out = {row.get("source") for _, row in read_jsonl(folder / PROBLEMS) if row.get("split") == HELDOUT}
    rows = []
    for recorded, sources in zip(result.recorded, result.extraction.own_sources, strict=True):
        if sources and sources <= held_out:
            rows += [{"project": recorded.project.name, "digest": file} for file in recorded.summary.file_digests]
    if rows:
        write_jsonl(folder / HELDOUT_FILES, rows)


def _recording_counts(result: FactoryResult) -> Row:
    summaries = [recorded.summary for recorded in result.recorded]
    counts = {"calls_recorded": sum(summary.calls for summary in summaries)}
    if left_out := sum(summary.calls_left_out for summary in summaries):
        counts["calls_with_private_values"] = left_out
    counts["projects_not_run"] = sum(not summary.ran for summary in summaries)
    return counts
