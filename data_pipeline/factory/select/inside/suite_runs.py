"""Running single tests of a collected pytest session, on the reference or on other code in its place.

Every run is a fork, and its new files are deleted afterwards. What one run left behind could let the next pass.
"""

import contextlib
import dataclasses
import os
import shutil
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .....pysource.branches import Arc, arc_tracer
from ...fuzz.inside.forks import results_of_fork

_SECONDS_A_TEST = 5  # of elapsed time, since a test may wait for a network that is not there
_SECONDS_TO_TRY = 4  # of CPU time, after which no further test is tried on the reference
# Under a mutant, a test that takes this much longer is taken to loop forever.
_SLOWDOWN = 5
_GRACE_SECONDS = 1


@dataclasses.dataclass(eq=False)
class Test:
    """A test that passes on the reference, with the arcs that it takes through the function."""

    item: Any  # pytest's
    arcs: set[Arc]
    seconds: float
    patched_names: set[str]

    @property
    def lines(self) -> set[int]:
        return {end for _, end in self.arcs}


class SuiteRunner:
    """`functions` are the function under test: several objects, if its module was imported more than once."""

    def __init__(self, session: Any, functions: Sequence[types.FunctionType], reference: types.CodeType) -> None:
        self._session = session
        self._functions = functions
        self._reference = reference
        self._error = ""  # of the test that is running
        self.first_error = ""
        session.config.pluginmanager.register(self)
        if session.items:
            self._set_up_session_fixtures(session.items[0])
        self._files = _Files(os.path.expanduser("~"))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            self._error = self._error or report.outcome

    def pytest_exception_interact(self, call: Any) -> None:
        self._error = call.excinfo.exconly()

    def passing_tests(self, items: Sequence[Any]) -> list[Test]:
        """Return those of the tests that run the reference and pass."""

        def run_traced() -> Iterator[object]:
            patched_names = _watch_patches()
            for item in items:
                if time.process_time() > _SECONDS_TO_TRY:
                    return
                began = time.process_time()
                patched_names.clear()
                with _arcs_through(self._reference) as arcs:
                    error = self._error_of(item, _SECONDS_A_TEST)
                yield error, sorted(arcs), time.process_time() - began, patched_names

        tests = []
        results = self._in_fork(self._reference, run_traced)
        for item, (error, arcs, seconds, patched) in zip(items, results, strict=False):
            self.first_error = self.first_error or error
            if arcs and not error:
                tests.append(Test(item, {(start, end) for start, end in arcs}, seconds, set(patched)))
        return tests

    def first_to_fail(self, tests: Sequence[Test], code: types.CodeType) -> Test | None:
        """Return the first test that fails with this code as the function's."""
        if not tests:
            return None
        if code.co_freevars != self._reference.co_freevars:  # it no longer uses `super()`, and so does not fit
            return tests[0]

        def run_until_failure() -> Iterator[object]:
            for test in tests:
                if self._error_of(test.item, _GRACE_SECONDS + _SLOWDOWN * test.seconds):
                    return
                yield test.item.nodeid

        passed = len(self._in_fork(code, run_until_failure))
        return tests[passed] if passed < len(tests) else None

    def _set_up_session_fixtures(self, item: Any) -> None:
        """A database or an application may take seconds to set up, which every fork would repeat."""
        with contextlib.suppress(BaseException):  # the test will meet the same error
            try:
                item.ihook.pytest_runtest_setup(item=item)
            finally:
                item.ihook.pytest_runtest_teardown(item=item, nextitem=self._session)
                if hasattr(item, "_initrequest"):  # as pytest does before it runs a test again
                    item._initrequest()

    def _error_of(self, item: Any, seconds: float) -> str:
        """Run one test, and return why it did not pass, or "". Running out of time ends the process."""
        self._error = ""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        # With the session as the next item, pytest tears down every fixture but the session's.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._session)
        return self._error

    def _in_fork(self, code: types.CodeType, work: Callable[[], Iterator[object]]) -> list[Any]:
        """Return what `work` yields in a fork in which the function has this code, for as long as the fork lives."""

        def swap_and_work() -> Iterator[object]:
            for function in self._functions:
                function.__code__ = code
            yield from work()

        results = results_of_fork(swap_and_work)
        self._files.delete_new()
        return results


class _Files:
    """The names in the writable folders, as they are now."""

    def __init__(self, root: str) -> None:
        self._names: dict[str, set[str]] = {}
        self._modified: dict[str, int] = {}
        device = os.stat(root).st_dev
        for folder, subfolders, files in os.walk(root):
            self._names[folder] = {*subfolders, *files}
            self._modified[folder] = os.stat(folder).st_mtime_ns
            subfolders[:] = [name for name in subfolders if os.lstat(os.path.join(folder, name)).st_dev == device]

    def delete_new(self) -> None:
        for folder, names in self._names.items():
            with contextlib.suppress(OSError):
                if os.stat(folder).st_mtime_ns != self._modified[folder]:
                    for name in set(os.listdir(folder)) - names:
                        _delete(os.path.join(folder, name))


def _delete(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        os.unlink(path)


def _watch_patches() -> set[str]:
    """Return a set that from now on gets the name of each attribute that `mock` or `monkeypatch` replaces."""
    from unittest import mock

    import pytest

    names: set[str] = set()
    patcher: Any = mock._patch
    monkeypatch: Any = pytest.MonkeyPatch
    start_patch = patcher.__enter__
    set_attribute = monkeypatch.setattr

    def watched_start(patch: Any) -> Any:
        names.add(patch.attribute)
        return start_patch(patch)

    def watched_set(patch: Any, target: Any, name: Any, *arguments: Any, **keywords: Any) -> None:
        names.add(target.rpartition(".")[2] if isinstance(target, str) else name)
        set_attribute(patch, target, name, *arguments, **keywords)

    patcher.__enter__ = watched_start
    monkeypatch.setattr = watched_set
    return names


@contextlib.contextmanager
def _arcs_through(code: types.CodeType) -> Iterator[set[Arc]]:
    arcs: set[Arc] = set()

    def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
        return arc_tracer(frame, arcs) if frame.f_code.co_filename == code.co_filename else None

    threading.settrace(on_call)
    sys.settrace(on_call)
    try:
        yield arcs
    finally:
        sys.settrace(None)
        threading.settrace(None)
