"""`problems trace`."""

import functools
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.decontamination import Benchmarks
from codexlab.data_pipeline.problems.assembly import ASSEMBLY_FILES, WORK, assemble
from codexlab.data_pipeline.problems.tracing.candidates import lift_functions, pooled_candidates
from codexlab.data_pipeline.problems.tracing.config import TraceConfig
from codexlab.data_pipeline.problems.tracing.projects import Project, find_projects
from codexlab.data_pipeline.problems.tracing.recording import record_project
from codexlab.data_pipeline.problems.tracing.recordings import SUMMARY
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task
from codexlab.io.errors import printable
from codexlab.io.files import StrPath, as_names, read_json, remove, write_jsonl
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.version import VERSION
from codexlab.sandbox.config import Limits
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.identity import result_settings

_PROJECTS = "projects.jsonl"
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
    found, benchmarks = find_projects(as_names(projects)), Benchmarks(config)
    inputs = {"projects": digest([each.stamp for each in found]), "benchmarks": benchmarks.fingerprint}
    files, reads = [*ASSEMBLY_FILES, _PROJECTS], [each.location for each in found if each.location.startswith("/")]
    with Output(out, "problems trace", files, result_settings(config), inputs, overwrite, reads) as output:
        if output.reused and not output.reused.counts["projects_not_run"]:
            return output.reused
        choose_isolation(config.isolation)
        folder = output.path.resolve()
        recorded = [_recording(project, config, folder) for project in found]
        lifted = [
            Task(folder / WORK / each.folder.name, functools.partial(lift_functions, each.folder, config))
            for each in recorded
        ]
        with Runner(config, folder / WORK) as runner:
            runner.run("tracing", recorded)
            runner.run("lifting", lifted)
            summaries = [_summary(*pair) for pair in zip(found, recorded, strict=True)]
            candidates = pooled_candidates(dict.fromkeys(each.folder for each in lifted), config)
            counts = assemble(candidates, benchmarks, config, _LIMITS, _HASH_SEEDS, runner, folder, "problems trace")
        write_jsonl(folder / _PROJECTS, summaries)
        ran = {task.folder for task, summary in zip(recorded, summaries, strict=True) if summary["ran"]}
        for path in {*(folder / _RECORDED).iterdir()} - ran:
            remove(path)
        remove(folder / WORK)
        counts["calls_recorded"] = sum(each["calls"] for each in summaries)
        return output.finish(counts | {"projects_not_run": sum(not each["ran"] for each in summaries)})


def _recording(project: Project, config: TraceConfig, out: Path) -> Task:
    name = digest([project.stamp, project.module, vars(config.limits), config.isolation, VERSION])[:24]
    return Task(out / _RECORDED / name, functools.partial(record_project, project, config))


def _summary(project: Project, task: Task) -> Row:
    summary = read_json(task.folder / SUMMARY)
    notes = list(dict.fromkeys(summary["notes"]))
    if summary["ran"] and not summary["calls"]:
        notes.append("no call was recorded. A release may lack the tests that its repository has")
    for note in notes:
        warn(printable(f"{project.name}: {note}"))
    shown = {key: summary.get(key) for key in ("ran", "found_in", "commands", "calls", "seconds")}
    return {"project": project.name, **shown, "notes": notes}
