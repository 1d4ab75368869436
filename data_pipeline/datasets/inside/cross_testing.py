"""Runs solutions on other problems' tests, to find the problems that they solve too.

Nearly every pair fails at its first call, in microseconds. So a solution gets one process for all the tests, and
another only if a test makes it run out of time.
"""

import contextlib
import functools
import inspect
import itertools
import json
import mmap
import os
import signal
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TextIO

_SECONDS_FOR_FIRST_CALL = 0.03
_SECONDS_FOR_LATER_CALLS = 1  # it has given a right answer by then, or the test would have ended
_MOST_PARAMETERS_TO_REORDER = 3
# What is known of each test, in memory that the processes share.
_NOT_RUN, _NOT_PASSED, _PASSED = range(3)


class _Test(NamedTuple):
    namespace: dict[str, Any]  # with its function `check`
    entry_point: str


def main(request: dict[str, Any], channel: TextIO) -> None:
    """Reply with the positions of the tests that cannot be loaded, and of those that each solution passes."""
    warnings.simplefilter("ignore")
    tests = [_load_test(*test) for test in request["tests"]]
    passed = [_passed_by(program, name, tests) for program, name in request["solutions"]]
    unloaded = [position for position, test in enumerate(tests) if "check" not in test.namespace]
    json.dump({"passed": passed, "unloaded": unloaded}, channel)


def _load_test(program: str, entry_point: str) -> _Test:
    namespace: dict[str, Any] = {"__name__": "test"}
    with contextlib.suppress(Exception, SystemExit):
        exec(program, namespace)
    return _Test(namespace, entry_point)


def _passed_by(program: str, name: str, tests: Sequence[_Test]) -> list[int]:
    with mmap.mmap(-1, len(tests)) as states:
        while (start := states.find(bytes([_NOT_RUN]), 0)) >= 0:
            states[start] = _NOT_PASSED  # so that there is progress, however early the process dies
            if child := os.fork():
                os.waitpid(child, 0)
                continue
            try:
                _run_tests(program, name, tests, start, states)
            finally:
                os._exit(0)
        return [position for position, state in enumerate(states[:]) if state == _PASSED]


def _run_tests(program: str, name: str, tests: Sequence[_Test], start: int, states: mmap.mmap) -> None:
    """The timer's signal kills the process, since Python cannot interrupt a long call of a built-in."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    namespace: dict[str, Any] = {"__name__": "solution"}
    exec(program, namespace)
    variants = _with_parameters_reordered(namespace[name])
    for position in range(start, len(tests)):
        states[position] = _NOT_PASSED
        if any(_passes(variant, tests[position]) for variant in variants):
            states[position] = _PASSED


def _with_parameters_reordered(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    count = len(inspect.signature(function).parameters)
    if count > _MOST_PARAMETERS_TO_REORDER:
        return [function]

    def reordered(order: Sequence[int], *arguments: Any) -> Any:
        if len(arguments) != count:
            raise TypeError("it takes another number of arguments")
        return function(*(arguments[index] for index in order))

    _, *other_orders = itertools.permutations(range(count))
    return [function, *(functools.partial(reordered, order) for order in other_orders)]


def _passes(function: Callable[..., Any], test: _Test) -> bool:
    calls = 0

    def candidate(*arguments: Any, **keywords: Any) -> Any:
        nonlocal calls
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_LATER_CALLS if calls else _SECONDS_FOR_FIRST_CALL)
        calls += 1
        return function(*arguments, **keywords)

    # Some tests compare the candidate with the function of that name, which must not be the reference.
    test.namespace[test.entry_point] = candidate
    try:
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_LATER_CALLS)
        test.namespace["check"](candidate)
    except BaseException:
        return False
    return calls > 0
