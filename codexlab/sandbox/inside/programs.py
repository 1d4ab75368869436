"""Jobs whose answer is their output, as run in the confined process. Returning means success."""

import ast
import json
import os
import random
import sys
import types
from typing import Any

SOLUTION = "solution"
_FILE = "program.py"


def new_module(name: str) -> dict[str, Any]:
    # Registered, so that the program's own classes can be pickled.
    sys.modules[name] = types.ModuleType(name)
    return vars(sys.modules[name])


def seed_generators(seed: int) -> None:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)


def run_script(job: dict[str, Any]) -> None:
    """Run a program as `python program.py` would: to the end of its threads and exit handlers."""
    seed_generators(job["seed"])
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
    seed_generators(job["seed"])
    arguments = json.load(sys.stdin)
    name = job["entry_point"]
    # JSON has turned a dictionary's integer keys into text.
    for index, argument in enumerate(arguments):
        if isinstance(argument, dict) and all(key.removeprefix("-").isdecimal() for key in argument):
            arguments[index] = {int(key): value for key, value in argument.items()}
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        solution = _run_module(job, SOLUTION)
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
    namespace = new_module(name)
    namespace["__file__"] = os.path.abspath(_FILE)
    if "__file__" in job["code"]:  # a folder that is written to must be renewed
        with open(_FILE, "w", encoding="utf-8", errors="replace") as file:
            file.write(job["code"])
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
    statements = ast.parse(source).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    wrapper: Any = ast.parse("def __program(): pass\n__program()")
    wrapper.body[0].body += [each for each in statements if each not in imports]
    wrapper.body[:0] = imports
    code: types.CodeType = compile(wrapper, "<program>", "exec", dont_inherit=True)
    return code


RUNNERS = {"script": run_script, "call": run_call}
