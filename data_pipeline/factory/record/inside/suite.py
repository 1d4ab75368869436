"""Runs one test command in this process, with the recorder on during each test."""

import contextlib
import doctest
import importlib.util
import io
import os
import re
import runpy
import sys
import unittest
from typing import Any, TextIO

from .host import learn_host
from .project import ProjectScope
from .recorder import PATIENCE, Recorder, recorded
from .workspace import enter_copy, overlay, use_only

_PYTEST_OPTIONS = ["--continue-on-collection-errors", "--doctest-continue-on-failure", "--tb=no", "--assert=plain"]
_PYTEST_OPTIONS += ["--capture=sys", "-p", "no:cacheprovider"]
_PYTEST_OPTIONS += [f"--override-ini={name}=" for name in ("addopts", "filterwarnings", "required_plugins")]
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_NAMES_AN_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Warning|Failed):")


def main(request: dict[str, Any], channel: TextIO) -> None:
    learn_host(request["source"], *request["installed"])
    if request["module"]:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        target, root = _installed(request["module"])
        command = ["-m", "pytest", "--doctest-modules", target]
    else:
        command = request["command"]
        target = root = enter_copy(request["source"])
        if request["built"]:
            overlay(request["built"], root)
        is_package = os.path.exists("__init__.py") and not request["built"]
        use_only([os.path.dirname(root)] if is_package else [os.path.join(root, "src"), root], request["installed"])
    scope = ProjectScope(channel, target)
    recording: Any = Recorder(scope).recording if request["records"] else contextlib.nullcontext
    vars(doctest)["exec"] = recorded(exec, recording)  # each example counts as a test
    for name in ("_callSetUp", "_callTestMethod"):
        setattr(unittest.TestCase, name, recorded(getattr(unittest.TestCase, name), recording))
    if command[:2] == ["-m", "pytest"]:
        _pytest(command[2:], root, scope, recording)
        return
    with contextlib.suppress(SystemExit):  # which says only whether the tests passed
        if command[0] == "-m":
            sys.argv = command[1:]
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = command
            sys.path.insert(0, os.path.dirname(os.path.abspath(command[0])))
            with recording(30 * PATIENCE):  # a script may be one long test
                runpy.run_path(command[0], run_name="__main__")


def _installed(module: str) -> tuple[str, str]:
    """The path to test, and the folder above which the test runner may not look."""
    spec = importlib.util.find_spec(module)
    if spec is None or not spec.origin or not spec.origin.endswith(".py"):
        sys.exit(f"no module named {module} with Python source is installed")
    folder = os.path.dirname(spec.origin)
    return folder if spec.submodule_search_locations else spec.origin, folder


def _cause(failure: str) -> str:
    """The line that names the exception. Its message may go on for several more."""
    lines = [re.sub(r"^E\s", "", line).strip() for line in failure.strip().splitlines()]
    return next((line for line in reversed(lines) if _NAMES_AN_EXCEPTION.match(line)), lines[-1])


def _pytest(arguments: list[str], root: str, scope: ProjectScope, recording: Any) -> None:
    import pytest

    def pytest_runtest_call() -> Any:
        with recording():
            return (yield)

    def pytest_fixture_setup() -> Any:
        with recording():
            return (yield)

    def pytest_collectreport(report: Any) -> None:
        if report.failed:
            scope.say({"error": _cause(str(report.longrepr))})

    wrappers = map(pytest.hookimpl(wrapper=True), [pytest_runtest_call, pytest_fixture_setup])
    hooks = {hook.__name__: hook for hook in (*wrappers, pytest_collectreport)}
    options = [f"--rootdir={root}", f"--confcutdir={root}", *_PYTEST_OPTIONS]
    options += [] if any(map(os.path.exists, _PYTEST_FILES)) else ["-c", os.devnull]
    with contextlib.redirect_stderr(io.StringIO()) as complaints:
        status = pytest.main([*options, *arguments], plugins=[type("Hooks", (), hooks)])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        last_words = complaints.getvalue().strip().splitlines()[-1:]
        sys.exit(": ".join([f"pytest ended with {getattr(status, 'name', status)}", *last_words]))
