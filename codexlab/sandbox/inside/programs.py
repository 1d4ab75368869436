"""The three kinds of job, as run in the confined process. Returning means success."""

import builtins
import functools
import json
import math
import os
import random
import sys
import types
from collections.abc import Callable
from typing import Any

from .honesty import checked

_SOLUTION = "solution"
_BUILTINS = dict(vars(builtins))
_MATH = dict(vars(math))


def _new_module(name: str) -> dict[str, Any]:
    # Registered, so that the program's own classes can be pickled.
    sys.modules[name] = types.ModuleType(name)
    return vars(sys.modules[name])


def _seed(seed: int) -> None:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)


@functools.lru_cache(maxsize=1)
def compiled_test(test: str) -> types.CodeType:
    return compile(test + "\n", "<test>", "exec", dont_inherit=True)


def run_tests(job: dict[str, Any]) -> None:
    """Run a function's `check`, in a namespace whose built-ins the function cannot have replaced."""
    entry_point = job["entry_point"]
    execute = exec
    _seed(job["seed"])
    solution_code = compile(job["code"] + "\n", f"<{_SOLUTION}>", "exec", dont_inherit=True)
    test_code = compiled_test(job["test"])
    solution = _new_module(_SOLUTION)
    execute(solution_code, solution)
    if entry_point not in solution:
        raise NameError(f"name '{entry_point}' is not defined")
    function = solution[entry_point]

    was_called = False

    def watched(function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal was_called
            was_called = True
            result = function(*arguments, **keywords)
            _undo_patches()
            return checked(result, _SOLUTION, job)

        return call

    candidate = _with_method(function, job["method"], watched) if job.get("method") else watched(function)
    _undo_patches()
    shadows = [name for name in solution if name in _BUILTINS and f"{name}(" not in job["prompt"]]
    tests = {name: value for name, value in solution.items() if name not in shadows and name != "check"}
    tests |= {"__name__": "test", "__builtins__": _BUILTINS.copy(), entry_point: candidate}
    execute(test_code, tests)
    check = tests.get("check")
    if check is None or check is candidate:
        raise AssertionError("the problem's test defines no check function")
    # human-eval runs both in one namespace, so a solution may lean on the tests' imports.
    solution |= {name: value for name, value in tests.items() if name not in solution}
    check(candidate)
    if not was_called:
        raise AssertionError("the problem's test never calls the function")


def _with_method(owner: type, name: str, watched: Callable[[Any], Any]) -> type:
    """The tests get the class itself, and the method that was written is what is watched."""
    member = vars(owner)[name]
    if isinstance(member, staticmethod | classmethod):
        member = type(member)(watched(member.__func__))
    elif isinstance(member, property):
        member = member.getter(watched(member.fget))
    else:
        original = member

        def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
            return original.__get__(self, type(self))(*arguments, **keywords)

        is_getter = not callable(original)
        member = property(watched(lambda self: original.__get__(self, type(self)))) if is_getter else watched(method)
    setattr(owner, name, member)
    return owner


def _undo_patches() -> None:
    sys.settrace(None)
    builtins.__dict__.update(_BUILTINS)
    math.__dict__.update(_MATH)


def run_script(job: dict[str, Any]) -> None:
    """Run a program as `python program.py` would: to the end of its threads and exit handlers."""
    _seed(job["seed"])
    # The worker's own streams were opened on pipes; these suit the files that have replaced them.
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    streams = [sys.stdout, sys.__stdout__]
    try:
        _run_module(job, "__main__")
    except SystemExit as exit_request:
        if exit_request.code not in (None, 0):
            raise
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    if "atexit" in sys.modules:
        sys.modules["atexit"]._run_exitfuncs()
    for stream in [sys.stdout, *streams]:
        if stream and not getattr(stream, "closed", False):
            stream.flush()


def run_call(job: dict[str, Any]) -> None:
    """Call a function with JSON arguments. Its result, as JSON, is all that reaches the output."""
    _seed(job["seed"])
    arguments = json.load(sys.stdin)
    name = job["entry_point"]
    # JSON has turned a dictionary's integer keys into text.
    for index, argument in enumerate(arguments):
        if isinstance(argument, dict) and all(key.removeprefix("-").isdecimal() for key in argument):
            arguments[index] = {int(key): value for key, value in argument.items()}
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        solution = _run_module(job, _SOLUTION)
        if hasattr(solution.get("Solution"), name):
            solution[name] = getattr(solution["Solution"](), name)
        if name not in solution:
            raise NameError(f"name '{name}' is not defined")
        answer.write(json.dumps(solution[name](*arguments), default=_from_numpy))


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"the result holds a {type(value).__name__}, which no expected answer does")
    return value.tolist()


def _run_module(job: dict[str, Any], name: str) -> dict[str, Any]:
    namespace = _new_module(name)
    exec(job.get("preamble", ""), namespace)
    try:
        code = compile(job["code"], "<program>", "exec", dont_inherit=True)
    except SyntaxError:
        if not job.get("may_wrap"):
            raise
        code = _as_function_body(job["code"])
    exec(code, namespace)
    return namespace


def _as_function_body(source: str) -> types.CodeType:
    """APPS's grader runs a program inside a function, so its solutions use `return` and `nonlocal` at the top level."""
    import ast

    statements = ast.parse(source).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    wrapper: Any = ast.parse("def __program(): pass\n__program()")
    wrapper.body[0].body += [each for each in statements if each not in imports]
    wrapper.body[:0] = imports
    code: types.CodeType = compile(wrapper, "<program>", "exec", dont_inherit=True)
    return code


RUNNERS = {"tests": run_tests, "script": run_script, "call": run_call}
