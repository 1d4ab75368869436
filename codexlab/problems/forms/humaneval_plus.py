"""HumanEval+. Its native rows hold inputs but no outputs, and their `test` is still the original HumanEval's."""

import dataclasses
import json

from codexlab.io.errors import require
from codexlab.io.jsonl import Row, list_field
from codexlab.problems.problem import Problem, problem_from_row

# It has some 750 tests a problem, and a few of its own references need several times the usual limit.
_TIME_FACTOR = 20
_CLOSE = "assert np.allclose(out, exp, rtol=1e-07, atol=atol)"
_TEST = """\
import json


def is_floats(value):
    values = value if isinstance(value, (list, tuple)) else [value]
    return bool(values) and all(isinstance(each, float) for each in values)


def is_close(actual, expected, tolerance):
    if isinstance(expected, (list, tuple)):
        same_shape = type(actual) is type(expected) and len(actual) == len(expected)
        return same_shape and all(is_close(*pair, tolerance) for pair in zip(actual, expected))
    return abs(actual - expected) <= tolerance + 1e-7 * abs(expected)


def check(candidate):
    reference, inputs = {{}}, {inputs!r}
    exec({reference!r}, reference)
    for arguments, same_arguments in zip(json.loads(inputs), json.loads(inputs)):
{comparison}
"""
_BY_REFERENCE = """\
        actual, expected = candidate(*arguments), reference[{entry_point!r}](*same_arguments)
        tolerance = {atol!r} or 1e-6 * is_floats(expected)
        assert actual == expected or (tolerance and is_close(actual, expected, tolerance))"""
_ANY_ROOT = """\
        assert abs(reference["poly"](*same_arguments, candidate(*arguments))) <= {atol!r}"""


def is_humaneval_plus(row: Row) -> bool:
    return "plus_input" in row


def humaneval_plus_problem(row: Row, place: str) -> Problem:
    problem = problem_from_row({"test": ""} | row, place)
    inputs = list_field(row, "base_input", place) + list_field(row, "plus_input", place)
    atol = row.get("atol", 0)
    require(isinstance(atol, int | float), f"{place}: 'atol' must be a number, not {atol!r}.")
    template = _ANY_ROOT if problem.entry_point == "find_zero" else _BY_REFERENCE
    comparison = template.format(entry_point=problem.entry_point, atol=atol)
    test = _TEST.format(inputs=json.dumps(inputs), reference=problem.reference, comparison=comparison)
    return dataclasses.replace(problem, test=test, time_factor=_TIME_FACTOR)


def adapt_if_humaneval_plus(problem: Problem) -> Problem:
    """HumanEval+ is also published in HumanEval's form, in which only its tests give it away."""
    if (
        "for i, (inp, exp) in enumerate(zip(inputs, results))" not in problem.test
        and "ref_func(*inp)" not in problem.test
    ):
        return problem
    # The published test of task 32 unpacks a float, so that nothing could pass it.
    test = problem.test.replace("assert _poly(*candidate(*inp), inp) <=", "assert abs(_poly(*inp, candidate(*inp))) <=")
    return dataclasses.replace(problem, test=test, time_factor=_TIME_FACTOR)


def with_shapes_compared(test: str) -> str:
    """In HumanEval's form, the published tests let NumPy broadcast, so that [] is close to any number.

    EvalPlus's own grader compares the shapes. This is mended as the tests are run, so that stored problems get it too.
    """
    return test.replace(_CLOSE, f"assert np.shape(out) == np.shape(exp) and {_CLOSE.removeprefix('assert ')}")
