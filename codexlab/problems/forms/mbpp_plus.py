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
    is_mbpp,
    is_mbpp_test,
    mbpp_number,
    mbpp_problem,
    to_function_form,
)
from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import parse_quietly

_TIME_FACTOR = 20  # MBPP+ has some 100 tests a problem, and a few of them are large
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
        problem = to_function_form(problem, _statement(problem.prompt), place)
    return dataclasses.replace(problem, source="MBPP+", license="Apache-2.0", subset="", time_factor=_TIME_FACTOR)


def mbpp_plus_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = mbpp_plus_problem(row, place)
    return function_candidate(problem, _statement(problem.prompt), [problem.canonical_solution])


def _statement(prompt: str) -> str:
    """Return the text of a prompt that is one docstring."""
    return prompt.strip().strip('"')


def _assertion_code(task_id: str) -> str:
    """Return the source of the function `assertion`, which compares a result with the expected one as EvalPlus does."""
    rule = _RULES.get(mbpp_number(task_id) or 0, "matches(out, exp, atol)")
    return _ASSERTION.format(rule=rule)


def _problem_in_mbpp_form(row: Row, place: str) -> Problem:
    """Read a row in MBPP's form, and replace its comparison with EvalPlus's.

    The published comparison asserts nothing in three tasks, and takes [0.5] for 0.5.
    """
    problem = mbpp_problem(row, place)
    test = text_field(row, "test", place).replace("\r\n", "\n")
    test, replacements = _PUBLISHED_ASSERTION.subn(lambda _: _assertion_code(problem.task_id), test, count=1)
    if replacements:  # these are the published tests, whose inputs include those of test_list
        return dataclasses.replace(problem, test=test)
    setup = problem.test.rpartition("def check(candidate):")[0]
    asserts = "".join(f"{str(line).strip()}\n" for line in row["test_list"])
    return dataclasses.replace(problem, test=setup + asserts + test)


def _native_problem(row: Row, place: str) -> Problem:
    """Read one of EvalPlus's own rows, and write tests that compare a sample with the reference on its inputs."""
    task_id = task_id_field(row, place)
    prompt = text_field(row, "prompt", place)
    solution = text_field(row, "canonical_solution", place)
    name = text_field(row, "entry_point", place)
    atol = row.get("atol") or 0
    require(isinstance(atol, int | float), f"{place}: 'atol' must be a number, not {atol!r}.")
    inputs = list_field(row, "base_input", place)
    if row["plus_input"]:  # an empty list of further inputs is published as {}
        inputs = inputs + list_field(row, "plus_input", place)
    are_lists = all(isinstance(arguments, list) for arguments in inputs)
    require(are_lists, f"{place}: each input must be a list of arguments.")

    # JSON has no tuples, sets or complex numbers. The task's own asserts show where they stood.
    asserts = row.get("assertion") or _statement(prompt).partition("\n")[2]
    example_calls = _example_calls(str(asserts), name)
    restored = [_restore_arguments(arguments, example_calls, mbpp_number(task_id)) for arguments in inputs]
    with long_integers():
        test = _NATIVE_TEST.format(inputs=repr(restored), reference=solution, entry_point=name, atol=atol)
    return Problem(task_id, prompt, solution, _assertion_code(task_id) + test, name, stops=STOPS)


def _example_calls(asserts: str, name: str) -> list[list[Any]]:
    """Return the arguments of each call of the function. A line with an argument that is no literal is left out."""
    calls = []
    for line in asserts.split("\n"):
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            calls_in_line = []
            for node in ast.walk(parse_quietly(line.strip())):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name:
                    calls_in_line.append([ast.literal_eval(argument) for argument in node.args])
            calls += calls_in_line
    return calls


def _restore_arguments(arguments: list[Any], example_calls: list[list[Any]], task_number: int | None) -> list[Any]:
    """Give each argument the types that the example calls have in its position."""
    if task_number in _TUPLE_DEPTHS:
        return [_as_tuples(value, _TUPLE_DEPTHS[task_number]) for value in arguments]
    if task_number == _TAKES_COMPLEX:
        example_calls = [[0j]]
    restored = []
    for position, value in enumerate(arguments):
        examples = [call[position] for call in example_calls if position < len(call)]
        restored.append(_restore_types(value, examples))
    return restored


def _as_tuples(value: Any, depth: int) -> Any:
    if depth and isinstance(value, list):
        return tuple(_as_tuples(item, depth - 1) for item in value)
    return value


def _restore_types(value: Any, examples: list[Any]) -> Any:
    """Convert a value from JSON, at every depth, to the types of the examples."""
    example_types = {type(example) for example in examples}
    if isinstance(value, list):
        example_items = _items_of(examples)
        items = [_restore_types(item, example_items) for item in value]
        if tuple in example_types:
            return tuple(items)
        if set in example_types:
            with contextlib.suppress(TypeError):  # an item may be unhashable
                return set(items) or {}
        return items
    if isinstance(value, dict):
        example_items = _items_of(examples)
        return {key: _restore_types(item, example_items) for key, item in value.items()}

    is_number_as_text = isinstance(value, str) and example_types and example_types <= {int, float, complex}
    if is_number_as_text or example_types == {complex}:
        with contextlib.suppress(ValueError, TypeError):
            return complex(value) if complex in example_types else float(value)
    return value


def _items_of(values: Iterable[Any]) -> list[Any]:
    """Return the items of all the values that are containers; of a dictionary, its values."""
    items: list[Any] = []
    for value in values:
        if isinstance(value, dict):
            items.extend(value.values())
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
            items.extend(value)
    return items
