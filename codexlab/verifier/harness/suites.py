"""Runs test functions and unittest classes with pytest, from memory: in a file, the sample could read them."""

import contextlib
import io
import os
import types
from collections.abc import Generator
from typing import Any

from .scoring import MissingTest, Score
from .solutions import Solution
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


def run_suite(
    module: types.ModuleType, names: frozenset[str], solution: Solution, tally: Tally, score: Score, run_all_tests: bool
) -> None:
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

        def pytest_runtest_logstart(self) -> None:
            self.requests_before = solution.requests

        def has_asked(self) -> bool:
            return solution.requests != self.requests_before

        @pytest.hookimpl(wrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
            made = yield
            if made.failed:
                error = call.excinfo.value if call.excinfo else AssertionError(str(made.longrepr))
                tally.record(error)
            # With no reference to compare with, a skip that follows a call of the sample is put down to the sample.
            is_marked = hasattr(made, "wasxfail") and item.get_closest_marker("xfail")
            if made.skipped and not is_marked and not score.has_reference and self.has_asked():
                tally.record(MissingTest(f"{item.name} was skipped"))
                self.has_failed = True
            self.has_failed |= made.failed
            self.is_skipped |= made.skipped
            return made

        def pytest_runtest_logfinish(self, nodeid: str) -> None:
            name = nodeid.partition("::")[2]
            # A test that asks the sample nothing would give every sample some credit.
            has_passed = not (self.has_failed or self.is_skipped) and (self.has_asked() or solution.requests is None)
            if self.has_failed or has_passed:
                score.begin_test(name)
            if has_passed:
                score.pass_test(name)
            self.finished += 1
            self.has_failed = self.is_skipped = False

        def pytest_sessionfinish(self, session: Any) -> None:
            self.is_complete = 0 < self.finished == len(session.items)

    plugin = Plugin()
    tally.counts_asserts = False
    _run_pytest(*([] if run_all_tests else ["--exitfirst"]), plugins=(plugin,))
    if not getattr(plugin, "is_complete", False):
        raise AssertionError("pytest did not run all of the problem's tests")
