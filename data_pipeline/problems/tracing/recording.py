"""One project's task: fetch it, make its environment, run its tests, and store what the recorder printed."""

import gzip
import importlib.metadata
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from codexlab.data_pipeline.corpus.sources.retries import is_transient
from codexlab.data_pipeline.problems.tracing.config import TraceConfig
from codexlab.data_pipeline.problems.tracing.declarations import Declarations
from codexlab.data_pipeline.problems.tracing.environment import Environment
from codexlab.data_pipeline.problems.tracing.origins import library_origins, project_origin
from codexlab.data_pipeline.problems.tracing.projects import Project
from codexlab.data_pipeline.problems.tracing.recordings import CALLS, SUMMARY, read_recordings
from codexlab.data_pipeline.problems.tracing.suites import ONLY_DOCTESTS, UNITTEST, Command, doctest_command, find_suite
from codexlab.data_pipeline.problems.tracing.suites import pytest_command as default_command
from codexlab.io.errors import SandboxError, first_line, is_disk_full
from codexlab.io.files import write_json
from codexlab.io.jsonl import Row
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import without_secrets
from codexlab.sandbox.connection import Execution
from codexlab.sandbox.launch import module_path


def record_project(project: Project, config: TraceConfig, folder: Path) -> None:
    began = time.monotonic()
    summary: Row = {"ran": False, "calls": 0, "notes": [], "unreached": []}
    with scratch_folder() as scratch, gzip.open(folder / CALLS, "wt", 1) as output:
        try:
            for printed in _record(project, config, scratch, summary):
                output.write(printed + "\n")
        except Exception as error:  # whatever a project's files hold, they must not end the others' run
            if isinstance(error, SandboxError) or is_disk_full(error):
                raise
            summary["notes"].append(without_secrets(first_line(error), project.location))
            if is_transient(error):
                summary["unreached"].append(summary["notes"][-1])
    write_json(folder / SUMMARY, summary | {"seconds": round(time.monotonic() - began, 1)})


def _record(project: Project, config: TraceConfig, scratch: Path, summary: Row) -> Iterator[str]:
    environment = Environment(scratch, config)
    summary["notes"] = notes = environment.notes
    summary["unreached"] = environment.unreached
    source = None if project.module else project.fetch(scratch)
    if source:
        environment.set_up(source)
        name = (
            PurePosixPath(re.sub(r"(\.git)?/?(#.*)?$", "", project.name)).name if ":" in project.name else source.name
        )
        summary["origin"] = project_origin(source, environment.built, name)
    libraries: set[str] = set()
    for command, execution in _executions(environment, source, project.module, summary):
        recordings = read_recordings(execution.stdout.splitlines())
        libraries |= {module.partition(".")[0] for module, _, _ in recordings.functions}
        summary["calls"] += sum(len(each.calls) for each in recordings.functions.values())
        if errors := recordings.errors:
            notes.append(f"{len(errors)} of its files could not be imported, such as: {errors[0][:200]!r}")
        if execution.outcome != "passed" and "NO_TESTS_COLLECTED" not in execution.message:
            notes.append(f"`{_shown(command)}` did not finish ({execution.message or 'out of time'!r})")
        yield execution.stdout
    summary["libraries"] = library_origins(libraries, [str(environment.packages)] if source else module_path())
    summary["ran"] = True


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
