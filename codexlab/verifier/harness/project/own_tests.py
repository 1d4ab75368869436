"""Runs a project's own tests on a sample. They share its process, since they may patch and inspect anything."""

import os
from typing import Any, cast

from ....environments.inside.pytest_runs import OnlyTheseTests, run_pytest
from ....sandbox.inside.assignment import Assignment
from ....sandbox.inside.report import Report
from ....sandbox.inside.scripts import seed_generators
from .. import BEGUN, CREDIT, FunctionRequest, truncate
from ..scoring import MissingTest
from .placing import enter_with_sample


def run_tests(assignment: Assignment) -> None:
    request = cast(FunctionRequest, assignment.request)
    placement = request["placement"]
    assert placement
    enter_with_sample(placement, request["prompt"], request["code"])
    seed_generators(request["seed"])

    scorer = _Scorer(placement["tests"], assignment.report)
    options = placement["project"]["pytest_options"]
    if not request["run_all_tests"]:
        options = [*options, "--exitfirst"]
    complaint = run_pytest(os.getcwd(), [*options, *scorer.files], scorer)
    for test in placement["tests"]:
        if test not in scorer.passed:
            raise MissingTest(complaint or f"{test} was skipped or did not run")


class _Scorer(OnlyTheseTests):
    """A pytest plugin that counts the tests that pass, and reports the first that fails."""

    def __init__(self, ids: list[str], report: Report) -> None:
        super().__init__(ids)
        self._report = report
        self._report.counters[BEGUN] = len(ids)
        self._has_passed = False
        self.passed: set[str] = set()

    def pytest_runtest_logstart(self) -> None:
        self._report.begin_step()

    def pytest_runtest_logreport(self, report: Any) -> None:
        """A test has three reports: for its set-up, its call and its tear-down. A subtest adds its own."""
        if report.when == "setup":
            self._has_passed = True
        self._has_passed &= report.passed
        if report.when == "teardown" and self._has_passed and report.nodeid not in self.passed:
            self.passed.add(report.nodeid)
            self._report.counters[CREDIT] += 1

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        """pytest calls this when a test fails, and when a file cannot be collected."""
        if self._report.has_ending or not call.excinfo:
            return
        error = call.excinfo.value
        if type(error).__name__ == "CollectError":  # which only wraps what the import raised
            error = error.__cause__ or error
        kind = type(error).__name__
        self._report.fail(kind, "")  # first, since the error's text may be the sample's code, and never return

        first_failure = {"test": truncate(node.nodeid)}
        for entry in call.excinfo.traceback:
            if entry.path == node.path:
                first_failure["line"] = entry.lineno + 1
                break
        self._report.fail(kind, str(error), first_failure=first_failure)
