"""Chooses a few of a project's own tests that judge one function well, and finds what they miss and pin."""

import ast
import contextlib
import dataclasses
import gc
import json
import os
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from .....environments.inside.project import enter_project
from .....environments.inside.pytest_runs import OnlyTheseTests, run_pytest
from .....pysource.branches import Arc, branch_coverage
from .....pysource.functions import Definition
from .....pysource.mutants import Mutant, split_mutants
from .....pysource.steps import StepMutant, step_mutants
from .....pysource.swapping import compile_last_function, loaded_functions
from .....pysource.syntax import last_function
from ...records import SuiteChoice, SuiteChoiceRequest
from .suite_runs import SuiteRunner, Test

_FILE = "<reference>"
_SECONDS_TO_KEEP = 1  # of CPU time under a tracer, for all the tests that a mutant is tried on


def main(request: SuiteChoiceRequest, channel: TextIO) -> None:
    project = request["project"]
    assert project
    enter_project(project["source"], project["own_path"], project["installed"])
    chooser = _Chooser(request)
    options = [*project["pytest_options"], "--continue-on-collection-errors"]
    complaint = run_pytest(os.getcwd(), [*options, *chooser.files], chooser)
    if chooser.choice is None:
        sys.exit(complaint)
    channel.write(json.dumps(dataclasses.asdict(chooser.choice)))


class _Chooser(OnlyTheseTests):
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, request: SuiteChoiceRequest) -> None:
        super().__init__(request["tests"])
        self._request = request
        self._tree = ast.parse(request["program"])
        function = last_function(self._tree)
        assert function
        self._function = function
        self.choice: SuiteChoice | None = None

    def pytest_runtestloop(self, session: Any) -> bool:
        request = self._request
        with contextlib.suppress(Exception):  # its tests may import it only as they run
            __import__(request["module"])
        functions = loaded_functions(request["path"], request["name"], request["line"])
        gc.freeze()  # or each fork's first collection would copy every page
        self._runner = SuiteRunner(session, functions, compile_last_function(self._tree, _FILE))
        self.choice = self._choose(sorted(session.items, key=lambda item: self.ids.index(item.nodeid)))
        return True

    def _choose(self, items: list[Any]) -> SuiteChoice:
        passing = self._runner.passing_tests(items)
        if not passing:
            return SuiteChoice(failure=self._runner.first_error or "pytest no longer finds the tests that ran it")

        # A test that expects an exception which the docstring does not name is a last resort: the prompt must then
        # name it. Some functions do nothing else than raise.
        errors_by_line = dict(self._request["unpromised_errors"])
        fair = [test for test in passing if test.lines.isdisjoint(errors_by_line)]
        for candidates in (fair, passing):
            pool = self._independent(_affordable(_by_new_arcs(candidates)))
            if fails_empty_body := self._runner.first_to_fail(pool, self._empty_body()):
                break
        else:
            failure = "" if pool else "its tests pass only after other tests"
            return SuiteChoice(failure=failure, passes_empty_body=True)
        pinned_errors = {errors_by_line[line] for line in _lines_of(pool) & errors_by_line.keys()}

        # Take the tests that cover the function, and then one that fails each step mutant that those let pass.
        chosen = list(dict.fromkeys([*_covering(pool), fails_empty_body]))
        for mutant in _required_steps(self._function, {*self._request["promised_errors"], *pinned_errors}):
            killer = self._killer(list(dict.fromkeys([*chosen, *pool])), mutant)
            if not killer and self._request["stops_at_omitted_step"]:
                return SuiteChoice(omitted_step=mutant.description)
            if killer and killer not in chosen:
                chosen.append(killer)
        # Any room that is left goes to the most focused of the others, if they pin no further call.
        patched = set().union(*(test.patched_names for test in chosen))
        others = [test for test in pool if test not in chosen and test.patched_names <= patched]
        chosen += others[: max(0, self._request["most_tests"] - len(chosen))]

        scoring = split_mutants(self._function).for_scoring
        return SuiteChoice(
            tests=[test.item.nodeid for test in chosen],
            coverage=branch_coverage(self._function, _arcs_of(chosen)),
            pinned_errors=sorted(pinned_errors),
            pinned_literals=self._pinned_literals(chosen),
            patched_names=sorted(set().union(*(test.patched_names for test in chosen))),
            mutants=len(scoring),
            survived=sum(self._killer(chosen, mutant) is None for mutant in scoring),
        )

    def _empty_body(self) -> types.CodeType:
        empty = [ast.copy_location(ast.Pass(), self._function.body[-1])]
        with Mutant(self._function, "body", None, empty, self._function.lineno).applied():
            return compile_last_function(self._tree, _FILE)

    def _independent(self, tests: list[Test]) -> list[Test]:
        """Return the tests without those that need another before them. Every mutant would seem to fail those."""
        reference = compile_last_function(self._tree, _FILE)
        while failing := self._runner.first_to_fail(tests, reference):
            tests = [test for test in tests if test is not failing]
        return tests

    def _killer(self, tests: Sequence[Test], mutant: Mutant) -> Test | None:
        with mutant.applied():
            code = compile_last_function(self._tree, _FILE)
        return self._runner.first_to_fail(tests, code)

    def _pinned_literals(self, tests: list[Test]) -> list[int]:
        """Return the numbers of those literals in the request that no solution can spell otherwise."""
        pinned = []
        for number, (line, column) in enumerate(self._request["literals"]):
            if self._killer(tests, _literal_changed(self._function, line, column)):
                pinned.append(number)
        return pinned


def _required_steps(function: Definition, stated_errors: set[str]) -> Iterator[StepMutant]:
    """No fair test can miss a step that only raises an exception which the prompt does not name."""
    for mutant in step_mutants(function):
        if not mutant.raises or mutant.raises in stated_errors:
            yield mutant


def _literal_changed(function: ast.AST, line: int, column: int) -> Mutant:
    for parent in ast.walk(function):
        for field, value in ast.iter_fields(parent):
            is_list = isinstance(value, list)
            for index, node in enumerate(value if is_list else [value]):
                if isinstance(node, ast.Constant | ast.JoinedStr) and (node.lineno, node.col_offset) == (line, column):
                    replacement = ast.copy_location(ast.Constant(_other_than(getattr(node, "value", ""))), node)
                    return Mutant(parent, field, index if is_list else None, replacement, line)
    raise LookupError(f"no literal is at line {line}")


def _other_than(value: float | str | bytes) -> float | str | bytes:
    if isinstance(value, int | float):
        return value + 1
    return b"other" if isinstance(value, bytes) else "other"


def _arcs_of(tests: Sequence[Test]) -> set[Arc]:
    return set().union(*(test.arcs for test in tests))


def _lines_of(tests: Sequence[Test]) -> set[int]:
    return {end for _, end in _arcs_of(tests)}


def _covering(tests: list[Test]) -> list[Test]:
    """Greedily take the test that adds the most arcs, for as long as one adds any."""
    chosen: list[Test] = []
    while _arcs_of(chosen) != _arcs_of(tests):
        covered = _arcs_of(chosen)
        chosen.append(max(tests, key=lambda test: len(test.arcs - covered)))
    return chosen


def _by_new_arcs(tests: list[Test]) -> list[Test]:
    covering = _covering(tests)
    return [*covering, *(test for test in tests if test not in covering)]


def _affordable(tests: list[Test]) -> list[Test]:
    """Return the tests that fit the time, and the first in any case."""
    kept = tests[:1]
    for test in tests[1:]:
        if sum(other.seconds for other in kept) + test.seconds <= _SECONDS_TO_KEEP:
            kept.append(test)
    return kept
