"""HumanEval+. Its native rows hold inputs but no outputs, and their `test` is still the original HumanEval's."""

import dataclasses
import json

from codexlab.io.errors import require
from codexlab.io.jsonl import Row, list_field
from codexlab.problems.problem import Problem, problem_from_row

# HumanEval+ has some 750 tests a problem, and a few of its own references need several times the usual limit.
_TIME_FACTOR = 20
_ALLCLOSE = "np.allclose(out, exp, rtol=1e-07, atol=atol)"
# Only the published tests of HumanEval+ hold either of these.
_MARKS_OF_PLUS_TESTS = ("for i, (inp, exp) in enumerate(zip(inputs, results))", "ref_func(*inp)")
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
_COMPARE_WITH_REFERENCE = """\
        actual, expected = candidate(*arguments), reference[{entry_point!r}](*same_arguments)
        tolerance = {atol!r} or 1e-6 * is_floats(expected)
        assert actual == expected or (tolerance and is_close(actual, expected, tolerance))"""
_ACCEPT_ANY_ROOT = """\
        assert abs(reference["poly"](*same_arguments, candidate(*arguments))) <= {atol!r}"""


def is_humaneval_plus(row: Row) -> bool:
    return "plus_input" in row


def humaneval_plus_problem(row: Row, place: str) -> Problem:
    """Read a native row, and write tests that compare a sample with the reference on each of the row's inputs."""
    problem = problem_from_row({"test": ""} | row, place)
    inputs = list_field(row, "base_input", place) + list_field(row, "plus_input", place)
    atol = row.get("atol", 0)
    require(isinstance(atol, int | float), f"{place}: 'atol' must be a number, not {atol!r}.")
    template = _ACCEPT_ANY_ROOT if problem.entry_point == "find_zero" else _COMPARE_WITH_REFERENCE
    comparison = template.format(entry_point=problem.entry_point, atol=atol)
    test = _TEST.format(inputs=json.dumps(inputs), reference=problem.reference, comparison=comparison)
    return dataclasses.replace(problem, test=test, time_factor=_TIME_FACTOR)


def adapt_if_humaneval_plus(problem: Problem) -> Problem:
    """Repair a HumanEval+ problem that was published in HumanEval's form, where only its tests give it away."""
    if not any(mark in problem.test for mark in _MARKS_OF_PLUS_TESTS):
        return problem
    # The published test of task 32 unpacks a float, so that nothing could pass it.
    test = problem.test.replace("assert _poly(*candidate(*inp), inp) <=", "assert abs(_poly(*inp, candidate(*inp))) <=")
    return dataclasses.replace(problem, test=test, time_factor=_TIME_FACTOR)


def with_shapes_compared(test: str) -> str:
    """Make the published tests of HumanEval+ compare shapes, as EvalPlus's own grader does.

    As published, they let NumPy broadcast, so that [] is close to any number. The repair is made when the tests are
    run, so that stored problems get it too.
    """
    return test.replace(f"assert {_ALLCLOSE}", f"assert np.shape(out) == np.shape(exp) and {_ALLCLOSE}")
