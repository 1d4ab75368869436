"""Runs one test command in this process, with the recorder on during each test."""

import contextlib
import doctest
import importlib.util
import os
import re
import runpy
import sys
import unittest
from collections.abc import Callable
from typing import Any, TextIO

from .....environments.inside.pytest_runs import run_pytest
from .....environments.inside.workspace import enter_copy, overlay, own_import_path, use_only
from .....pysource.literals import learn_host
from ...records import SuiteRequest
from .reach import Reach
from .recorder import PATIENCE, Recorder
from .scope import ProjectScope

Recording = Callable[..., contextlib.AbstractContextManager[object]]  # is open for the length of one test
_PYTEST_OPTIONS = ["--continue-on-collection-errors", "--doctest-continue-on-failure"]
_NAMES_AN_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Warning|Failed):")


def main(request: SuiteRequest, channel: TextIO) -> None:
    learn_host(request["source"], *request["installed"])
    command = request["command"]
    if request["module"]:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        target, root = _locate_installed(request["module"])
        command = [*command, target]
    else:
        target = root = _enter_project(request)

    scope = ProjectScope(channel, target)
    recording: Recording = Recorder(scope).recording if request["records"] else contextlib.nullcontext
    reach = Reach(root, scope.print_row) if request["records"] and request["source"] else None
    if reach:
        _watch_unittest(reach, root)
    vars(doctest)["exec"] = _under(recording, exec)  # each example counts as a test
    for name in ("_callSetUp", "_callTestMethod"):
        setattr(unittest.TestCase, name, _under(recording, getattr(unittest.TestCase, name)))

    if command[:2] == ["-m", "pytest"]:
        _run_pytest(command[2:], root, scope, recording, reach)
    else:
        with contextlib.suppress(SystemExit):  # which says only whether the tests passed
            _run_as_python_would(command, recording)


def _enter_project(request: SuiteRequest) -> str:
    """Move to a copy of the project from which its code can be imported, and return the copy's path."""
    root = enter_copy(request["source"])
    if request["built"]:
        overlay(request["built"], root)
    use_only(own_import_path(root, bool(request["built"])), request["installed"])
    return root


def _under(recording: Recording, function: Callable[..., Any]) -> Callable[..., Any]:
    def test(*arguments: Any) -> Any:
        with recording():
            return function(*arguments)

    return test


def _watch_unittest(reach: Reach, root: str) -> None:
    """Give each case the id that it has under pytest, which runs it when it judges a sample."""
    run = unittest.TestCase.run

    def watched_run(case: Any, result: Any = None) -> Any:
        file = getattr(sys.modules.get(type(case).__module__), "__file__", None)
        if not file or not isinstance(result, unittest.TestResult) or isinstance(case, doctest.DocTestCase):
            return run(case, result)
        failures_before = len(result.failures) + len(result.errors) + len(result.skipped)
        with reach.during(f"{os.path.relpath(file, root)}::{type(case).__name__}::{case._testMethodName}"):
            outcome = run(case, result)
            reach.has_passed = len(result.failures) + len(result.errors) + len(result.skipped) == failures_before
        return outcome

    unittest.TestCase.run = watched_run  # type: ignore[method-assign, assignment]


def _run_as_python_would(command: list[str], recording: Recording) -> None:
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        sys.path.insert(0, os.path.dirname(os.path.abspath(command[0])))
        with recording(30 * PATIENCE):  # a script may be one long test
            runpy.run_path(command[0], run_name="__main__")


def _locate_installed(module: str) -> tuple[str, str]:
    """Return the path to test, and the folder above which the test runner may not look."""
    spec = importlib.util.find_spec(module)
    if spec is None or not spec.origin or not spec.origin.endswith(".py"):
        sys.exit(f"no module named {module} with Python source is installed")
    folder = os.path.dirname(spec.origin)
    target = folder if spec.submodule_search_locations else spec.origin
    return target, folder


def _exception_line(failure: str) -> str:
    """Return the line that names the exception. Its message may go on for several more."""
    lines = [re.sub(r"^E\s", "", line).strip() for line in failure.strip().splitlines()]
    for line in reversed(lines):
        if _NAMES_AN_EXCEPTION.match(line):
            return line
    return lines[-1]


def _run_pytest(
    arguments: list[str], root: str, scope: ProjectScope, recording: Recording, reach: Reach | None
) -> None:
    import pytest

    class Plugin:
        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_protocol(self, item: Any) -> Any:
            # A doctest stands in the prompt, and so cannot judge a sample.
            if not reach or isinstance(item, pytest.DoctestItem):
                return (yield)
            with reach.during(item.nodeid):
                return (yield)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if reach and report.when == "call":
                reach.has_passed = report.passed

        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_call(self) -> Any:
            with recording():
                return (yield)

        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_fixture_setup(self) -> Any:
            with recording():
                return (yield)

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                scope.print_row({"error": _exception_line(str(report.longrepr))})

    if complaint := run_pytest(root, [*_PYTEST_OPTIONS, *arguments], Plugin()):
        sys.exit(complaint)
