"""One case of a contest problem. The program's answer is its output, which is compared outside the sandbox."""

import ast
import json
import os
import sys
import types
from typing import Any, cast

from ...sandbox.inside.assignment import Assignment
from ...sandbox.inside.scripts import PROGRAM_FILE, as_main_program, program_module, seed_generators
from . import SOLUTION, CaseRequest


def run_program(assignment: Assignment) -> None:
    """Run a program that reads stdin and prints its answer."""
    request = cast(CaseRequest, assignment.request)
    seed_generators(request["seed"])
    with as_main_program():
        _run_module(request, "__main__")


def run_call(assignment: Assignment) -> None:
    """Call a function with JSON arguments. Its result, as JSON, is all that reaches the output."""
    request = cast(CaseRequest, assignment.request)
    seed_generators(request["seed"])
    arguments = json.load(sys.stdin)
    name = request["entry_point"]
    # JSON has turned a dictionary's integer keys into text.
    for index, argument in enumerate(arguments):
        if isinstance(argument, dict) and all(key.removeprefix("-").isdecimal() for key in argument):
            arguments[index] = {int(key): value for key, value in argument.items()}

    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # what the function prints is discarded
        solution = _run_module(request, SOLUTION)
        if hasattr(solution.get("Solution"), name):  # as in LeetCode's starter code
            solution[name] = getattr(solution["Solution"](), name)
        if name not in solution:
            raise NameError(f"name '{name}' is not defined")
        answer.write(json.dumps(solution[name](*arguments), default=_from_numpy))


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"the result holds a {type(value).__name__}, which no expected answer does")
    return value.tolist()


def _run_module(request: CaseRequest, name: str) -> dict[str, Any]:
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
    wrapper: Any = ast.parse("def __program(): pass\n__program()")
    function = wrapper.body[0]
    imports = []  # these stay outside, since a function may not import `*`
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports.append(statement)
        else:
            function.body.append(statement)
    wrapper.body = imports + wrapper.body
    code: types.CodeType = compile(wrapper, PROGRAM_FILE, "exec", dont_inherit=True)
    return code
