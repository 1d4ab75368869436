"""MBPP+, as EvalPlus publishes it and in MBPP's form. Both are judged by EvalPlus's rules."""

import ast
import contextlib
import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from codexlab.io.errors import require
from codexlab.io.json_limits import long_integers
from codexlab.io.jsonl import Row, list_field, task_id_field, text_field
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate
from codexlab.problems.forms.mbpp import (
    AS_FUNCTION,
    STOPS,
    after_signature,
    is_mbpp,
    is_mbpp_test,
    mbpp_number,
    mbpp_problem,
)
from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import parse_quietly

_TIME_FACTOR = 20  # it has some 100 tests a problem, and a few of them are large
_ASSERTION = """\
def assertion(out, exp, atol):
    assert {rule}


def matches(out, exp, atol):
    import numpy

    if out == exp:
        return True
    values = exp if isinstance(exp, (list, tuple)) else [exp]
    atol = atol or 1e-6 * (bool(values) and all(isinstance(each, float) for each in values))
    same_shape = type(out) is type(exp) and (values is not exp or len(out) == len(exp))
    return bool(atol) and same_shape and numpy.allclose(out, exp, rtol=1e-7, atol=atol)


"""
_NATIVE_TEST = """\
reference, inputs = {{}}, {inputs!r}
exec({reference!r}, reference)
floats = {{"inf": float("inf"), "nan": float("nan")}}
for inp, same_inp in zip(eval(inputs, floats), eval(inputs, floats)):
    assertion({entry_point}(*inp), reference[{entry_point!r}](*same_inp), {atol!r})
"""
# Tasks that have more than one right answer. `inp` holds the arguments.
_RULES = {
    **dict.fromkeys([2, 7, 111, 140, 232, 249, 579, 769], "set(out) == set(exp)"),
    **dict.fromkeys([737, 787, 794], "bool(exp) == (out if isinstance(out, bool) else out is not None)"),
    558: "out in (exp, sum(abs(int(a) - int(b)) for a, b in zip(*(str(n).zfill(len(str(max(inp)))) for n in inp))))",
    581: "matches(out, exp, atol) or out == round(inp[0] ** 2 + 2 * inp[0] * (inp[0] ** 2 / 4 + inp[1] ** 2) ** 0.5)",
}
# Where EvalPlus departs from the task's own asserts: the depth to which it turns lists into tuples.
_TUPLE_DEPTHS = {98: 0, 104: 0, 140: 0, 145: 0, 596: 1, 580: 100, 791: 100}
_TAKES_COMPLEX = 252
_PUBLISHED_ASSERTION = re.compile(r"^def assertion\(out, exp, atol\):\n(?:[ \t].*\n)+", re.MULTILINE)


def is_mbpp_plus(row: Row) -> bool:
    if "plus_input" in row:
        return mbpp_number(str(row.get("task_id"))) is not None
    return is_mbpp(row) and bool(row.get("test"))


def is_mbpp_plus_test(row: Row, place: str, options: ImportOptions) -> bool:
    return options.is_test_split or is_mbpp_test(row, place, options)


def mbpp_plus_problem(row: Row, place: str) -> Problem:
    problem = _native_problem(row, place) if "plus_input" in row else _problem_in_mbpp_form(row, place)
    if AS_FUNCTION.items() <= row.items():
        problem = after_signature(problem, problem.prompt.strip().strip('"'), place)
    return dataclasses.replace(problem, source="MBPP+", license="Apache-2.0", subset="", time_factor=_TIME_FACTOR)


def mbpp_plus_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = mbpp_plus_problem(row, place)
    return function_candidate(problem, problem.prompt.strip().strip('"'), [problem.canonical_solution])


def _assertion(task_id: str) -> str:
    return _ASSERTION.format(rule=_RULES.get(mbpp_number(task_id) or 0, "matches(out, exp, atol)"))


def _problem_in_mbpp_form(row: Row, place: str) -> Problem:
    """Its published comparison differs from EvalPlus's: in three tasks it asserts nothing, and [0.5] equals 0.5."""
    problem = mbpp_problem(row, place)
    test = text_field(row, "test", place).replace("\r\n", "\n")
    test, is_published = _PUBLISHED_ASSERTION.subn(lambda _: _assertion(problem.task_id), test, count=1)
    if is_published:  # its inputs include those of test_list
        return dataclasses.replace(problem, test=test)
    setup = problem.test.rpartition("def check(candidate):")[0]
    asserts = "".join(f"{str(line).strip()}\n" for line in row["test_list"])
    return dataclasses.replace(problem, test=setup + asserts + test)


def _native_problem(row: Row, place: str) -> Problem:
    task_id = task_id_field(row, place)
    prompt, solution, name = (text_field(row, key, place) for key in ("prompt", "canonical_solution", "entry_point"))
    atol = row.get("atol") or 0
    require(isinstance(atol, int | float), f"{place}: 'atol' must be a number, not {atol!r}.")
    # An empty list of further inputs is published as {}.
    inputs = list_field(row, "base_input", place) + (list_field(row, "plus_input", place) if row["plus_input"] else [])
    require(all(isinstance(each, list) for each in inputs), f"{place}: each input must be a list of arguments.")
    examples = _example_arguments(str(row.get("assertion") or prompt.strip().strip('"').partition("\n")[2]), name)
    restored = [_arguments(given, examples, mbpp_number(task_id)) for given in inputs]
    with long_integers():
        test = _NATIVE_TEST.format(inputs=repr(restored), reference=solution, entry_point=name, atol=atol)
    return Problem(task_id, prompt, solution, _assertion(task_id) + test, name, stops=STOPS)


def _example_arguments(assertions: str, name: str) -> list[list[Any]]:
    examples = []
    for line in assertions.split("\n"):
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            calls = (each for each in ast.walk(parse_quietly(line.strip())) if isinstance(each, ast.Call))
            examples += [[*map(ast.literal_eval, each.args)] for each in calls if getattr(each.func, "id", "") == name]
    return examples


def _arguments(given: list[Any], examples: list[list[Any]], number: int | None) -> list[Any]:
    if number in _TUPLE_DEPTHS:
        return [_as_tuples(value, _TUPLE_DEPTHS[number]) for value in given]
    examples = [[0j]] if number == _TAKES_COMPLEX else examples
    shown = ([each[index] for each in examples if index < len(each)] for index in range(len(given)))
    return list(map(_restored, given, shown))


def _as_tuples(value: Any, depth: int) -> Any:
    return tuple(_as_tuples(each, depth - 1) for each in value) if depth and isinstance(value, list) else value


def _restored(value: Any, examples: list[Any]) -> Any:
    """JSON has no tuples, sets or complex numbers. The task's own asserts show where they stood."""
    kinds = {type(each) for each in examples}
    if isinstance(value, list):
        parts = _parts(examples)
        items = [_restored(item, parts) for item in value]
        with contextlib.suppress(TypeError):
            return tuple(items) if tuple in kinds else (set(items) or {}) if set in kinds else items
        return items
    if isinstance(value, dict):
        parts = _parts(examples)
        return {key: _restored(item, parts) for key, item in value.items()}
    if kinds == {complex} or (isinstance(value, str) and kinds and kinds <= {int, float, complex}):
        with contextlib.suppress(ValueError, TypeError):
            return complex(value) if complex in kinds else float(value)
    return value


def _parts(containers: Iterable[Any]) -> list[Any]:
    held = (each.values() if isinstance(each, dict) else each for each in containers)
    return [part for each in held if not isinstance(each, str | bytes) and isinstance(each, Iterable) for part in each]
