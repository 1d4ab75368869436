"""One project's task: fetch it, run its tests if they are wanted, and store its files with the calls recorded."""

import functools
import gzip
import importlib.metadata
import json
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.record.codebases import file_rows, folder_licenses
from codexlab.data_pipeline.factory.record.origins import PYTHON, library_origins, project_origin
from codexlab.data_pipeline.factory.record.privacy import RecordingScreen
from codexlab.data_pipeline.factory.record.storage import CALLS, SUMMARY, read_recordings
from codexlab.data_pipeline.factory.record.suites import ONLY_DOCTESTS, UNITTEST, Command, doctest_command, find_suite
from codexlab.data_pipeline.factory.record.suites import pytest_command as default_command
from codexlab.data_pipeline.sources.projects import STDLIB, Project, installed_path
from codexlab.distributed.executors.task import Task
from codexlab.environments.declarations import Declarations
from codexlab.environments.environment import Environment
from codexlab.io.errors import SandboxError, first_line, is_disk_full, printable
from codexlab.io.files import read_json, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.io.retries import is_transient
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import without_secrets
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.version import VERSION
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.launch import module_path
from codexlab.screening.screen import redacted_text

_FORM = 3  # of what is stored


def recording_task(project: Project, config: MineConfig, folder: Path) -> Task:
    tracing = config if project.runs_tests and isinstance(config, TraceConfig) else None
    how = tracing and [vars(tracing.limits), tracing.isolation, project.versions]
    name = digest([project.stamp, project.module, how, VERSION, _FORM])[:24]
    return Task(folder / name, functools.partial(_store, project, tracing))


def forget_failures(recorded: list[Task]) -> None:
    """So that they are tried again."""
    for task in filter(Task.is_done, recorded):
        summary = read_json(task.folder / SUMMARY)
        if not summary["ran"] or summary["unreached"]:
            remove(task.folder)


def failures(summaries: list[Row]) -> list[str]:
    """Those that may pass; and any, if no project ran, since an empty dataset must replace no other."""
    key = "unreached" if any(each["ran"] for each in summaries) else "notes"
    return [f"{each['project']}: {note}" for each in summaries for note in each[key]]


def summary_of(project: Project, task: Task) -> Row:
    """Warns of what went wrong."""
    summary = read_json(task.folder / SUMMARY)
    notes = list(dict.fromkeys(summary["notes"]))
    if summary["ran"] and project.runs_tests and not summary["calls"]:
        notes.append("no call was recorded. A release may lack the tests that its repository has")
    for note in notes:
        warn(printable(f"{project.name}: {note}"))
    return summary | {"project": project.name, "notes": notes}


def _store(project: Project, tracing: TraceConfig | None, folder: Path) -> None:
    began = time.monotonic()
    summary: Row = {"ran": False, "calls": 0, "notes": [], "unreached": []}
    with scratch_folder() as scratch, gzip.open(folder / CALLS, "wt", 1) as output:
        try:
            for printed in () if project.is_corpus else _lines(project, tracing, scratch, summary):
                output.write(printed + "\n")
            summary["ran"] = True
        except Exception as error:  # whatever a project's files hold, they must not end the others' run
            if isinstance(error, SandboxError) or is_disk_full(error):
                raise
            summary["notes"].append(first_line(error))
            summary["notes"][:] = [redacted_text(without_secrets(note, project.location)) for note in summary["notes"]]
            if is_transient(error):
                summary["unreached"].append(summary["notes"][-1])
    write_json(folder / SUMMARY, summary | {"seconds": round(time.monotonic() - began, 1)})


def _lines(project: Project, tracing: TraceConfig | None, scratch: Path, summary: Row) -> Iterator[str]:
    top = project.module.partition(".")[0]
    source = installed_path(top) if top else project.fetch(scratch)
    screen = RecordingScreen(source, runs_tests=bool(tracing))
    summary["file_digests"] = screen.file_digests
    summary["folder_licenses"] = folder_licenses(source, project.module)
    libraries = {top}
    built = None
    path = module_path()
    if tracing:
        environment = Environment(scratch, tracing, project.versions)
        summary["notes"] = environment.notes
        summary["unreached"] = environment.unreached
        if not top:
            environment.set_up(source)
            built = environment.built
            path = [str(environment.packages)]
            summary["dependencies"] = environment.versions()
        yield from _record(environment, None if top else source, project.module, summary, libraries, screen)
        summary["calls_left_out"] = screen.calls_left_out
        for texts in (summary["notes"], summary["commands"]):
            texts[:] = map(screen.redacted, texts)
    summary["libraries"] = library_origins(libraries, path)
    if not top:
        is_url = ":" in project.name
        name = PurePosixPath(re.sub(r"(\.git)?/?(#.*)?$", "", project.name)).name if is_url else source.name
        name = name.removesuffix(".py") if source.is_file() else name
        summary["origin"] = PYTHON if project.name == STDLIB else project_origin(source, built, name)
    yield from screen.rows(map(json.dumps, file_rows(source, project.module)))


def _record(
    environment: Environment,
    source: Path | None,
    module: str,
    summary: Row,
    libraries: set[str],
    screen: RecordingScreen,
) -> Iterator[str]:
    notes = summary["notes"]
    for command, execution in _executions(environment, source, module, summary):
        lines = list(screen.rows(execution.stdout.splitlines()))
        recordings = read_recordings(lines)
        libraries |= {module.partition(".")[0] for module, _, _ in recordings.functions}
        summary["calls"] += sum(map(len, recordings.functions.values()))
        if errors := recordings.errors:
            notes.append(f"{len(errors)} of its files could not be imported, such as: {errors[0][:200]!r}")
        if execution.outcome != "passed" and "NO_TESTS_COLLECTED" not in execution.message:
            notes.append(f"`{_shown(command)}` did not finish ({execution.message or 'out of time'!r})")
        yield from lines


def _executions(
    environment: Environment, source: Path | None, module: str, summary: Row
) -> Iterator[tuple[Command, Execution]]:
    summary["commands"] = []

    def run(command: Command) -> tuple[Command, Execution]:
        summary["commands"].append(_shown(command))
        return command, environment.run_tests(source, module, command)

    if source is None:
        yield run(("-m", "pytest", "--doctest-modules"))
        return
    project = Declarations(source)
    summary["found_in"], commands = find_suite(project)
    has_calls = has_run_out = False
    for command in dict.fromkeys([*commands, default_command([], project), UNITTEST]):
        if command in commands or not (has_calls or has_run_out):
            yield (result := run(command))
            has_calls |= '"in_project": true' in result[1].stdout
            has_run_out |= result[1].outcome == "timeout"
    yield run(doctest_command(project, _packages(environment.built)))


def _packages(built: Path | None) -> list[str]:
    distributions = importlib.metadata.distributions(path=[str(built)] if built else [])
    tops = {file.parts[0] for each in distributions for file in each.files or [] if file.suffix == ".py"}
    return sorted(top for top in tops if top.removesuffix(".py").isidentifier() and not top.startswith("test"))


def _shown(command: Command) -> str:
    return "doctests" if ONLY_DOCTESTS in command else shlex.join(["python", *command])[:200]
