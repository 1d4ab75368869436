"""`problems trace`."""

import functools
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.decontamination import Benchmarks
from codexlab.data_pipeline.problems.assembly import WORK, assemble
from codexlab.data_pipeline.problems.tracing.candidates import lift_functions, pooled_candidates
from codexlab.data_pipeline.problems.tracing.config import TraceConfig
from codexlab.data_pipeline.problems.tracing.projects import Project, find_projects, listed_projects
from codexlab.data_pipeline.problems.tracing.recording import record_project
from codexlab.data_pipeline.problems.tracing.recordings import SUMMARY
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, forget_tasks, task_folder
from codexlab.io.errors import printable
from codexlab.io.files import StrPath, as_names, read_json, remove, write_jsonl
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.fingerprints import digest, file_digest
from codexlab.outputs.folder import Downloads, Output, Result
from codexlab.outputs.upgrades import lacks_a_dependency
from codexlab.outputs.version import VERSION
from codexlab.problems.dataset import DATASET_FILES
from codexlab.sandbox.config import Limits
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.identity import result_settings

_PROJECTS = "projects.jsonl"
_SHOWN = ("project", "ran", "found_in", "commands", "calls", "seconds", "notes")
_RECORDED = ".recorded"  # named by content, so it outlives other settings and other lists of projects
_HASH_SEEDS = (1, 2, 3)  # recording had 0, so a result that depends on hash order fails
_LIMITS = Limits(cpu_seconds=1)  # well within any grader's


def trace_problems(
    projects: Sequence[StrPath] | StrPath, out: StrPath, config: TraceConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Make problems from the functions that projects call while their tests and doctests run in the sandbox.

    Args:
        projects: Folders, archives, git URLs, pypi:NAME[==VERSION], module:NAME for one installed beside codexlab,
            .txt lists of these, or builtin:projects.
        out: The folder for problems.jsonl, dropped.jsonl, projects.jsonl and the dataset.
        config: Which functions become problems.
        overwrite: Replace output that was made from other settings or inputs. Unchanged projects are not run again.
    """
    config = config or TraceConfig()
    found = find_projects(as_names(projects))
    benchmarks = Benchmarks(config)
    inputs = {"projects": digest([each.stamp for each in found]), "benchmarks": benchmarks.fingerprint}
    named = zip(listed_projects(as_names(projects)), found, strict=True)
    asked_for = digest([without_url_secrets(name) if each.is_fetched else each.stamp for name, each in named])
    downloads = Downloads("projects", asked_for, [f"{each.name}: {each.failure}" for each in found if each.may_pass])
    files = [*DATASET_FILES, _PROJECTS]
    reads: list[StrPath] = [*(each.location for each in found if each.location.startswith("/")), *benchmarks.paths]
    with Output(out, "problems trace", files, config, inputs, overwrite, reads, downloads=downloads) as output:
        if output.reused and not output.reused.counts["projects_not_run"]:
            return output.reused
        output.redo()
        choose_isolation(config.isolation)
        folder = output.path.resolve()
        recorded = [_recording(project, config, folder) for project in found]
        _forget_failures(recorded)
        with Runner(config, folder / WORK) as runner:
            runner.run("tracing", recorded)
            summaries = [_summary(*pair) for pair in zip(found, recorded, strict=True)]
            output.lacks(_failures(summaries))
            lifted = [_lifting(each.folder, config, folder) for each in recorded]
            runner.run("lifting", lifted)
            candidates = pooled_candidates(dict.fromkeys(each.folder for each in lifted), config)
            counts = assemble(candidates, benchmarks, config, _LIMITS, _HASH_SEEDS, runner, folder, "problems trace")
        write_jsonl(folder / _PROJECTS, ({key: each.get(key) for key in _SHOWN} for each in summaries))
        _forget_failures(recorded)
        forget_tasks(folder / _RECORDED, keep=[task.folder for task in recorded])
        forget_tasks(folder / WORK)
        counts["calls_recorded"] = sum(each["calls"] for each in summaries)
        return output.finish(counts | {"projects_not_run": sum(not each["ran"] for each in summaries)})


def _recording(project: Project, config: TraceConfig, out: Path) -> Task:
    name = digest([project.stamp, project.module, vars(config.limits), config.isolation, VERSION])[:24]
    return Task(out / _RECORDED / name, functools.partial(record_project, project, config))


def _lifting(recorded: Path, config: TraceConfig, out: Path) -> Task:
    identity = [recorded.name, file_digest(recorded / SUMMARY), result_settings(config)]
    return Task(task_folder(out / WORK, "lift", identity), functools.partial(lift_functions, recorded, config))


def _forget_failures(recorded: list[Task]) -> None:
    """So that they are tried again. The first release did not note which failures may pass."""
    for task in filter(Task.is_done, recorded):
        summary = read_json(task.folder / SUMMARY)
        if not summary["ran"] or summary.get("unreached", lacks_a_dependency(summary["notes"])):
            remove(task.folder)


def _failures(summaries: list[Row]) -> list[str]:
    """Those that may pass; and any, if no project ran, since an empty dataset must replace no other."""
    key = "unreached" if any(each["ran"] for each in summaries) else "notes"
    return [f"{each['project']}: {note}" for each in summaries for note in each.get(key, ())]


def _summary(project: Project, task: Task) -> Row:
    summary = read_json(task.folder / SUMMARY)
    notes = list(dict.fromkeys(summary["notes"]))
    if summary["ran"] and not summary["calls"]:
        notes.append("no call was recorded. A release may lack the tests that its repository has")
    for note in notes:
        warn(printable(f"{project.name}: {note}"))
    return summary | {"project": project.name, "notes": notes}
