"""Runs a problem's tests on its solution under coverage.py, and then on each held-out mutant."""

import ast
import dataclasses
import json
import os
import time
import warnings
from collections.abc import Callable
from typing import TextIO

import coverage

from .....pysource.mutants import Mutant, split_mutants
from .....pysource.syntax import last_function
from ...fuzz.inside.guards import cpu_limit
from ...fuzz.inside.subject import load
from ...records import Measurement, MeasureRequest


def main(request: MeasureRequest, channel: TextIO) -> None:
    warnings.simplefilter("ignore")
    path = os.path.abspath("solution.py")
    with open(path, "w", encoding="utf-8") as file:  # coverage.py reads the statements from a file
        file.write(request["program"])
    tree = ast.parse(request["program"])
    test = compile(request["test"], "<test>", "exec", dont_inherit=True)

    def run_tests() -> None:
        """The tree is compiled anew each time, since a mutant changes it in place."""
        namespace = load(compile(tree, path, "exec", dont_inherit=True))
        exec(test, namespace)
        namespace["check"](namespace[request["entry_point"]])

    covered = _coverage(run_tests, path, request["first_body_line"])
    function = last_function(tree)
    assert function
    mutants = split_mutants(function).for_scoring
    measurement = Measurement(covered, len(mutants), _count_survivors(run_tests, mutants))
    channel.write(json.dumps(dataclasses.asdict(measurement)))


def _coverage(run_tests: Callable[[], None], path: str, first_body_line: int) -> float:
    meter = coverage.Coverage(data_file=None, config_file=False, include=[path])
    meter.clear_exclude()  # a project's pragmas excuse nothing
    with meter.collect():
        run_tests()
    _, statements, _, missing, _ = meter.analysis2(path)
    body = {line for line in statements if line >= first_body_line}
    return 1 - len(body.intersection(missing)) / max(1, len(body))


def _count_survivors(run_tests: Callable[[], None], mutants: list[Mutant]) -> int:
    # A mutant that takes far longer than the solution is taken to loop forever, and so to be killed.
    began = time.process_time()
    run_tests()
    time_limit = 0.05 + 10 * (time.process_time() - began)

    survivors = 0
    for mutant in mutants:
        try:
            with mutant.applied(), cpu_limit(time_limit):
                run_tests()
        except BaseException:
            continue
        survivors += 1
    return survivors


def warm_up() -> None:
    """Run once in each worker, since the first start of a meter is slow."""
    with warnings.catch_warnings(action="ignore"), coverage.Coverage(data_file=None, config_file=False).collect():
        pass
