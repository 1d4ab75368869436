"""One task for each project: fetch it, run its tests if they are wanted, and store its files and the recorded calls."""

import dataclasses
import functools
import gzip
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.record.environment import can_have_environment, store_environment
from codexlab.data_pipeline.factory.record.files import file_rows, folder_licenses
from codexlab.data_pipeline.factory.record.origins import PYTHON, library_origins, project_origin
from codexlab.data_pipeline.factory.record.privacy import RecordingScreen
from codexlab.data_pipeline.factory.record.storage import CALLS, Summary, archive_path
from codexlab.data_pipeline.factory.record.tracing import Tracer, project_environment
from codexlab.data_pipeline.sources.projects import STDLIB, Project, installed_path
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, forget_tasks
from codexlab.environments.declarations import Declarations
from codexlab.io.errors import SandboxError, first_line, is_disk_full, printable
from codexlab.io.files import remove
from codexlab.io.progress import warn
from codexlab.io.retries import is_transient
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import without_secrets
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.version import VERSION
from codexlab.sandbox.config import SandboxConfig
from codexlab.sandbox.launch import module_path
from codexlab.screening.screen import redacted_text

# Its folders are named by their content, so they are used again under other settings and with other projects.
_RECORDINGS = ".recorded"
_STORED_FORM = 4


@dataclasses.dataclass(frozen=True)
class RecordedProject:
    project: Project
    folder: Path  # `storage.read_recording` opens it
    summary: Summary

    @property
    def archive(self) -> Path | None:
        """The archive of its environment, if it has one."""
        return archive_path(self.folder, self.summary.environment) if self.summary.environment else None


def record(projects: list[Project], config: MineConfig, runner: Runner, out: Path) -> list[RecordedProject]:
    """Record every project that has not been recorded in `out` yet, and warn of what went wrong."""
    tasks = [_recording_task(project, config, out / _RECORDINGS) for project in projects]
    _forget_failures([task.folder for task in tasks])
    runner.run("tracing" if isinstance(config, TraceConfig) else "reading", tasks)

    recorded = []
    for project, task in zip(projects, tasks, strict=True):
        summary = Summary.read(task.folder)
        summary.notes = list(dict.fromkeys(summary.notes))
        if summary.ran and project.runs_tests and not summary.calls:
            summary.notes.append("no call was recorded. A release may lack the tests that its repository has")
        for note in summary.notes:
            warn(printable(f"{project.name}: {note}"))
        recorded.append(RecordedProject(project, task.folder, summary))
    return recorded


def blocking_failures(recorded: list[RecordedProject]) -> list[str]:
    """Return the failures for which this run must not replace an earlier dataset.

    They are the transient ones or, if no project ran at all, every one.
    """
    has_any_run = any(entry.summary.ran for entry in recorded)
    failures = []
    for entry in recorded:
        notes = entry.summary.unreached if has_any_run else entry.summary.notes
        failures += [f"{entry.project.name}: {note}" for note in notes]
    return failures


def keep_only_reusable(recorded: list[RecordedProject], out: Path) -> None:
    """Delete the recordings that failed, and those of projects that are no longer asked for."""
    folders = [entry.folder for entry in recorded]
    _forget_failures(folders)
    forget_tasks(out / _RECORDINGS, keep=folders)


def _forget_failures(folders: list[Path]) -> None:
    """A task whose folder is gone is run again."""
    for folder in filter(Path.exists, folders):
        summary = Summary.read(folder)
        if not summary.ran or summary.unreached:
            remove(folder)


def _recording_task(project: Project, config: MineConfig, parent: Path) -> Task:
    tracing = None
    test_settings = None
    if project.runs_tests and isinstance(config, TraceConfig):
        tracing = config
        test_settings = [vars(config.limits), config.isolation, project.versions]
    packs = can_have_environment(project) and not config.standalone
    # The project's stamp leaves out hidden files, but this one says what stays out of the archive.
    ignore_rules = Declarations(Path(project.location)).text(".gitignore") if packs and not project.is_fetched else ""
    name = digest([project.stamp, project.module, test_settings, packs, ignore_rules, VERSION, _STORED_FORM])[:24]
    return Task(parent / name, functools.partial(_record_project, project, tracing, packs))


def _record_project(project: Project, tracing: TraceConfig | None, packs: bool, folder: Path) -> None:
    began = time.monotonic()
    summary = Summary()
    with scratch_folder() as scratch, gzip.open(folder / CALLS, "wt", compresslevel=1) as output:
        try:
            if not project.is_corpus:  # a corpus is read straight from its shards
                for line in _recorded_lines(project, tracing, scratch, summary, folder if packs else None):
                    output.write(line + "\n")
            summary.ran = True
        except Exception as error:  # whatever one project's files hold, they must not end the others' run
            if isinstance(error, SandboxError) or is_disk_full(error):
                raise
            notes = [*summary.notes, first_line(error)]
            summary.notes = [redacted_text(without_secrets(note, project.location)) for note in notes]
            if is_transient(error):
                summary.unreached.append(summary.notes[-1])
    summary.seconds = round(time.monotonic() - began, 1)
    summary.write(folder)


def _recorded_lines(
    project: Project, tracing: TraceConfig | None, scratch: Path, summary: Summary, archive_folder: Path | None
) -> Iterator[str]:
    """Yield the lines of the calls file, and fill in the summary on the way. Last, store the project's archive."""
    installed_package = project.module.partition(".")[0]
    source = installed_path(installed_package) if installed_package else project.fetch(scratch)
    screen = RecordingScreen(source, runs_tests=bool(tracing))
    summary.file_digests = screen.file_digests
    summary.folder_licenses = folder_licenses(source, project.module)

    packages = {installed_package}
    package_path = module_path()
    built = None
    if tracing:
        environment = project_environment(scratch, tracing, project.versions)
        # The summary shares these lists with the environment, so it has the notes even if a later step raises.
        summary.notes = environment.notes
        summary.unreached = environment.transient_failures
        tracer = Tracer(environment, screen, summary)
        if installed_package:
            yield from tracer.trace_module(project.module)
        else:
            environment.set_up(source)
            built = environment.built
            package_path = [str(environment.packages)]
            summary.dependencies = environment.versions()
            yield from tracer.trace_project(source)
        packages |= tracer.called_packages
        summary.calls_left_out = screen.calls_left_out
        summary.notes = [screen.redacted(note) for note in summary.notes]
        summary.commands = [screen.redacted(command) for command in summary.commands or []]

    summary.libraries = library_origins(packages, package_path)
    if project.name == STDLIB:
        summary.origin = PYTHON
    elif not installed_package:
        summary.origin = project_origin(source, built, _fallback_name(project, source))

    # The files that no test imported are mined, and may hold other functions' helpers.
    yield from screen.rows(map(json.dumps, file_rows(source, project.module)))

    if archive_folder:
        store_environment(project, source, bool(built), screen, tracing or SandboxConfig(), summary, archive_folder)


def _fallback_name(project: Project, source: Path) -> str:
    """Return the name of the repository, the folder or the file, for a project whose metadata gives none."""
    name = source.name
    if ":" in project.name:
        name = PurePosixPath(re.sub(r"(\.git)?/?(#.*)?$", "", project.name)).name
    return name.removesuffix(".py") if source.is_file() else name
