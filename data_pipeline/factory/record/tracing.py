"""Running a project's test commands in the sandbox, under the recorder."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.config import TraceConfig
from codexlab.data_pipeline.factory.record import suites
from codexlab.data_pipeline.factory.record.privacy import RecordingScreen
from codexlab.data_pipeline.factory.record.storage import Summary, parse_recorded_lines
from codexlab.data_pipeline.factory.record.suites import Command
from codexlab.data_pipeline.factory.records import SuiteRequest
from codexlab.environments.declarations import Declarations
from codexlab.environments.environment import Environment, installed_in
from codexlab.environments.pytest_options import django_options
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.jobs import Execution

_SUITE = InsideModule(
    "data_pipeline.factory.record.inside.suite", also_reads=("data_pipeline.factory", "environments.inside")
)


def project_environment(scratch: Path, config: TraceConfig, pins: Sequence[str] = ()) -> Environment:
    return Environment(scratch, config, config.limits, pins)


def run_tests(
    environment: Environment, command: Command, source: Path | None = None, module: str = "", records: bool = True
) -> Execution:
    """Test the project in the folder `source`, or else an installed `module`. The output is the recorder's lines."""
    request = SuiteRequest(
        command=list(command),
        source=str(source or ""),
        module=module,
        built=str(environment.built or ""),
        installed=environment.import_path,
        records=records,
    )
    return environment.run(_SUITE, request, source)


class Tracer:
    """Yields the recorder's screened lines, and adds the commands, their calls and their failures to `summary`."""

    def __init__(self, environment: Environment, screen: RecordingScreen, summary: Summary) -> None:
        self._environment = environment
        self._screen = screen
        self._summary = summary
        self._has_own_calls = False
        self._has_timed_out = False
        self.called_packages: set[str] = set()

    def trace_module(self, module: str) -> Iterator[str]:
        yield from self._trace((*suites.PYTEST, "--doctest-modules"), module=module)

    def trace_project(self, source: Path) -> Iterator[str]:
        project = Declarations(source)
        self._summary.found_in, commands = suites.find_suite(project)
        for command in commands:
            yield from self._trace(command, source)

        # If the project's own commands reached none of its code, try the usual ones.
        usual = [suites.pytest_command([], project), suites.UNITTEST]
        if django_options(project):  # its settings may fail to load, and some tests need none
            usual.append((*suites.PYTEST, "-p", "no:django"))
        for command in usual:
            if command not in commands and not (self._has_own_calls or self._has_timed_out):
                yield from self._trace(command, source)

        yield from self._trace(suites.doctest_command(project, _top_level_names(self._environment.built)), source)

    def _trace(self, command: Command, source: Path | None = None, module: str = "") -> list[str]:
        summary = self._summary
        summary.commands = [*(summary.commands or []), _describe(command)]
        execution = run_tests(self._environment, command, source, module)
        self._has_own_calls |= '"in_project": true' in execution.stdout
        self._has_timed_out |= execution.outcome == "timeout"

        lines = list(self._screen.rows(execution.stdout.splitlines()))
        parsed = parse_recorded_lines(lines)
        for function, calls in parsed.calls.items():
            self.called_packages.add(function.module.partition(".")[0])
            summary.calls += len(calls)
        if errors := parsed.collection_errors:
            summary.notes.append(f"{len(errors)} of its files could not be imported, such as: {errors[0][:200]!r}")
        if execution.outcome != "passed" and "NO_TESTS_COLLECTED" not in execution.message:
            summary.notes.append(f"`{_describe(command)}` did not finish ({execution.message or 'out of time'!r})")
        return lines


def _top_level_names(built: Path | None) -> list[str]:
    """Return the packages and the loose modules that the project's wheel installs, apart from tests."""
    names = set()
    for distribution in installed_in(built):
        names |= {file.parts[0] for file in distribution.files or [] if file.suffix == ".py"}
    return sorted(name for name in names if name.removesuffix(".py").isidentifier() and not name.startswith("test"))


def _describe(command: Command) -> str:
    if suites.ONLY_DOCTESTS in command:
        return "doctests"
    return shlex.join(["python", *command])[:200]
