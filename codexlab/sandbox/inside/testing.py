"""Runs a function's tests: a `check`, bare asserts, or a suite for pytest or unittest."""

import builtins
import functools
import types
from typing import Any

from . import originals, secrecy, suites
from .honesty import Honesty, RiggedResult
from .instrumenting import TALLY, Tests, compiled_tests
from .programs import SOLUTION, new_module, seed_generators
from .report import Report
from .tally import Tally
from .watching import Call, Unpatched, watched, with_method

_BUILTINS = dict(vars(builtins))


def run_tests(job: dict[str, Any], report: Report) -> None:
    seed_generators(job["seed"])
    code = compile(job["code"] + "\n", f"<{SOLUTION}>", "exec", dont_inherit=True)
    tests = compiled_tests(job["test"], job["entry_point"])
    call = Call()
    tally = Tally(job, tests, call, report)
    secrecy.hide_tests(report)
    if job["original"]:
        originals.forbid(job["original"], job["method"], job["prompt"], report)
    try:
        solution, candidate = _load_solution(job, code, tests, call)
        module = _load_tests(job, tests, solution, candidate, tally)
        check = vars(module).get("check")
        if check is not None and check is not candidate:
            check(candidate)
        elif not tests.suite and not report.tests_begun:
            raise AssertionError("the problem's test defines no check function")
        if tests.suite:
            suites.run_suite(module, tests.suite, tally, report, job["goes_on"])
        if not call.is_made:
            raise AssertionError("the problem's test never calls the function")
    except RiggedResult as rigged:
        report.disqualify(type(rigged).__name__, str(rigged))
    except BaseException as error:
        tally.record(error)


def _load_solution(job: dict[str, Any], code: types.CodeType, tests: Tests, call: Call) -> tuple[dict[str, Any], Any]:
    """Its globals, and what the tests get for its entry point."""
    honesty = Honesty(job["entry_point"], job["method"], job["prompt"], tests.constructed, SOLUTION)
    unpatched = Unpatched(bool(tests.suite))
    solution = new_module(SOLUTION)
    try:
        exec(code, solution)
    finally:
        unpatched.restore()
    if job["entry_point"] not in solution:
        raise NameError(f"name '{job['entry_point']}' is not defined")
    function = solution[job["entry_point"]]
    watch = functools.partial(watched, call=call, honesty=honesty, unpatched=None if tests.suite else unpatched)
    return solution, with_method(function, job["method"], watch) if job["method"] else watch(function)


def _load_tests(
    job: dict[str, Any], tests: Tests, solution: dict[str, Any], candidate: Any, tally: Tally
) -> types.ModuleType:
    """In a namespace of their own, whose built-ins the function cannot have replaced."""
    shadows = [name for name in solution if name in _BUILTINS and f"{name}(" not in job["prompt"]]
    offered = {name: value for name, value in solution.items() if name not in shadows and name != "check"}
    offered[job["entry_point"]] = candidate

    def import_module(name: str, *arguments: Any, **keywords: Any) -> Any:
        if name == SOLUTION:
            return types.SimpleNamespace(**offered)
        return _BUILTINS["__import__"](name, *arguments, **keywords)

    # A suite may patch the solution's globals through `__name__`.
    name = SOLUTION if tests.suite else "test"
    module = types.ModuleType(name)
    namespace = vars(module)
    namespace |= offered | {"__name__": name, "__builtins__": _BUILTINS | {"__import__": import_module}, TALLY: tally}
    shared = dict(namespace)

    def share() -> None:
        """human-eval runs both in one namespace, where the tests' imports and classes replace the solution's."""
        for key, value in namespace.items():
            is_new = key not in shared or shared[key] is not value
            if is_new and key not in tests.private and key != job["entry_point"] and not key.startswith("__"):
                solution[key] = shared[key] = value

    tally.share = share
    exec(tests.code, namespace)
    share()
    return module
