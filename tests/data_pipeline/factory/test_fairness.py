"""Which numbers a prompt must give, and which examples are added so that its tests are no surprise."""

import ast
import textwrap

import pytest

import codexlab
from codexlab.data_pipeline.factory.records import MILD, Case
from codexlab.data_pipeline.factory.select import fairness

HEADER = "def helper(x):\n    return x[:3] * 8 + 5\n\n\n"


def unstated(body, docstring="Do as the shop does."):
    signature = f"{HEADER}def f(x):\n"
    function = ast.parse(f"{signature}    {docstring!r}\n{textwrap.indent(body, '    ')}").body[-1]
    return fairness.unstated_facts(function, signature + docstring)


def case(call, result, lines=(7,), is_shown=False):
    sets = {"lines": frozenset(lines), "kills": frozenset(), "members": frozenset(), "echoes": frozenset()}
    example = "" if is_shown else f">>> {call}\n{result}\n"
    return Case(
        call=call, result=result, answer=result, rank=MILD, is_edge=False, is_shown=is_shown, example=example, **sets
    )


@pytest.mark.parametrize(
    ("body", "docstring", "numbers"),
    [
        ("return len(x) > 3", "Whether it is long.", {3}),
        ("return len(x) > 3", "Whether it is long.\n\n>>> f('abc' * 3)\nTrue\n\n.. versionadded:: 3.0", {3}),
        ("return len(x) > 3", "Whether it has more than three letters.", set()),
        ("return len(x) > 3", "Whether it has at least 4 letters.", set()),
        ("return len(x) > 3", "Whether the 2 words are long.", {3}),
        ("limit = 8\nreturn x < limit", "Whether it is small.", {8}),
        ("return 10 <= x < 100", "Whether it is of the usual size.", {10, 100}),
        ("return x > 0.5", "Whether it is likely.", {0.5}),
        ("return x > 0.05", "Whether it is over 5%.", set()),
        ("return x % 7", "Its check number.", {7}),
        ("return x % 7", "The day of the week.", set()),
        ("return x % 2 == 0 and x > 1 and len(x) < 2 and abs(x) < 1e-9", "Do as usual.", set()),
        ("return x[:8], x.get('a', 5), round(x, 2), min(x, 10)", "Do as usual.", {8, 5, 2, 10}),
        ("return round(x, 2)", "Tidy it.\n\n>>> f(1.239)\n1.24", set()),
        ("return re.match(r'9\\d{8}', x), x in [str(n) for n in range(1, 29)]", "Whether it is valid.", {8, 29}),
        ("match x:\n    case 4:\n        return 1", "Do as usual.", {4}),
    ],
)
def test_a_number_that_decides_the_answer_must_be_given_however_small(body, docstring, numbers):
    assert set().union(*unstated(body, docstring).values()) == numbers


@pytest.mark.parametrize(
    ("body", "call", "result", "is_fair"),
    [
        ("return x < 8", "f(8)", "False", False),
        ("return x[:4]", "f('abcdefg')", "'abcd'", True),
        ("return x[:4]", "f('abc')", "'abc'", False),
        ("return round(x, 3)", "f(1.23456)", "1.235", True),
        ("return round(x, 3)", "f(3.5)", "3.5", False),
        ("return min(x, 5)", "f(9)", "5", True),
        ("return min(x, 5)", "f(4)", "4", False),
        ("return len(x) == 6", "f('abcdef')", "True", True),
    ],
)
def test_an_example_gives_a_number_only_if_it_really_shows_it(body, call, result, is_fair):
    example = case(call, result)
    assert bool(fairness.fair_cases([example], [example], unstated(body))) == is_fair


def test_both_sides_of_a_threshold_depend_on_it_unless_one_side_only_raises():
    assert unstated("if x < 8:\n    return 0\nreturn x") == {7: {8}}
    assert unstated("if x < 8:\n    raise ValueError\nreturn x") == {8: {8}}


def test_a_branch_or_an_option_that_no_example_shows_gets_one():
    own = case("f(1)", "1", is_shown=True)
    alike, branch, option = case("f(2)", "2"), case("f(3)", "0", lines=[7, 8]), case("f(2, by=2)", "4")
    assert fairness.with_other_behaviours([], [own, alike, branch, option], {}, most=3) == [branch, option]
    assert fairness.with_other_behaviours([], [own, alike, branch, option], {}, most=0) == []


@pytest.mark.slow
def test_no_test_passes_a_month_or_an_option_that_does_not_exist(tmp_path, read_rows):
    (tmp_path / "terms.py").write_text('''
from typing import Literal
def term(month: int, unit: Literal["days", "months"]):
    """The time since the year began, in months of 30 days."""
    return (month - 1) * (30 if unit == "days" else 1)
''')
    out = codexlab.mine_problems(tmp_path / "terms.py", tmp_path / "out", codexlab.MineConfig(workers=1)).out
    (cases,) = read_rows(out / "cases.jsonl")
    calls = [ast.literal_eval(test["call"].removeprefix("term")) for test in cases["tests"]]
    assert calls and all(1 <= month <= 12 and unit in ("days", "months") for month, unit in calls)
