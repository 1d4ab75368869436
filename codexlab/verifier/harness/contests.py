"""One case of a contest problem. The program's answer is its output, which is compared outside the sandbox."""

import ast
import json
import os
import sys
import types
from typing import Any

from ...sandbox.inside.assignment import Assignment
from ...sandbox.inside.scripts import PROGRAM_FILE, as_main_program, program_module, seed_generators
from . import SOLUTION


def run_program(assignment: Assignment) -> None:
    seed_generators(assignment.request["seed"])
    with as_main_program():
        _run_module(assignment.request, "__main__")


def run_call(assignment: Assignment) -> None:
    """Call a function with JSON arguments. Its result, as JSON, is all that reaches the output."""
    request = assignment.request
    seed_generators(request["seed"])
    arguments = json.load(sys.stdin)
    name = request["entry_point"]
    # JSON has turned a dictionary's integer keys into text.
    for index, argument in enumerate(arguments):
        if isinstance(argument, dict) and all(key.removeprefix("-").isdecimal() for key in argument):
            arguments[index] = {int(key): value for key, value in argument.items()}
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        solution = _run_module(request, SOLUTION)
        if hasattr(solution.get("Solution"), name):
            solution[name] = getattr(solution["Solution"](), name)
        if name not in solution:
            raise NameError(f"name '{name}' is not defined")
        answer.write(json.dumps(solution[name](*arguments), default=_from_numpy))


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"the result holds a {type(value).__name__}, which no expected answer does")
    return value.tolist()


def _run_module(request: dict[str, Any], name: str) -> dict[str, Any]:
    namespace = program_module(name, request["code"])
    exec(request["preamble"], namespace)
    try:
        code = compile(request["code"], PROGRAM_FILE, "exec", dont_inherit=True)
    except SyntaxError:
        if not request["may_wrap"]:
            raise
        code = _as_function_body(request["code"])
    exec(code, namespace)
    return namespace


def _as_function_body(source: str) -> types.CodeType:
    """APPS's grader runs a program inside a function, so its solutions use `return` and `nonlocal` at the top level."""
    statements = ast.parse(source).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    wrapper: Any = ast.parse("def __program(): pass\n__program()")
    wrapper.body[0].body += [each for each in statements if each not in imports]
    wrapper.body[:0] = imports
    code: types.CodeType = compile(wrapper, PROGRAM_FILE, "exec", dont_inherit=True)
    return code
