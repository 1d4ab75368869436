"""Runs test functions and unittest classes with pytest, from memory: in a file, the sample could read them.

pytest is imported only inside functions, so that a worker that runs no suite never loads it.
"""

import contextlib
import io
import os
import types
from collections.abc import Generator
from typing import Any

from .scoring import MissingTest, Score
from .solutions import Solution
from .tally import Tally

_DISABLED_PLUGINS = (
    "cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "stepwise", "unraisableexception",
)  # fmt: skip
_OPTIONS = ["-c", os.devnull, "--rootdir=.", "--noconftest", "--assert=plain", "--capture=no", "--tb=no", "-q"]
_OPTIONS += [f"-pno:{name}" for name in _DISABLED_PLUGINS]


def _run_pytest(*options: str, plugins: tuple[object, ...] = ()) -> None:
    import pytest

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    pytest.main([*_OPTIONS, *options], list(plugins))


def preload() -> None:
    """Start pytest once, since that is when it imports its plugins."""
    with contextlib.redirect_stdout(io.StringIO()):
        _run_pytest("--markers")


def run_suite(
    module: types.ModuleType, names: frozenset[str], solution: Solution, tally: Tally, score: Score, run_all_tests: bool
) -> None:
    """Run the test functions and classes of `module` that `names` lists. Each test function counts as one test."""
    plugin = _make_plugin(module, names, _SuiteScorer(solution, tally, score))
    tally.counts_asserts = False
    options = [] if run_all_tests else ["--exitfirst"]
    _run_pytest(*options, plugins=(plugin,))
    if not plugin.is_complete:
        raise AssertionError("pytest did not run all of the problem's tests")


class _SuiteScorer:
    """Turns pytest's reports into the score. A test has three reports: for its set-up, its call and its tear-down."""

    def __init__(self, solution: Solution, tally: Tally, score: Score) -> None:
        self._solution = solution
        self._tally = tally
        self._score = score
        self.finished_tests = 0
        # About the test that is running.
        self._requests_before: int | None = None
        self._has_failed = False
        self._is_skipped = False

    def fail_collection(self, report: Any) -> None:
        self._tally.record(AssertionError(f"pytest cannot collect the tests: {str(report.longrepr)[-400:]}"))

    def start_test(self) -> None:
        self._requests_before = self._solution.requests

    def add_report(self, item: Any, call: Any, report: Any) -> None:
        if report.failed:
            error = call.excinfo.value if call.excinfo else AssertionError(str(report.longrepr))
            self._tally.record(error)
            self._has_failed = True
        if report.skipped:
            self._is_skipped = True
            # With no reference to compare with, a skip that follows a call of the sample is put down to the sample.
            is_marked_xfail = hasattr(report, "wasxfail") and item.get_closest_marker("xfail")
            if not is_marked_xfail and not self._score.has_reference and self._has_used_sample():
                self._tally.record(MissingTest(f"{item.name} was skipped"))
                self._has_failed = True

    def finish_test(self, name: str) -> None:
        # A test that asks the sample nothing would give every sample some credit. In one process, that is not known.
        earns_credit = self._has_used_sample() or self._solution.requests is None
        if self._has_failed:
            self._score.begin_test(name)
        elif earns_credit and not self._is_skipped:
            self._score.begin_test(name)
            self._score.pass_test(name)
        self.finished_tests += 1
        self._has_failed = False
        self._is_skipped = False

    def _has_used_sample(self) -> bool:
        return self._solution.requests != self._requests_before


def _make_plugin(module: types.ModuleType, names: frozenset[str], scorer: _SuiteScorer) -> Any:
    """Return a pytest plugin that collects the tests from `module`, and passes their reports to `scorer`."""
    import pathlib

    import pytest

    class InMemory(pytest.Module):  # type: ignore[misc]
        def _getobj(self) -> types.ModuleType:
            return module

    class Plugin:
        is_complete = False

        def pytest_collection(self, session: Any) -> bool:
            root = InMemory.from_parent(session, path=pathlib.Path("test_solution.py").absolute())
            session.items = list(session.genitems(root))
            return True

        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_pycollect_makeitem(self, collector: Any, name: str) -> Generator[None, Any, Any]:
            items = yield
            if isinstance(collector, InMemory) and name not in names:  # the solution's own tests
                return None
            return items

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                scorer.fail_collection(report)

        def pytest_runtest_logstart(self) -> None:
            scorer.start_test()

        @pytest.hookimpl(wrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
            report = yield
            scorer.add_report(item, call, report)
            return report

        def pytest_runtest_logfinish(self, nodeid: str) -> None:
            scorer.finish_test(nodeid.partition("::")[2])

        def pytest_sessionfinish(self, session: Any) -> None:
            self.is_complete = 0 < scorer.finished_tests == len(session.items)

    return Plugin()
