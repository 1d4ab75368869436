"""How strong a finished problem's tests are: the statements that they run, and the held-out faults that they catch."""

import ast
import json
import os
import time
import warnings
from typing import Any, TextIO

import coverage

from .exploring.mutants import split_mutants
from .exploring.subject import cpu_limit, last_function, load


def main(request: dict[str, Any], channel: TextIO) -> None:
    warnings.simplefilter("ignore")
    path = os.path.abspath("solution.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(request["program"])
    tree = ast.parse(request["program"])
    test = compile(request["test"], "<test>", "exec", dont_inherit=True)

    def run_tests() -> None:
        namespace = load(compile(tree, path, "exec", dont_inherit=True))
        exec(test, namespace)
        namespace["check"](namespace[request["entry_point"]])

    meter = coverage.Coverage(data_file=None, config_file=False, include=[path])
    meter.clear_exclude()  # a project's pragmas excuse nothing
    with meter.collect():
        run_tests()
    _, statements, _, missing, _ = meter.analysis2(path)
    body = {line for line in statements if line >= request["first_line"]}
    began = time.process_time()
    run_tests()
    seconds = 0.05 + 10 * (time.process_time() - began)
    survived = 0
    mutants = split_mutants(last_function(tree))[1]
    for mutant in mutants:
        try:
            with mutant.applied(), cpu_limit(seconds):
                run_tests()
        except BaseException:
            continue
        survived += 1
    reply = {"coverage": 1 - len(body & {*missing}) / max(1, len(body)), "mutants": len(mutants), "survived": survived}
    channel.write(json.dumps(reply))


def warm_up() -> None:
    """In the worker: the first start of a meter is slow."""
    with warnings.catch_warnings(action="ignore"), coverage.Coverage(data_file=None, config_file=False).collect():
        pass
