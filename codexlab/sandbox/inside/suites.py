"""Runs test functions and unittest classes with pytest, from memory: in a file, the function could read them."""

import contextlib
import io
import os
import types
from collections.abc import Generator
from typing import Any

from .honesty import RiggedResult
from .report import Report
from .tally import Tally

_OFF = ("cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "stepwise", "unraisableexception")
_OPTIONS = (
    *("-c", os.devnull, "--rootdir=.", "--noconftest", "--assert=plain", "--capture=no", "--tb=no", "-q"),
    *(f"-pno:{name}" for name in _OFF),
)


def _run_pytest(*options: str, plugins: tuple[object, ...] = ()) -> None:
    import pytest

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    pytest.main([*_OPTIONS, *options], list(plugins))


def preload() -> None:
    """pytest imports its plugins when it starts."""
    with contextlib.redirect_stdout(io.StringIO()):
        _run_pytest("--markers")


def run_suite(module: types.ModuleType, names: frozenset[str], tally: Tally, report: Report, goes_on: bool) -> None:
    import pathlib

    import pytest

    class InMemory(pytest.Module):  # type: ignore[misc]
        def _getobj(self) -> types.ModuleType:
            return module

    class Plugin:
        finished = 0
        has_failed = False
        is_skipped = False

        def pytest_collection(self, session: Any) -> bool:
            root = InMemory.from_parent(session, path=pathlib.Path("test_solution.py").absolute())
            session.items = list(session.genitems(root))
            return True

        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_pycollect_makeitem(self, collector: Any, name: str) -> Generator[None, Any, Any]:
            made = yield
            return None if isinstance(collector, InMemory) and name not in names else made  # the solution's own tests

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                tally.record(AssertionError(f"pytest cannot collect the tests: {str(report.longrepr)[-400:]}"))

        def pytest_pyfunc_call(self) -> None:
            os.environ.pop("PYTEST_CURRENT_TEST", None)  # it holds the test's parameters

        @pytest.hookimpl(wrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
            made = yield
            if made.failed:
                error = call.excinfo.value if call.excinfo else AssertionError(str(made.longrepr))
                if isinstance(error, RiggedResult):
                    report.disqualify(type(error).__name__, str(error))
                tally.record(error)
            self.has_failed |= made.failed
            self.is_skipped |= made.skipped
            return made

        def pytest_runtest_logfinish(self) -> None:
            if self.has_failed or not self.is_skipped:
                report.begin_test()
            if not self.has_failed and not self.is_skipped:
                report.pass_test()
            self.finished += 1
            self.has_failed = self.is_skipped = False

        def pytest_sessionfinish(self, session: Any) -> None:
            self.is_complete = 0 < self.finished == len(session.items)

    plugin = Plugin()
    tally.counts_asserts = False
    _run_pytest(*([] if goes_on else ["--exitfirst"]), plugins=(plugin,))
    if not getattr(plugin, "is_complete", False):
        raise AssertionError("pytest did not run all of the problem's tests")
