"""Running single tests of a collected pytest session, on the reference or on other code in its place."""

import contextlib
import dataclasses
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Iterator, Sequence
from typing import Any

from .....pysource.branches import Arc, arc_tracer

_SECONDS_A_TEST = 5  # of elapsed time, since a test may wait for a network that is not there
# Under a mutant, a test that takes this much longer is taken to loop forever.
_SLOWDOWN = 5
_GRACE_SECONDS = 1


@dataclasses.dataclass(eq=False)
class Test:
    """A test that passes on the reference, with the arcs that it takes through the function."""

    item: Any  # pytest's
    arcs: set[Arc]
    seconds: float

    @property
    def lines(self) -> set[int]:
        return {end for _, end in self.arcs}


class SuiteRunner:
    """`functions` are the function under test: several objects, if its module was imported more than once."""

    def __init__(self, session: Any, functions: Sequence[types.FunctionType], reference: types.CodeType) -> None:
        self._session = session
        self._functions = functions
        self._reference = reference
        self._has_passed = False
        self.first_error = ""
        session.config.pluginmanager.register(self)
        self._swap_in(reference)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._has_passed &= report.passed

    def pytest_exception_interact(self, call: Any) -> None:
        self.first_error = self.first_error or call.excinfo.exconly()

    def run_on_reference(self, item: Any) -> Test | None:
        """Run a test in this process, where the fixtures that last for the session then stay. None if it fails."""
        arcs: set[Arc] = set()

        def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
            return arc_tracer(frame, arcs) if frame.f_code.co_filename == self._reference.co_filename else None

        began = time.process_time()
        with _interrupted_after(_SECONDS_A_TEST):
            threading.settrace(on_call)
            sys.settrace(on_call)
            has_passed = self._passes(item)
            sys.settrace(None)
            threading.settrace(None)
        return Test(item, arcs, time.process_time() - began) if has_passed and arcs else None

    def first_to_fail(self, tests: Sequence[Test], code: types.CodeType) -> Test | None:
        """Return the first test that fails with this code as the function's. They run in a fork, which it may spoil."""
        reader, writer = os.pipe()
        child = os.fork()
        if not child:
            try:
                self._swap_in(code)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                for test in tests:
                    signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS + _SLOWDOWN * test.seconds)
                    if not self._passes(test.item):
                        break
                    os.write(writer, b".")
            finally:
                os._exit(0)

        os.waitpid(child, 0)
        os.write(
            writer, b"!"
        )  # a process that a test started may still hold the pipe open, so it cannot be read to its end
        passed = os.read(reader, len(tests) + 1).count(b".")
        os.close(reader)
        os.close(writer)
        return tests[passed] if passed < len(tests) else None

    def can_swap_in(self, code: types.CodeType) -> bool:
        """A mutant that no longer uses `super()` does not fit the function's closure."""
        return code.co_freevars == self._reference.co_freevars

    def _swap_in(self, code: types.CodeType) -> None:
        for function in self._functions:
            function.__code__ = code

    def _passes(self, item: Any) -> bool:
        _clear_caches(self._functions)
        self._has_passed = True
        # With the session as the next item, pytest tears down every fixture but the session's.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._session)
        return self._has_passed


def _clear_caches(functions: Sequence[types.FunctionType]) -> None:
    """Empty the caches of the function's module, which would answer for a mutant with the reference's results."""
    for function in functions:
        for value in list(function.__globals__.values()):
            if type(value).__name__ == "_lru_cache_wrapper":
                value.cache_clear()


@contextlib.contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise TimeoutError(f"a test took over {seconds} seconds")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
